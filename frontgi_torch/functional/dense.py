"""Runs a chain of dense steps in as few operators as their kinds and sizes allow.

The drop-ins read such chains from their networks, and capture reads them from a model's own code.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch.functional import by_row, epilogues, layers
from frontgi_torch.graph.checks import is_surely
from frontgi_torch.ops import ACTIVATIONS, Dense, Edges, Norm
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.core.tracing import is_lowering, is_plain_call
from frontgi_torch.ops.edges import FLOATS, real_dtype
from frontgi_torch.ops.training_epilogue import Running, training_epilogue

NORMS = ("batch_norm", "fixed_norm", "layer_norm")


class DenseStep(NamedTuple):
    kind: str  # "linear", one of NORMS, the name of an activation, "dropout" or "add"
    number: float = 0.0  # a norm's eps, an activation's alpha, or dropout's p
    weight: Optional[Tensor] = None  # or what is added
    bias: Optional[Tensor] = None
    mean: Optional[Tensor] = None  # a batch norm's running moments
    variance: Optional[Tensor] = None
    momentum: float = 0.0
    batches: Optional[Tensor] = None  # the count that a batch norm raises


def _by_torch(step: Any, x: Tensor) -> Tensor:
    if step.kind == "linear":
        return F.linear(x, step.weight, step.bias)
    if step.kind == "layer_norm":
        return F.layer_norm(x, x.shape[-1:], step.weight, step.bias, step.number)
    if step.kind in NORMS:
        if step.batches is not None:
            step.batches.add_(1)
        options = (step.kind == "batch_norm", step.momentum, step.number)
        return F.batch_norm(x, step.mean, step.variance, step.weight, step.bias, *options)
    if step.kind == "dropout":
        return F.dropout(x, step.number)
    return x + step.weight if step.kind == "add" else ACTIVATIONS[step.kind].apply(x, step.number)


def _take(steps: list[DenseStep], *kinds: str) -> Any:
    return steps.pop(0) if steps and steps[0].kind in kinds else None


def _fits(norm: DenseStep, x: Tensor) -> bool:
    """Whether the epilogue can run this norm. Anything that torch would refuse is left to torch."""
    if not epilogues.fit(x, norm.weight, norm.bias, norm.mean, norm.variance):
        return False
    if norm.kind == "layer_norm":  # on a GPU, torch takes one dtype, and autocast makes it float32
        is_mixed = any(term is not None and term.dtype != x.dtype for term in norm[2:4])
        is_narrow = x.is_cuda and x.element_size() == 2
        return not (is_narrow and (is_mixed or torch.is_autocast_enabled("cuda")))
    moments = [each for each in (norm.mean, norm.variance) if each is not None]
    if x.dim() != 2 or not norm.number > 0 or any(each.requires_grad for each in moments):
        return False
    if norm.kind == "fixed_norm":
        return len(moments) == 2
    count = norm.batches
    return (
        len(moments) != 1
        and all(each.is_contiguous() and each.dtype == real_dtype(x.dtype) for each in moments)
        and (
            count is None or (count.dtype, count.dim(), count.device) == (torch.int64, 0, x.device)
        )
        and not (is_surely(x.size(0), 0) or is_surely(x.size(0), 1))
    )


def _is_like(other: Tensor, x: Tensor) -> bool:
    has_its_shape = other.dim() == x.dim() and all(map(is_surely, other.shape, x.shape))
    is_alike = has_its_shape and other.dtype == x.dtype and other.device == x.device
    return is_alike and epilogues.is_ordinary(other) and other.is_contiguous()


def _epilogue(
    x: Tensor, steps: list[DenseStep], offset: Optional[Tensor] = None
) -> Optional[Tensor]:
    """Removes a leading norm, activation, dropout and sum from ``steps`` and runs them, if fused is faster."""
    left = list(steps)
    norm, act = _take(left, *NORMS), _take(left, *ACTIVATIONS) or DenseStep("none")
    drop = _take(left, "dropout") if left[:1] and epilogues.can_drop(x) else None
    adds = left[:1] and left[0].kind == "add" and _is_like(left[0].weight, x)  # type: ignore[arg-type]
    residual = left.pop(0).weight if adds else None
    work = "dropout" if drop else "batch norm" if norm and norm.kind != "layer_norm" else "other"
    if len(left) == len(steps) or not epilogues.is_worth_fusing(x, work, act.kind):
        return None
    if norm and not _fits(norm, x):
        return None

    steps[:], norm = left, norm or DenseStep("none")
    terms = Norm(
        norm.kind.removesuffix("_norm"),
        norm.weight,
        norm.bias,
        norm.number,
        norm.mean,
        norm.variance,
    )
    tail = (Running(norm.momentum, norm.batches), act.kind, act.number, drop.number if drop else 0)
    if x.dim() == 2:
        return training_epilogue(x, offset, terms, *tail, residual)
    residual = None if residual is None else residual.flatten(0, -2)
    out = training_epilogue(x.flatten(0, -2), offset, terms, *tail, residual)
    return by_row.reshaped(out, list(x.shape))


def _take_dense_layer(steps: list[DenseStep], x: Tensor) -> Dense:
    """Removes the leading linear layer, with its fixed batch norm and its ReLU."""
    linear = _take(steps, "linear")
    dense, norm = Dense(linear.weight, linear.bias), steps[0] if steps else DenseStep("")
    # Folding takes several small operators, which a native program need not spend.
    if norm.kind == "fixed_norm" and x.dim() == 2 and not is_lowering():
        moments: Any = norm[4:6]
        if all(each is not None and each.shape == linear.weight.shape[:1] for each in moments):
            steps.pop(0)
            dense = by_row.fold_batch_norm(dense, moments, norm.number, norm.weight, norm.bias)
    return dense._replace(activation="relu") if _take(steps, "relu") else dense


def _is_being_saved(x: Tensor) -> bool:
    """An exported or traced program holds our product, whatever its sizes will be."""
    is_recorded = torch.compiler.is_exporting() or torch.jit.is_tracing()
    return is_recorded and x.dtype in FLOATS and x.layout == torch.strided and x.dim() >= 2


def _takes_bias(steps: list[DenseStep], x: Tensor) -> bool:
    """Whether a GPU's epilogue follows this linear step. It then also gives the bias's gradient."""
    if len(steps) < 2 or steps[0].kind != "linear" or steps[0].bias is None:
        return False
    follows = steps[1].kind
    is_large = not epilogues.is_small(x) and (follows == "layer_norm" or follows in ACTIVATIONS)
    return follows in ("batch_norm", "fixed_norm") or is_large


def _with_bias(product: Tensor, bias: Any, steps: list[DenseStep]) -> Tensor:
    out = _epilogue(product, steps, bias)
    return product + bias.to(product.dtype) if out is None else out


def _linear_on_gpu(x: Tensor, steps: list[DenseStep]) -> Tensor:
    """Removes the step. The product is cuBLAS's either way, and torch's call takes less of the host."""
    hands_on, linear = _takes_bias(steps, x), steps.pop(0)
    if hands_on:
        return _with_bias(_by_torch(linear._replace(bias=None), x), linear.bias, steps)
    return _by_torch(linear, x)


def _multiplies_well(x: Tensor, linear: Any) -> bool:
    """Whether our product is the faster. In 16 bits, torch may have matrix units that we lack."""
    weight = linear.weight
    return (
        x.dim() >= 2
        and x.is_contiguous()
        and x.element_size() >= 4
        and not torch.is_autocast_enabled(x.device.type)
        and epilogues.is_ordinary(weight)
        and (weight.dtype, weight.device, weight.shape[1:]) == (x.dtype, x.device, x.shape[-1:])
        and (linear.bias is None or epilogues.fit(weight.t(), linear.bias))
        and (is_lowering() or x.numel() >= 64 * x.size(-1))  # or packing the weight takes longest
        and epilogues.is_worth(x, "product", x.numel() * len(weight))
    )


def _before(steps: list[DenseStep], function: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """``function(x, *args)``, in pooled pages if a linear layer takes it before any user's code can."""
    is_taken = any(step.kind == "linear" for step in steps)
    return pooled(x, function, x, *args) if is_taken else function(x, *args)


