"""Torch's norms, activations and dropout on the epilogue operators, for eager calls."""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import functional, internals, ops
from frontgi_torch.fusion import gate
from frontgi_torch.ops import Norm, cuda, gpu_dropout
from frontgi_torch.ops.dropout import draws_on_cpu
from frontgi_torch.ops.dropout_mask import next_mask
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.gpu_epilogue import Running, gpu_epilogue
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

#: The same on a GPU. Within a network, a batch norm takes the place of five launches at any size.
LEAST_ON_GPU = {"dropout": 1 << 21, "batch norm": 1, "other": 1 << 23, "network": 1 << 21}


class BatchNorm(NamedTuple):
    """The arguments of ``F.batch_norm`` that follow its input."""

    running_mean: Optional[Tensor]
    running_var: Optional[Tensor]
    weight: Optional[Tensor] = None
    bias: Optional[Tensor] = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5


class Tail(NamedTuple):
    """What follows the norm."""

    activation: str = "none"
    alpha: float = 0.0
    p: float = 0.0


def is_ordinary(x: Any) -> bool:
    """Whether it is a dense tensor of floats that has kernels, in a program that is simply running."""
    if torch.compiler.is_compiling() or not (type(x) is Tensor or type(x) is torch.nn.Parameter):
        return False
    if x.dtype not in gate.FLOATS or x.layout != torch.strided or x.is_nested:
        return False
    if cuda.is_on_gpu(x):
        return cuda.is_eager_on_gpu(x)
    return x.is_cpu and not (
        internals.MISSING or torch.jit.is_tracing() or internals.in_transform()
    )


def pays(x: Tensor, work: str, activation: str = "none") -> bool:
    """A result in another layout than torch's would show. In float64, torch's exponential is faster."""
    slower = x.dtype == torch.float64 and ops.ACTIVATIONS[activation].reads == "all"
    least = (LEAST_ON_GPU if cuda.is_on_gpu(x) else LEAST).get(work, torch.inf)
    return x.dim() >= 2 and x.numel() >= least and x.is_contiguous() and not slower


def can_drop(x: Tensor) -> bool:
    """Whether the epilogue can draw the mask that torch's dropout would."""
    if cuda.is_on_gpu(x):
        return pays(x, "dropout") and gpu_dropout.can_draw(x)
    return draws_on_cpu(x)


def is_small(x: Tensor) -> bool:
    """Whether the host's time outweighs a dense network's on it. Narrow rows may yet be widened."""
    least = LEAST_ON_GPU if cuda.is_on_gpu(x) else LEAST
    return max(x.numel(), 64 * x.shape[:-1].numel()) < least["network"]


def fit(x: Tensor, *terms: Optional[Tensor]) -> bool:
    """Whether a norm's tensors are plain, of one dtype that torch takes, with an entry per column."""
    given = [term for term in terms if term is not None]
    kind = (given[0].dtype if given else x.dtype, x.shape[-1:], x.device, torch.strided)
    return (kind[0] == x.dtype or (kind[0] == torch.float32 and x.element_size() == 2)) and all(
        [
            type(term) in (Tensor, torch.nn.Parameter)
            and (term.dtype, term.shape, term.device, term.layout) == kind
            for term in given
        ]
    )


def fits_layer_norm(x: Tensor, weight: Optional[Tensor], bias: Optional[Tensor]) -> bool:
    """On a GPU, torch takes one dtype, and autocast makes it float32."""
    if x.is_cuda and x.element_size() == 2:
        is_mixed = any(term is not None and term.dtype != x.dtype for term in (weight, bias))
        if is_mixed or torch.is_autocast_enabled("cuda"):
            return False
    return fit(x, weight, bias)


def fits_batch_norm(x: Tensor, norm: BatchNorm) -> bool:
    """Anything that torch would refuse is left to it."""
    mean, variance = norm.running_mean, norm.running_var
    if x.dim() != 2 or not fit(x, *norm[:4]) or not (isinstance(norm.eps, float) and norm.eps > 0):
        return False
    if mean is None or variance is None:
        return mean is variance and norm.training and len(x) > 1
    if cuda.is_on_gpu(x) and norm.training:  # where the kernel changes them
        are_adjacent = mean.is_contiguous() and variance.is_contiguous()
        if not are_adjacent or mean.dtype != real_dtype(x.dtype):
            return False
    return not (mean.requires_grad or variance.requires_grad) and (len(x) > 1 or not norm.training)


def run(x: Tensor, norm: Norm, tail: Tail, offset: Optional[Tensor] = None) -> Tensor:
    """For any norm but a batch norm in training. Only a GPU takes an ``offset``."""
    if not cuda.is_on_gpu(x):
        return functional.epilogue(x, norm, *tail)
    if x.dim() == 2:
        return gpu_epilogue(x, offset, norm, Running(), *tail)
    out = gpu_epilogue(x.flatten(0, -2), offset, norm, Running(), *tail)
    return functional.reshaped(out, list(x.shape))


def batch_norm(
    x: Tensor,
    norm: BatchNorm,
    tail: Tail,
    offset: Optional[Tensor] = None,
    batches: Optional[Tensor] = None,
) -> Tensor:
    """``batches`` is a module's count, which this raises by one."""
    mean, variance = norm.running_mean, norm.running_var
    if not norm.training:
        return run(x, Norm("fixed", norm.weight, norm.bias, norm.eps, mean, variance), tail, offset)
    own, on_gpu = Norm("batch", norm.weight, norm.bias, norm.eps), cuda.is_on_gpu(x)
    if batches is not None and not (on_gpu and _is_a_count(batches, x)):
        batches.add_(1)
        batches = None
    if on_gpu:
        own = own._replace(mean=mean, variance=variance)
        return gpu_epilogue(x, offset, own, Running(norm.momentum, batches), *tail)
    kept = next_mask(x.numel(), tail.p) if tail.p else None
    out, moments = ops.epilogue(x, own, tail.activation, tail.alpha, None, tail.p, kept)
    found_mean, found_variance = moments.detach().unbind()
    keep_statistics(norm, found_mean, found_variance, len(x))
    return out


def _is_a_count(batches: Tensor, x: Tensor) -> bool:
    kind = (type(batches), batches.dtype, batches.dim(), batches.device)
    return kind == (Tensor, torch.int64, 0, x.device)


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
    """What a ``BatchNorm1d`` is about to pass. The rest of its forward is to count the batch."""
    mean, variance, momentum = module.running_mean, module.running_var, module.momentum
    if module.training and not module.track_running_stats:
        mean = variance = None
    if momentum is None:
        batches = batches_of(module)
        momentum = 0.0 if batches is None else 1 / (float(batches) + 1)
    training = module.training or (mean is None and variance is None)
    return BatchNorm(mean, variance, module.weight, module.bias, training, momentum, module.eps)


def batches_of(module: Any) -> Optional[Tensor]:
    """The count that a ``BatchNorm1d`` is about to raise, if any."""
    return module.num_batches_tracked if module.training and module.track_running_stats else None
