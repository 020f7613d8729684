"""Makes torch's own dropout draw its mask with our kernel, in calls that are not captured.

This replaces the CPU kernel of ``Tensor.bernoulli_``, and is the one change that ``convert`` makes to
the process. The values and the generator's state are the same, so only the time shows it.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

from frontgi_torch.ops import dropout_mask
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.edges import FLOATS

# Torch has drawn fewer elements than this before Python could call our kernel.
_LEAST = 1024


@cache
def install() -> torch.library.Library:
    """Registers our kernel, which lasts as long as the returned library."""
    op, library = torch.ops.aten.bernoulli_.float, torch.library.Library("aten", "IMPL")
    torchs = torch.library.get_kernel(op, "CPU")

    @internals.never_compiled
    def kernel(keys: Any, out: Tensor, p: float = 0.5, *, generator: Any = None) -> Tensor:
        is_ordinary = generator is None and out.dtype in FLOATS and out.is_contiguous()
        if is_ordinary and out.numel() >= _LEAST and 0 < p < 1:
            mask = dropout_mask.try_to_draw(out.numel(), p, torch.default_generator)
            if mask is not None:
                native._unpack_mask.default(mask, out)
                return out
        return torchs.call_boxed(keys, out, p, generator=generator)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(op, kernel, "CPU", with_keyset=True, allow_override=True)
    return library