def run(chain: Sequence[DenseStep], x: Tensor) -> Tensor:
    """Whatever is unusual, or too small to gain, is left to torch."""
    steps = list(chain)
    while steps:
        out = None
        if not epilogues.is_ordinary(x):
            if steps[0].kind == "linear" and _is_being_saved(x):
                out = by_row.linear(x, _take_dense_layer(steps, x))
        elif steps[0].kind != "linear":
            out = _before(steps, _epilogue, x, steps)
        elif cuda.is_on_gpu(x) and is_plain_call():
            out = _linear_on_gpu(x, steps)
        elif _multiplies_well(x, steps[0]):
            dense = _take_dense_layer(steps, x)
            out = _before(steps, by_row.linear, x, dense)
        x = _by_torch(steps.pop(0), x) if out is None else out
    return x


def _gains_by_joining(steps: list[DenseStep], x: Tensor) -> bool:
    """Whether a GPU gains by taking the first linear layer with the gather: in a fused tile, or by
    gathering far fewer columns. Otherwise torch's own product takes less of the host."""
    if not steps or steps[0].kind != "linear" or epilogues.is_small(x):
        return False
    outputs, inputs = steps[0].weight.shape  # type: ignore[union-attr]
    if 2 * outputs < inputs:
        return True
    is_cast = x.element_size() == 2 or torch.is_autocast_enabled("cuda")
    has_tensor_cores = is_cast or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return has_tensor_cores and max(outputs, inputs) <= (128 if is_cast else 64)


def aggregate_into(
    chain: Sequence[DenseStep],
    x: Tensor,
    edges: Edges,
    root_scale: Optional[Tensor],
    root: Optional[Tensor],
) -> Tensor:
    """``gin`` for any chain whose linear layers are plain."""
    steps, on_gpu = list(chain), cuda.is_eager_on_gpu(x)
    # In a native program, a product alone has the shorter backward.
    joins = (
        _gains_by_joining(steps, x) if on_gpu else not (is_lowering() and torch.is_grad_enabled())
    )
    if on_gpu and joins and _takes_bias(steps, x) and steps[1].kind == "batch_norm":
        linear: Any = steps.pop(0)
        product = layers.gin(x, edges, [Dense(linear.weight)], root_scale, root)
        out = _with_bias(product, linear.bias, steps)
        return run(steps, out)
    leading = []
    while joins and steps and steps[0].kind == "linear":
        leading.append(_take_dense_layer(steps, x))
    out = _before(steps, layers.gin, x, edges, leading, root_scale, root)
    if not leading:  # under autocast, the peer's scale promotes the sum
        out = by_row.promoted(out, root_scale)
    return run(steps, out)
