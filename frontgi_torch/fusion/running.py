"""Runs the steps of a dense network, in as few operators as their kinds allow."""

from collections.abc import Callable
from typing import Any, Optional

from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges, Norm
from frontgi_torch.fusion import epilogues, gate, scope
from frontgi_torch.fusion.network import Step, take_blocks
from frontgi_torch.ops import ACTIVATIONS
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


def _run_epilogue(x: Tensor, steps: list[Step]) -> Optional[Tensor]:
    """Removes a leading norm, activation and dropout from ``steps`` and runs them, if that pays."""
    left = list(steps)
    norm = left.pop(0) if left[0].kind in ("norm", "layer_norm") else None
    act = left.pop(0) if left and left[0].kind in ACTIVATIONS else None
    name, alpha, p = act.kind if act else "none", act.number if act else 0, 0.0
    if left and left[0].kind == "dropout" and (inside := scope.current()) and inside.dropout:
        p = left.pop(0).number
    has_batch_norm = norm is not None and norm.kind == "norm"
    work = "dropout" if p else "batch norm" if has_batch_norm else "other"
    # What changes its input in place must be seen to, unless a norm has made that input.
    in_place = getattr(steps[0].module, "inplace", False)
    if len(left) == len(steps) or in_place or not epilogues.pays(x, work, name):
        return None

    if norm is None:
        out = functional.epilogue(x, None, name, alpha, p)
    elif has_batch_norm:
        arguments = epilogues.arguments_of(norm.module)
        if not epilogues.fits_batch_norm(x, arguments):
            return None
        epilogues.count_batch(norm.module)
        out = epilogues.batch_norm(x, arguments, name, alpha, p)
    else:
        weight, bias = norm.module.weight, norm.module.bias
        if x.shape[-1:] != norm.module.normalized_shape or not epilogues.fit(x, weight, bias):
            return None
        out = functional.epilogue(x, Norm("layer", weight, bias, norm.module.eps), name, alpha, p)
    steps[:] = left
    return out


def _before(steps: list[Step], function: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """``function(x, *args)``, in pooled pages if a linear layer takes it before any user's code can."""
    takers = [step.kind for step in steps if step.kind in ("linear", "call", "leave")]
    return pooled(x, function, x, *args) if takers[:1] == ["linear"] else function(x, *args)


def run(steps: list[Step], x: Tensor) -> Tensor:
    """Those steps that cannot be fused are called."""
    steps = active(steps)
    while steps:
        if steps[0].kind == "linear" and not gate.why_not_tensor(x) and x.dim() >= 2:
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


def aggregate_into(
    steps: list[Step], x: Tensor, edges: Edges, root_scale: Optional[Tensor], root: Optional[Tensor]
) -> Tensor:
    """``functional.gin`` for any steps."""
    steps = active(steps)
    leading = _take_dense_layers(steps, x)
    out = _before(steps, functional.gin, x, edges, leading, root_scale, root)
    if not leading:  # under autocast, the peer's scale promotes the sum
        out = functional.promoted(out, root_scale)
    return run(steps, out)
