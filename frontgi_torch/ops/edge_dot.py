"""One dot product per edge: the gradient of an aggregation's edge weights."""

from typing import Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.edges import Edges, adjoint, identity_edges, real_dtype
from frontgi_torch.ops.library import native
from frontgi_torch.ops.route import route_back, take_winners
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total


def edge_dot(
    at_target: Tensor, at_source: Tensor, edges: Edges, winner: Optional[Tensor] = None
) -> Tensor:
    """``dot(at_target[i], at_source[j])`` for each edge from ``j`` to ``i``, in CSR order.

    Loops that ``edges`` replaces get 0. With ``winner``, only the columns that an edge won count.
    """
    return torch.ops.frontgi.edge_dot(
        at_target, at_source, edges.rowptr, edges.col, winner, edges.loop_weight is not None
    )


def row_dot(left: Tensor, right: Tensor) -> Tensor:
    return edge_dot(left, right, identity_edges(left))


class _EdgeDot(NamedTuple):
    at_target: Tensor
    at_source: Tensor
    rowptr: Tensor
    col: Tensor
    winner: Optional[Tensor]
    skip_loops: bool


def _backward(call: _EdgeDot, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    if call.skip_loops:
        ones = [grad.new_ones(side.size(0), 1) for side in (call.at_target, call.at_source)]
        grad = grad.where(native.edge_dot(*ones, call.rowptr, call.col, None, True) != 0, 0)
    edges = Edges(call.rowptr, call.col, edge_weight=grad)
    winner = call.winner
    if winner is None:
        no_epilogue = (None, None, None, "none")
        rules = {
            "at_target": lambda: native.aggregate(call.at_source, *edges, *no_epilogue),
            "at_source": lambda: native.aggregate(
                call.at_target, *adjoint(edges, call.at_source), *no_epilogue
            ),
        }
    else:
        rules = {
            "at_target": lambda: take_winners(call.at_source, winner, call.col, grad),
            "at_source": lambda: route_back(call.at_target, winner, edges, call.at_source),
        }
    return {name: rules[name]() for name in needs}


def _jvp(call: _EdgeDot, out: Tensor, tangent: _EdgeDot) -> Tensor:
    return total(
        None if tangent.at_target is None else native.edge_dot(tangent.at_target, *call[1:]),
        None
        if tangent.at_source is None
        else native.edge_dot(call.at_target, tangent.at_source, *call[2:]),
    )


register_shapes(
    "edge_dot",
    lambda at_target, at_source, rowptr, col, *_: col.new_empty(
        col.size(0), dtype=real_dtype(at_source.dtype)
    ),
)
register_derivatives("edge_dot", _EdgeDot, _backward, _jvp, lambda call, needs: ("out",))
