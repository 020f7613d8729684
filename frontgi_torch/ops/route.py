"""Sends a gradient back along the edges that won a max or min."""

from typing import Any

from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, real_dtype, reordered, transpose_of
from frontgi_torch.ops.messages import scale_rows


def route_back(grad: Tensor, winner: Tensor, edges: Edges, sources: Tensor) -> Tensor:
    """Adds each ``grad[i, f]``, times its edge's weight, to the source of edge ``winner[i, f]``."""
    t_rowptr, t_col, t_position = transpose_of(edges, sources, with_position=True)
    t_weight = reordered(edges.edge_weight, t_position)
    return native.route(grad, winner, t_rowptr, t_col, t_position, t_weight)


def _decompose(call: Any) -> Tensor:
    target, source = standard.ends(call.t_rowptr, call.t_col)
    sent = scale_rows(call.grad.to(real_dtype(call.grad.dtype))[target], call.t_weight)
    won = sent.where(call.winner[target] == call.t_position[:, None], 0)
    return standard.sum_into(won, source, call.t_rowptr.size(0) - 1).to(call.grad.dtype)


define(
    "route",
    fake=lambda call: call.grad.new_empty(call.t_rowptr.size(0) - 1, call.grad.size(1)),
    decompose=_decompose,
)
