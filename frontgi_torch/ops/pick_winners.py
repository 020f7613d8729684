"""Max and min that record which edge won each element, for their derivatives."""

from typing import Any, Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.edge_dot import edge_dot, row_dot
from frontgi_torch.ops.edges import Edges
from frontgi_torch.ops.library import native
from frontgi_torch.ops.route import route_back, take_winners
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total

LOOP_WINNER = -2


def pick_winners(x: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
    """The unscaled max or min, and the CSR position of each element's edge."""
    return native.pick_winners(x, *edges[:7], edges.loop_weight)


class _PickWinners(NamedTuple):
    x: Tensor
    rowptr: Tensor
    col: Tensor
    t_rowptr: Optional[Tensor]
    t_col: Optional[Tensor]
    t_position: Optional[Tensor]
    reduce: str
    edge_weight: Optional[Tensor]
    loop_weight: Optional[Tensor]


def _along_loops(
    values: Optional[Tensor], winner: Tensor, weight: Optional[Tensor]
) -> Optional[Tensor]:
    if values is None or weight is None:
        return None
    return (values * weight[:, None]).to(values.dtype).where(winner == LOOP_WINNER, 0)


def _backward(call: _PickWinners, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    winner, grad = out[1], grads[0]
    edges = Edges._make((*call[1:8], None, None, None))
    rules = {
        "x": lambda: total(
            route_back(grad, winner, edges, call.x), _along_loops(grad, winner, call.loop_weight)
        ),
        "edge_weight": lambda: edge_dot(grad, call.x, edges, winner),
        "loop_weight": lambda: row_dot(grad.where(winner == LOOP_WINNER, 0), call.x),
    }
    return {name: rules[name]() for name in needs}


def _jvp(call: _PickWinners, out: Any, tangent: _PickWinners) -> tuple[Tensor, None]:
    winner = out[1]
    change = total(
        None if tangent.x is None else take_winners(tangent.x, winner, call.col, call.edge_weight),
        None
        if tangent.edge_weight is None
        else take_winners(call.x, winner, call.col, tangent.edge_weight),
        _along_loops(tangent.x, winner, call.loop_weight),
        _along_loops(call.x, winner, tangent.loop_weight),
    )
    return change, None


def _fake(x: Tensor, rowptr: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    shape = (rowptr.size(0) - 1, x.size(1))
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)


register_shapes("pick_winners", _fake)
register_derivatives(
    "pick_winners",
    _PickWinners,
    _backward,
    _jvp,
    lambda call, needs: ("out", "x") if needs == {"x"} else ("out",),
)
