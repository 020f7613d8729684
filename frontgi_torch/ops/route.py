"""Moves values along the edges that won a max or min: the two directions are adjoint."""

from typing import Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.edges import Edges, transpose_of
from frontgi_torch.ops.library import native
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total


def route_back(grad: Tensor, winner: Tensor, edges: Edges, sources: Tensor) -> Tensor:
    """Adds each ``grad[i, f]``, times its edge's weight, to the source of edge ``winner[i, f]``."""
    t_rowptr, t_col, t_position = transpose_of(edges, sources, with_position=True)
    weight = edges.edge_weight
    t_weight = None if weight is None else weight.index_select(0, t_position)
    return native.route(grad, winner, t_rowptr, t_col, t_position, t_weight)


def take_winners(x: Tensor, winner: Tensor, col: Tensor, weight: Optional[Tensor]) -> Tensor:
    """``weight[e] * x[col[e], f]`` for ``e = winner[i, f]``, and 0 where no stored edge won."""
    if col.numel() == 0:
        return x.new_zeros(winner.shape)
    edge = winner.clamp(min=0).long()
    taken = x.gather(0, col[edge].long())
    if weight is not None:
        taken = (taken * weight[edge]).to(x.dtype)
    return taken.where(winner >= 0, 0)


class _Route(NamedTuple):
    grad: Tensor
    winner: Tensor
    t_rowptr: Tensor
    t_col: Tensor
    t_position: Tensor
    t_weight: Optional[Tensor]


def _backward(call: _Route, out: Tensor, outer: Tensor, needs: Collection[str]) -> Gradients:
    # In the transpose's numbering of the edges, the sources are the rows.
    edge_count = call.t_col.size(0)
    ids = torch.arange(edge_count, dtype=torch.int32, device=outer.device)
    renumbered = torch.cat([ids.scatter(0, call.t_position.long(), ids), ids.new_full((2,), -1)])
    t_winner = renumbered[call.winner]
    grads = {}
    if "grad" in needs:
        source = torch.searchsorted(call.t_rowptr, ids, right=True) - 1
        grads["grad"] = take_winners(outer, t_winner, source, call.t_weight)
    if "t_weight" in needs:
        rowptr, col, position = native.transpose_csr(call.t_rowptr, call.t_col, call.grad, True)
        inverse = ids.scatter(0, position.long(), ids)
        winner = torch.cat([inverse, ids.new_full((1,), -1)])[t_winner]
        grads["t_weight"] = native.edge_dot(
            call.grad, outer, rowptr, col, winner, False
        ).index_select(0, inverse)
    return grads


def _jvp(call: _Route, out: Tensor, tangent: _Route) -> Tensor:
    return total(
        None if tangent.grad is None else native.route(tangent.grad, *call[1:]),
        None if tangent.t_weight is None else native.route(*call[:-1], tangent.t_weight),
    )


register_shapes(
    "route", lambda grad, winner, t_rowptr, *_: grad.new_empty(t_rowptr.size(0) - 1, grad.size(1))
)
register_derivatives("route", _Route, _backward, _jvp, lambda call, needs: ("out",))
