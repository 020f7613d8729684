"""The epilogue of eager calls on a GPU.

Beside what the public operator does, it adds the bias of the product before it, keeps a batch norm's
running moments and draws torch's dropout mask. Each of those would otherwise be launches of its own.
"""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import cuda, gpu_dropout
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.epilogue import Norm, what_backward_reads
from frontgi_torch.ops.last_stop import on_gpu
from frontgi_torch.ops.library import native

_forward, _backward = native._epilogue.default, native._epilogue_backward.default


class Running(NamedTuple):
    """Whether a batch norm's ``mean`` and ``variance`` are blended, and where its batches are counted."""

    momentum: float = 0.0
    batches: Optional[Tensor] = None


class _Options(NamedTuple):
    norm: str
    eps: float
    activation: str
    alpha: float
    p: float
    draws: list[int]


def _differentiable_backward(options: _Options, grad: Tensor, *saved: Any) -> list[Tensor]:
    """The same gradients from public operators, for a second derivative or a batch of gradients."""
    x, signs, moments, offset, weight, bias = saved
    inner = grad.to(real_dtype(grad.dtype))
    if options.p > 0:
        inner = inner * gpu_dropout.factors(grad, options.p, options.draws)
    if x is not None:
        x = x.to(inner.dtype)
        x = x if offset is None or options.norm == "batch" else x + offset.to(x.dtype)
    of_x, of_affine = native.epilogue_backward(
        inner, x, signs, moments, options.norm, weight, bias, *options[1:4], 0.0, None
    )
    found = [of_x] + ([] if offset is None else [of_x.sum(0)])
    return found + [of_affine[row] for row, term in enumerate((weight, bias)) if term is not None]


class _Epilogue(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, offset: Any, weight: Any, bias: Any, options: _Options, kept: Any
    ) -> Tensor:
        out, signs, moments = on_gpu(_forward, x, offset, weight, bias, *options, *kept)
        reads_x = what_backward_reads(options) == "all"
        ctx.save_for_backward(x if reads_x else None, signs, moments, offset, weight, bias)
        ctx.options = options
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Optional[Tensor], ...]:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled() or not cuda.is_eager_on_gpu(grad):
            found = _differentiable_backward(ctx.options, grad, *saved)
        else:
            found = on_gpu(_backward, grad, *saved, *ctx.options)
        of_x, *of_terms = found
        return of_x, *(None if term is None else of_terms.pop(0) for term in saved[3:]), None, None


def gpu_epilogue(
    x: Tensor,
    offset: Optional[Tensor],
    norm: Norm,
    running: Running,
    activation: str,
    alpha: float,
    p: float,
) -> Tensor:
    """``dropout(activation(norm(x + offset)))`` of a matrix. With ``p``, ``can_draw(x)`` must hold."""
    draws = gpu_dropout.take_draws(x) if p > 0 else []
    options = _Options(norm.kind, norm.eps, activation, alpha, p, draws)
    kept = (norm.mean, norm.variance, running.batches, running.momentum)
    return _Epilogue.apply(x, offset, norm.weight, norm.bias, options, kept)
