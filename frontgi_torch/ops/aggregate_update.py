"""The fused operator: each tile of aggregated rows is multiplied while it is still in cache."""

from collections import namedtuple
from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.edges import Edges, adjoint, is_linear
from frontgi_torch.ops.rules import (
    Gradients,
    in_forward_mode,
    register_autocast,
    register_derivatives,
    register_shapes,
    varies,
)
from frontgi_torch.ops.update import Dense, column_sums, through_activation, update, weight_gradient


def aggregate_update(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    second: Optional[Dense] = None,
) -> Tensor:
    """``second(update(aggregate(x, edges, root, root_scale), dense, root, root_weight))``."""
    second_weight: Optional[Tensor] = None
    second_bias: Optional[Tensor] = None
    second_activation = "none"
    if second is not None:
        second_weight, second_bias, second_activation = second
    return torch.ops.frontgi.aggregate_update(
        x, *edges, root, root_scale, dense.weight, root_weight, dense.bias, dense.activation,
        second_weight, second_bias, second_activation,
    )  # fmt: skip


_Call: Any = namedtuple(  # type: ignore[misc]
    "_Call",
    [argument.name for argument in torch.ops.frontgi.aggregate_update.default._schema.arguments],
)


def _decompose(call: Any) -> Optional[Tensor]:
    """Stays fused where backward can do without the aggregate at no cost, and stores it elsewhere.

    The gradient of ``x`` needs the output's gradient pulled back along the edges, and the weight's
    gradient follows from that and ``x``. It is a loss if the output is the wider side, or if there
    are more sources than targets.
    """
    edges = Edges._make(call[1:11])
    if (
        is_linear(edges)
        and call.x.requires_grad
        and call.root is None
        and (call.x.size(0) >= call.rowptr.size(0)) is not True  # a symbolic size adds no guard
        and call.second_weight is None
        and call.weight.dim() == 2
        and call.weight.size(0) <= call.weight.size(1)
        and not (in_forward_mode() or varies(*edges[6:], call.root_scale))
    ):
        return None
    out = aggregate(call.x, edges, None if call.root_scale is None else call.root, call.root_scale)
    root = None if call.root_weight is None else call.x if call.root is None else call.root
    out = update(out, Dense(call.weight, call.bias, call.activation), root, call.root_weight)
    if call.second_weight is None:
        return out
    return update(out, Dense(call.second_weight, call.second_bias, call.second_activation))


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    grad = through_activation(grad, out, call.activation)
    pulled = aggregate(grad, adjoint(Edges._make(call[1:11]), call.x), root_scale=call.root_scale)
    root = (None, None) if call.root_weight is None else (grad, call.root_weight.t())
    rules = {
        "x": lambda: update(pulled, Dense(call.weight.t()), *root),
        "weight": lambda: weight_gradient(pulled, call.x),
        "root_weight": lambda: weight_gradient(grad, call.x),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _fake(*args: Any) -> Tensor:
    call: Any = _Call._make(args)
    last_weight = call.weight if call.second_weight is None else call.second_weight
    return call.x.new_empty(call.rowptr.size(0) - 1, last_weight.size(0))


register_shapes("aggregate_update", _fake)
register_derivatives(
    "aggregate_update",
    _Call,
    _backward,
    None,
    lambda call, needs: () if call.activation == "relu" else ("out",),
    _decompose,
)
register_autocast(
    "aggregate_update", _Call, ("x", "root", "weight", "root_weight", "second_weight")
)
