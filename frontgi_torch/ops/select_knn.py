"""The exact search. Derivatives flow through the distances, with the choice held fixed."""

from functools import reduce
from typing import Any, Collection, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.autograd import Gradients, as_constant
from frontgi_torch.ops.core.internals import in_forward_mode
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.difference_sum import difference_sum
from frontgi_torch.ops.edges import adjoint, real_dtype
from frontgi_torch.ops.neighbour_col import table_edges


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


class _Measured:
    """Points as the search measures them, and the derivative of that, which is its own adjoint."""

    def __init__(self, points: Tensor, dtype: torch.dtype, cosine: bool) -> None:
        self.points, self.cosine = points.to(dtype), cosine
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


def _distance_dtype(call: Any) -> torch.dtype:
    floats = all(side.is_floating_point() for side in (call.x, call.queries) if side is not None)
    return real_dtype(call.x.dtype) if floats else torch.float64


def _sides(call: Any) -> tuple[_Measured, _Measured]:
    dtype = _distance_dtype(call)
    x = _Measured(call.x, dtype, call.cosine)
    return x, x if call.queries is None else _Measured(call.queries, dtype, call.cosine)


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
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


def _with_derivatives(call: Any, distance: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """The chosen distances, given the derivatives of measuring them again."""
    x, queries = _sides(call)
    again = (queries.points[:, None] - x.points[index.clamp(min=0)]).square().sum(2)
    return distance + (again - again.detach()).where(index >= 0, 0), index


def _split(call: Any) -> Optional[tuple[Tensor, Tensor]]:
    """Forward mode keeps the kernel's search, since the decomposition compares all pairs."""
    if not in_forward_mode() or call.x.size(0) == 0:
        return None
    return _with_derivatives(call, *as_constant(native.select_knn, call))


def _groups(points: Tensor, splits: Optional[Tensor], batch: Optional[Tensor]) -> Optional[Tensor]:
    return batch if splits is None else standard.row_of_each(splits, points.size(0))


def _decompose(call: Any) -> tuple[Tensor, Tensor]:
    own = call.queries is None
    batch = _groups(call.x, call.row_splits, call.batch)
    query_batch = batch if own else _groups(call.queries, call.query_splits, call.query_batch)
    distance = all_distances(call, batch, query_batch)
    if call.can_be_found is not None:
        distance = distance.where(call.can_be_found, torch.inf)
    if call.can_query is not None:
        distance = distance.where(call.can_query[:, None], torch.inf)
    if own:
        distance = distance.where(~standard.diagonal_of(distance), -1)
    distance, index = standard.ascending(
        torch.nn.functional.pad(distance, (0, call.k), value=torch.inf), call.k
    )
    return distance.clamp(min=0), index.where(distance < torch.inf, -1)


def all_distances(call: Any, batch: Optional[Tensor], query_batch: Optional[Tensor]) -> Tensor:
    """``[queries, points]``, summed in the kernels' order, and infinite between different graphs."""
    points, queries = call.x, call.x if call.queries is None else call.queries
    if call.cosine or points.is_floating_point() or queries.is_floating_point():
        points, queries = (side.points for side in _sides(call))
    else:  # integers are subtracted first, since they may be too large for a double
        points, queries = points.long(), queries.long()
    offsets = (queries[:, axis, None] - points[:, axis] for axis in range(points.size(1)))
    distance = reduce(torch.add, (offset.to(_distance_dtype(call)).square() for offset in offsets))
    if batch is None and query_batch is None:
        return distance
    together = (0 if query_batch is None else query_batch[:, None]) == (
        0 if batch is None else batch
    )
    return distance.where(together, torch.inf)


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    shape = ((call.x if call.queries is None else call.queries).size(0), call.k)
    index = call.x.new_empty(shape, dtype=torch.int64)
    return torch.empty_like(index, dtype=_distance_dtype(call)), index


define(
    "select_knn",
    fake=_fake,
    decompose=_decompose,
    backward=_backward,
    split=_split,
    waits_for_host=True,
)
