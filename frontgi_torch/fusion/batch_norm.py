"""A training batch norm and its ReLU on large CPU tensors.

Torch's versions make three tensors in small pages, and faulting those in takes longer than computing
them. These write into huge pages, or in place.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d

from frontgi_torch.ops.activations import activation_named
from frontgi_torch.ops.huge_pages import in_huge_pages, wants_huge_pages

aten = torch.ops.aten


class _RectifiedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        out, mean, inverse = in_huge_pages(x), torch.empty_like(bias), torch.empty_like(bias)
        running = (norm.running_mean, norm.running_var)
        aten.native_batch_norm.out(
            x, weight, bias, *running, True, norm.momentum, norm.eps,
            out=out, save_mean=mean, save_invstd=inverse,
        )  # fmt: skip
        norm.num_batches_tracked.add_(1)
        ctx.save_for_backward(x, weight, mean, inverse, out.relu_())
        ctx.eps = norm.eps
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        x, weight, mean, inverse, out = ctx.saved_tensors
        grad = activation_named("relu").derive(grad, out)
        in_place = not torch.is_grad_enabled() and wants_huge_pages(grad)
        of_x, of_weight, of_bias = aten.native_batch_norm_backward(
            grad, x, weight, None, None, mean, inverse, True, ctx.eps, [not in_place, True, True]
        )
        if in_place:
            scale = weight * inverse
            slope = -scale * inverse * of_weight / len(x)
            shift = -scale * of_bias / len(x) - slope * mean
            of_x = torch.addcmul(shift, grad, scale, out=grad).addcmul_(x, slope)
        return of_x, of_weight, of_bias, None


def rectified_norm(norm: BatchNorm1d, x: Tensor) -> Tensor:
    """``norm(x).relu()``, for a norm without hooks."""
    parts = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    if (
        wants_huge_pages(x)
        and norm.training
        and norm.track_running_stats
        and norm.momentum is not None
        and norm.num_batches_tracked is not None
        and x.is_contiguous()  # torch's kernel takes the output's layout for the input's
        and len(x) > 1
        and all(
            p is not None and p.shape == x.shape[1:] and p.dtype == x.dtype == torch.float32
            for p in parts
        )
    ):
        return _RectifiedNorm.apply(x, norm.weight, norm.bias, norm)
    return norm(x).relu_()  # batch norm's backward does not read its output
