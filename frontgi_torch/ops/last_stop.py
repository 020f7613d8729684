"""The last stop in Python before a native kernel, which compiled and exported programs pass too.

It does what the stable ABI cannot. It steers a call around a GPU that the kernels cannot run on, and
gives errors their types: ``torch.OutOfMemoryError``, and whatever a signal handler raised.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import cuda
from frontgi_torch.ops.interrupts import INTERRUPTED, take_interruption
from frontgi_torch.ops.library import REGISTRY

_LAST_STOP = torch.DispatchKey.BackendSelect


def true_error(error: RuntimeError) -> BaseException:
    text = str(error)
    if text.startswith("CUDA out of memory."):
        return torch.OutOfMemoryError(text)
    return (take_interruption() or error) if text == INTERRUPTED else error


@cache
def _warn_once(why: str) -> None:
    logging.getLogger("frontgi_torch").warning("Slower torch operators stand in, because %s", why)


def add_last_stop(
    op: Any,
    standard: Optional[Callable[..., Any]] = None,
    registry: torch.library.Library = REGISTRY,
) -> None:
    """``standard`` stands in for the CUDA kernel. A stop costs microseconds, so not all get one."""

    def kernel(keys: Any, *args: Any) -> Any:
        if standard is not None and keys.has(torch.DispatchKey.CUDA) and type(args[0]) is Tensor:
            if args[0].is_cuda and (why := cuda.why_no_kernels(args[0].get_device())):
                _warn_once(why)
                return standard(*args)
            if cuda.KERNELS is not None:
                cuda.share_settings(cuda.KERNELS)
        try:
            return op.redispatch(keys.remove(_LAST_STOP), *args)
        except RuntimeError as error:
            raise true_error(error) from None

    registry.impl(op, kernel, _LAST_STOP.name, with_keyset=True)
