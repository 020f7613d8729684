"""The private form of the epilogue, for calls that nothing saves or transforms.

Beside what the public operator does, it keeps a batch norm's running moments and draws torch's dropout
mask, and on a GPU it adds the bias of the product before it. Each would otherwise be further operators.
"""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import gpu_dropout
from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.library import REGISTRY, call_type, native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.core.tracing import is_compiling, is_lowering
from frontgi_torch.ops.dropout_mask import next_mask
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.epilogue import Norm, fake_results, what_backward_reads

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
    x, signs, moments, offset, weight, bias, kept = saved
    inner = grad.to(real_dtype(grad.dtype))
    if options.draws:
        inner = inner * gpu_dropout.factors(grad, options.p, options.draws)
    if x is not None:
        x = x.to(inner.dtype)
        x = x if offset is None or options.norm == "batch" else x + offset.to(x.dtype)
    p = 0.0 if kept is None else options.p
    of_x, of_affine = native.epilogue_backward(
        inner, x, signs, moments, options.norm, weight, bias, *options[1:4], p, None, kept
    )
    found = [of_x] + ([] if offset is None else [of_x.sum(0)])
    return found + [of_affine[row] for row, term in enumerate((weight, bias)) if term is not None]


def _is_first_derivative(grad: Tensor) -> bool:
    return not torch.is_grad_enabled() and (
        is_lowering()
        or not (is_compiling() or internals.in_transform() or internals.is_legacy_batched(grad))
    )


class _Epilogue(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, offset: Any, weight: Any, bias: Any, residual: Any, *rest: Any
    ) -> Tensor:
        options, kept, running = rest
        terms = (offset, weight, bias)
        out, signs, moments = on_gpu(_forward, x, *terms, *options, kept, *running, residual)
        reads_x = what_backward_reads(options) == "all"
        ctx.save_for_backward(x if reads_x else None, signs, moments, *terms, kept)
        ctx.options = options
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Optional[Tensor], ...]:
        saved = ctx.saved_tensors
        if _is_first_derivative(grad):
            found = pooled(grad, on_gpu, _backward, grad, *saved[:6], *ctx.options, saved[6])
        else:
            found = _differentiable_backward(ctx.options, grad, *saved)
        of_x, *of_given = found
        of_terms = [None if term is None else of_given.pop(0) for term in saved[3:6]]
        return of_x, *of_terms, grad if ctx.needs_input_grad[4] else None, None, None, None


def training_epilogue(
    x: Tensor,
    offset: Optional[Tensor],
    norm: Norm,
    running: Running,
    activation: str,
    alpha: float,
    p: float,
    residual: Optional[Tensor],
) -> Tensor:
    """``dropout(activation(norm(x + offset))) + residual``, for a matrix whose mask it can draw."""
    draws = gpu_dropout.take_draws(x) if p > 0 and cuda.is_on_gpu(x) else []
    kept = next_mask(x.numel(), p) if p > 0 and not draws else None
    options = _Options(norm.kind, norm.eps, activation, float(alpha), float(p), draws)
    moments = (norm.mean, norm.variance, running.batches, float(running.momentum))
    return _Epilogue.apply(x, offset, norm.weight, norm.bias, residual, options, kept, moments)


def _fake_gradients(*args: Any) -> list[Tensor]:
    grad, given = args[0], [term for term in args[4:7] if term is not None]
    sums = [grad.new_empty(grad.size(1), dtype=real_dtype(grad.dtype)) for _ in given]
    return [grad.new_empty(grad.shape), *sums]


torch.library.register_fake(
    _forward, lambda *args: fake_results(call_type("_epilogue")(*args)), lib=REGISTRY
)
torch.library.register_fake(_backward, _fake_gradients, lib=REGISTRY)
