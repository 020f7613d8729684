"""One dot product per edge: the gradient of an aggregation's edge weights."""

from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, identity_edges, real_dtype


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


def _decompose(call: Any) -> Tensor:
    source, target = standard.ends(call.rowptr, call.col)
    dtype = real_dtype(call.at_source.dtype)
    products = call.at_target.to(dtype)[target] * call.at_source.to(dtype)[source]
    if call.winner is not None:
        edge = standard.positions(source.size(0), source)
        products = products.where(call.winner[target] == edge[:, None], 0)
    return products.sum(1).where(source != target, 0) if call.skip_loops else products.sum(1)


define(
    "edge_dot",
    fake=lambda call: call.col.new_empty(call.col.size(0), dtype=real_dtype(call.at_source.dtype)),
    decompose=_decompose,
)
