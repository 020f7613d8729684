"""Torch's norms, activations and dropout on the epilogue operator, for eager calls on the CPU."""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import functional, internals, ops
from frontgi_torch.fusion import gate
from frontgi_torch.ops import Norm
from frontgi_torch.ops.library import native

# Only AMD's cores offer this set, and there torch's product uses half the width of the registers.
# Elsewhere it is as fast as ours, so we gain only once the operands have outgrown the cache.
_OUTRUNS_TORCHS_PRODUCT = "avx512_bf16" in native._instruction_sets()

#: The least elements, or for a product multiply-adds, at which a kernel saves more on torch's than
#: calling it through Python costs.
LEAST = {
    "dropout": 1,
    "batch norm": 1 << 18,
    "other": 1 << 19,
    "sum": 1 << 22,
    "network": 1 << (17 if _OUTRUNS_TORCHS_PRODUCT else 18),
    "product": 1 << (23 if _OUTRUNS_TORCHS_PRODUCT else 25),
}


class BatchNorm(NamedTuple):
    """The arguments of ``F.batch_norm`` that follow its input."""

    running_mean: Optional[Tensor]
    running_var: Optional[Tensor]
    weight: Optional[Tensor] = None
    bias: Optional[Tensor] = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5


def is_ordinary(x: Any) -> bool:
    """Whether it is a dense CPU tensor of floats in a program that is simply running."""
    return (
        not torch.compiler.is_compiling()
        and (type(x) is Tensor or type(x) is torch.nn.Parameter)
        and x.is_cpu
        and x.dtype in gate.FLOATS
        and x.layout == torch.strided
        and not (x.is_nested or internals.MISSING or torch.jit.is_tracing())
        and not internals.in_transform()
    )


def pays(x: Tensor, work: str, activation: str = "none") -> bool:
    """A result in another layout than torch's would show. In float64, torch's exponential is faster."""
    slower = x.dtype == torch.float64 and ops.ACTIVATIONS[activation].reads == "all"
    return x.dim() >= 2 and x.numel() >= LEAST[work] and x.is_contiguous() and not slower


def is_small(x: Tensor) -> bool:
    """Whether no step of a dense network on it would pay. Narrow rows may yet be widened."""
    return max(x.numel(), 64 * x.shape[:-1].numel()) < LEAST["network"]


def fit(x: Tensor, *terms: Optional[Tensor]) -> bool:
    """Whether a norm's tensors are plain, of one dtype that torch takes, with an entry per column."""
    given, shape = [term for term in terms if term is not None], x.shape[-1:]
    dtype = given[0].dtype if given else x.dtype
    return (dtype == x.dtype or (dtype == torch.float32 and x.element_size() == 2)) and all(
        [is_ordinary(term) and term.dtype == dtype and term.shape == shape for term in given]
    )


def fits_batch_norm(x: Tensor, norm: BatchNorm) -> bool:
    """Anything that torch would refuse is left to it."""
    mean, variance = norm.running_mean, norm.running_var
    if x.dim() != 2 or not fit(x, *norm[:4]) or not (isinstance(norm.eps, float) and norm.eps > 0):
        return False
    if mean is None or variance is None:
        return mean is variance and norm.training and len(x) > 1
    return not (mean.requires_grad or variance.requires_grad) and (len(x) > 1 or not norm.training)


def batch_norm(
    x: Tensor, norm: BatchNorm, activation: str = "none", alpha: float = 0, p: float = 0
) -> Tensor:
    mean, variance = norm.running_mean, norm.running_var
    if not norm.training:
        fixed = Norm("fixed", norm.weight, norm.bias, norm.eps, mean, variance)
        return ops.epilogue(x, fixed, activation, alpha, p, None)[0]
    own = Norm("batch", norm.weight, norm.bias, norm.eps)
    out, moments = ops.epilogue(x, own, activation, alpha, p, None)
    found_mean, found_variance = moments.detach().unbind()
    keep_statistics(norm, found_mean, found_variance, len(x))
    return out


def keep_statistics(norm: BatchNorm, mean: Tensor, variance: Tensor, rows: int) -> None:
    """Like torch's kernel, this leaves the version counters, or an earlier call's backward would raise."""
    if norm.running_mean is not None and norm.running_var is not None:
        _blend(norm.running_mean.data, mean, norm.momentum)
        _blend(norm.running_var.data, variance * (rows / (rows - 1)), norm.momentum)


def _blend(running: Tensor, found: Tensor, momentum: float) -> None:
    if running.dtype == found.dtype:
        running.lerp_(found, momentum)
    else:
        running.copy_(running.to(found.dtype).lerp_(found, momentum))


def arguments_of(module: Any) -> BatchNorm:
    """What a ``BatchNorm1d`` is about to pass. ``count_batch`` does the rest of its forward."""
    mean, variance, momentum = module.running_mean, module.running_var, module.momentum
    if module.training and not module.track_running_stats:
        mean = variance = None
    if momentum is None:
        momentum = 1 / (float(module.num_batches_tracked) + 1) if _counts(module) else 0.0
    training = module.training or (mean is None and variance is None)
    return BatchNorm(mean, variance, module.weight, module.bias, training, momentum, module.eps)


def _counts(module: Any) -> bool:
    return module.training and module.track_running_stats and module.num_batches_tracked is not None


def count_batch(module: Any) -> None:
    if _counts(module):
        module.num_batches_tracked.add_(1)


def dropout(x: Tensor, p: float) -> Tensor:
    """In the layout that torch's would have."""
    out = functional.dropout(x, p)
    return out if x.is_contiguous() else torch.empty_like(x).copy_(out)
