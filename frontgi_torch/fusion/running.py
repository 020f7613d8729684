"""Runs the steps of a dense network, in as few operators as their kinds allow."""

from collections.abc import Callable
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges, Norm
from frontgi_torch.fusion import epilogues, gate, scope
from frontgi_torch.fusion.network import Step, take_blocks
from frontgi_torch.ops import ACTIVATIONS, cuda
from frontgi_torch.ops.page_pool import pooled


def active(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step.kind != "dropout" or step.module.training]


def _take_dense_layers(steps: list[Step], x: Tensor) -> list[Dense]:
    layers = []
    # On [batch, nodes, channels], BatchNorm1d takes the nodes for its channels.
    for block in take_blocks(steps, lambda norm: x.dim() == 2 and not norm.module.training):
        dense = Dense(block.linear.module.weight, block.linear.module.bias, block.activation)
        if block.norm is not None:
            norm = block.norm.module
            statistics = (norm.running_mean, norm.running_var)
            dense = functional.fold_batch_norm(dense, statistics, norm.eps, norm.weight, norm.bias)
        layers.append(dense)
    return layers


def _run_epilogue(
    x: Tensor, steps: list[Step], offset: Optional[Tensor] = None
) -> Optional[Tensor]:
    """Removes a leading norm, activation and dropout from ``steps`` and runs them, if that pays."""
    left = list(steps)
    norm = left.pop(0) if left[0].kind in ("norm", "layer_norm") else None
    act = left.pop(0) if left and left[0].kind in ACTIVATIONS else None
    tail = epilogues.Tail(act.kind, act.number) if act else epilogues.Tail()
    if left and left[0].kind == "dropout" and epilogues.can_drop(x):
        tail = tail._replace(p=left.pop(0).number)
    has_batch_norm = norm is not None and norm.kind == "norm"
    work = "dropout" if tail.p else "batch norm" if has_batch_norm else "other"
    # What changes its input in place must be seen to, unless a norm has made that input.
    in_place = getattr(steps[0].module, "inplace", False) and offset is None
    if len(left) == len(steps) or in_place or not epilogues.pays(x, work, tail.activation):
        return None

    if norm is None:
        out = epilogues.run(x, Norm("none"), tail, offset)
    elif has_batch_norm:
        arguments = epilogues.arguments_of(norm.module)
        if not epilogues.fits_batch_norm(x, arguments):
            return None
        out = epilogues.batch_norm(x, arguments, tail, offset, epilogues.batches_of(norm.module))
    else:
        weight, bias = norm.module.weight, norm.module.bias
        has_its_shape = x.shape[-1:] == norm.module.normalized_shape
        if not (has_its_shape and epilogues.fits_layer_norm(x, weight, bias)):
            return None
        out = epilogues.run(x, Norm("layer", weight, bias, norm.module.eps), tail, offset)
    steps[:] = left
    return out


def _takes_bias(steps: list[Step], x: Tensor) -> bool:
    """Whether a GPU's epilogue follows this linear step. It then also gives the bias's gradient."""
    if len(steps) < 2 or steps[0].kind != "linear" or steps[0].module.bias is None:
        return False
    follows = steps[1].kind
    is_large = not epilogues.is_small(x) and (follows == "layer_norm" or follows in ACTIVATIONS)
    return follows == "norm" or is_large


def _with_bias(product: Tensor, bias: Tensor, steps: list[Step]) -> Tensor:
    out = _run_epilogue(product, steps, bias)
    return product + bias.to(product.dtype) if out is None else out


def _run_linear_on_gpu(x: Tensor, steps: list[Step]) -> Tensor:
    """Removes the step. The product is cuBLAS's either way, and torch's call takes less of the host."""
    hands_on, linear = _takes_bias(steps, x), steps.pop(0).module
    if hands_on:
        return _with_bias(F.linear(x, linear.weight), linear.bias, steps)
    return F.linear(x, linear.weight, linear.bias)


def _before(steps: list[Step], function: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """``function(x, *args)``, in pooled pages if a linear layer takes it before any user's code can."""
    takers = [step.kind for step in steps if step.kind in ("linear", "call", "leave")]
    return pooled(x, function, x, *args) if takers[:1] == ["linear"] else function(x, *args)


def run(steps: list[Step], x: Tensor) -> Tensor:
    """Those steps that cannot be fused are called."""
    steps = active(steps)
    while steps:
        if steps[0].kind == "linear" and isinstance(x, Tensor) and cuda.is_eager_on_gpu(x):
            x = _run_linear_on_gpu(x, steps)
        elif steps[0].kind == "linear" and not gate.why_not_tensor(x) and x.dim() >= 2:
            *inner, last = _take_dense_layers(steps, x)
            for dense in inner:
                x = pooled(x, functional.linear, x, dense)
            x = _before(steps, functional.linear, x, last)
        elif steps[0].kind == "leave":
            x = scope.outside(steps.pop(0).call, x)
        elif (
            epilogues.is_ordinary(x)
            and (out := _before(steps, _run_epilogue, x, steps)) is not None
        ):
            x = out
        else:
            x = scope.resumed(steps.pop(0).call, x)
    return x


def _gains_by_joining(steps: list[Step], x: Tensor) -> bool:
    """Whether a GPU gains by taking the first linear layer with the gather: in a fused tile, or by
    gathering far fewer columns. Otherwise torch's own product takes less of the host."""
    if not steps or steps[0].kind != "linear" or epilogues.is_small(x):
        return False
    outputs, inputs = steps[0].module.weight.shape
    if 2 * outputs < inputs:
        return True
    is_cast = x.element_size() == 2 or torch.is_autocast_enabled("cuda")
    has_tensor_cores = is_cast or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return has_tensor_cores and max(outputs, inputs) <= (128 if is_cast else 64)


def aggregate_into(
    steps: list[Step], x: Tensor, edges: Edges, root_scale: Optional[Tensor], root: Optional[Tensor]
) -> Tensor:
    """``functional.gin`` for any steps."""
    steps = active(steps)
    on_gpu = cuda.is_eager_on_gpu(x)
    joins = not on_gpu or _gains_by_joining(steps, x)
    if (
        on_gpu
        and joins
        and _takes_bias(steps, x)
        and steps[1].kind == "norm"
        and steps[1].module.training
    ):
        linear = steps.pop(0).module
        product = functional.gin(x, edges, [Dense(linear.weight)], root_scale, root)
        out = _with_bias(product, linear.bias, steps)
        return run(steps, out)
    leading = _take_dense_layers(steps, x) if joins else []
    out = _before(steps, functional.gin, x, edges, leading, root_scale, root)
    if not leading:  # under autocast, the peer's scale promotes the sum
        out = functional.promoted(out, root_scale)
    return run(steps, out)
