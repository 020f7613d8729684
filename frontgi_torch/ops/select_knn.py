"""The exact search. Derivatives flow through the distances, with the choice held fixed."""

from typing import Any, Collection, NamedTuple, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops.difference_sum import difference_sum
from frontgi_torch.ops.edges import adjoint, real_dtype
from frontgi_torch.ops.neighbour_col import table_edges, with_zero_row
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total


def select_knn(
    x: Tensor,
    k: int,
    row_splits: Optional[Tensor] = None,
    queries: Optional[Tensor] = None,
    query_splits: Optional[Tensor] = None,
    batch: Optional[Tensor] = None,
    query_batch: Optional[Tensor] = None,
    can_query: Optional[Tensor] = None,
    can_be_found: Optional[Tensor] = None,
    cosine: bool = False,
    method: str = "auto",
) -> Tuple[Tensor, Tensor]:
    """The exact ``k`` nearest rows of ``x``, as int64 indices and squared distances, ``[queries, k]``.

    Without ``queries``, each point searches and is its own column 0. The rest are ordered by
    (distance, index), and padded with -1 and infinity. The distances are differentiable.

    Args:
        x: ``[points, dimensions]``.
        k: the number of columns.
        row_splits: offsets from 0 to the point count, which no neighbour crosses.
        queries: other points that search ``x``.
        query_splits: their ``row_splits``.
        batch: each point's graph, in any order, instead of ``row_splits``.
        query_batch: each query's graph.
        can_query: a bool per query; the others find nothing but themselves.
        can_be_found: a bool per point.
        cosine: measure between unit vectors, which gives ``2 - 2 cos``.
        method: ``"auto"``, ``"pca"``, ``"axes"`` or ``"brute"``. All give the same result.
    """
    distance, index = torch.ops.frontgi.select_knn(
        x,
        queries,
        row_splits,
        query_splits,
        batch,
        query_batch,
        can_be_found,
        can_query,
        k,
        cosine,
        method,
    )
    return index, distance


class _SelectKnn(NamedTuple):
    x: Tensor
    queries: Optional[Tensor]
    row_splits: Optional[Tensor]
    query_splits: Optional[Tensor]
    batch: Optional[Tensor]
    query_batch: Optional[Tensor]
    can_be_found: Optional[Tensor]
    can_query: Optional[Tensor]
    k: int
    cosine: bool
    method: str


class _Measured:
    """Points as the search measures them, and the derivative of that, which is its own adjoint."""

    def __init__(self, points: Tensor, cosine: bool) -> None:
        self.points, self.cosine = points.to(real_dtype(points.dtype)), cosine
        if cosine:
            largest = self.points.detach().abs().amax(1, keepdim=True)
            is_zero = largest == 0
            largest = largest.masked_fill(is_zero, 1)
            length = ((self.points / largest).square().sum(1, keepdim=True) + is_zero).sqrt()
            self.points = self.points / largest / length
            self.stretch = (1 / largest / length).masked_fill(is_zero, 0)

    def carry(self, change: Tensor) -> Tensor:
        if not self.cosine:
            return change.to(self.points.dtype)
        return (change - self.points * (self.points * change).sum(1, keepdim=True)) * self.stretch


def _sides(call: _SelectKnn) -> tuple[_Measured, _Measured]:
    x = _Measured(call.x, call.cosine)
    return x, x if call.queries is None else _Measured(call.queries, call.cosine)


def _backward(call: _SelectKnn, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    index, (x, queries) = out[1], _sides(call)
    edges, padded = table_edges(index, x.points)
    edges = edges._replace(edge_weight=grads[0].flatten().where(edges.col < x.points.size(0), 0))

    def of_queries() -> Tensor:
        return difference_sum(queries.points, padded, edges)

    def of_x() -> Tensor:
        as_found = difference_sum(padded, queries.points, adjoint(edges, padded))[:-1]
        return as_found + of_queries() if call.queries is None else as_found

    rules = {"x": lambda: x.carry(2 * of_x()), "queries": lambda: queries.carry(2 * of_queries())}
    return {name: rules[name]() for name in needs}


def _jvp(call: _SelectKnn, out: Any, tangent: _SelectKnn) -> tuple[Tensor, None]:
    index, (x, queries) = out[1], _sides(call)
    of_queries = tangent.x if call.queries is None else tangent.queries
    change = total(
        None if of_queries is None else queries.carry(of_queries)[:, None],
        None if tangent.x is None else -with_zero_row(x.carry(tangent.x))[index],
    )
    offsets = queries.points[:, None] - with_zero_row(x.points)[index]
    return 2 * (offsets * change).sum(2).where(index >= 0, 0), None


def _fake(*args: Any) -> tuple[Tensor, Tensor]:
    call = _SelectKnn._make(args)
    shape = ((call.x if call.queries is None else call.queries).size(0), call.k)
    return call.x.new_empty(shape, dtype=real_dtype(call.x.dtype)), call.x.new_empty(
        shape, dtype=torch.int64
    )


register_shapes("select_knn", _fake)
register_derivatives("select_knn", _SelectKnn, _backward, _jvp, lambda call, needs: ("out",))
