"""Gives the results of torch's own operators the huge pages that ours have."""

from torch import Tensor

from frontgi_torch.ops.library import native
from frontgi_torch.ops.rules import is_eager

# glibc maps anything larger afresh, and recycles the rest.
FRESH_BYTES = 32 << 20


def wants_huge_pages(like: Tensor) -> bool:
    """Whether it is large, and a result may be written into memory that we choose."""
    return is_eager(like) and like.is_cpu and like.nbytes > FRESH_BYTES


def in_huge_pages(like: Tensor) -> Tensor:
    return native._in_huge_pages(like.detach())
