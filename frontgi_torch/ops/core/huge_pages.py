"""Gives the results of torch's own operators the huge pages that ours have."""

import torch
from torch import Tensor

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.tracing import is_compiling

# glibc maps anything larger afresh, and recycles the rest.
FRESH_BYTES = 32 << 20


def is_eager(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor, and nothing is tracing or transforming the program."""
    return not (
        is_compiling()
        or torch.jit.is_tracing()
        or type(tensor) is not Tensor
        or internals.in_transform()
        or tensor.layout != torch.strided
        or internals.saved_tensor_hooks(False)  # as under checkpointing
        or internals.in_forward_mode()
        or internals.count_dispatch_modes()
        or internals.is_legacy_batched(tensor)
    )


def wants_huge_pages(like: Tensor) -> bool:
    """Whether it is large, and a result may be written into memory that we choose."""
    return is_eager(like) and like.is_cpu and like.nbytes > FRESH_BYTES


def in_huge_pages(like: Tensor) -> Tensor:
    return native._in_huge_pages(like.detach())
