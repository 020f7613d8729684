"""The casts of autocast. Torch's would spend most of their time on small new pages."""

from typing import Any

import torch
from torch import Tensor

from frontgi_torch.ops.core.huge_pages import in_huge_pages, wants_huge_pages
from frontgi_torch.ops.core.page_pool import pooled


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtype = x.dtype
        return in_huge_pages(x.new_empty((), dtype=dtype).expand_as(x)).copy_(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return pooled(grad, cast, grad, ctx.dtype), None


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """``x.to(dtype)``."""
    if x.dtype != dtype and wants_huge_pages(x) and x.is_contiguous():
        return _Cast.apply(x, dtype)
    return x.to(dtype)
