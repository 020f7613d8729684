"""Neighbours in a space that a model has learned."""

from typing import Optional, Tuple

from torch import Tensor

from frontgi_torch import ops


def searchable(points: Tensor) -> Tensor:
    """With 0 in place of NaN and infinity, which a search refuses."""
    return points.nan_to_num(0.0, 0.0, 0.0)


def learned_neighbours(
    space: Tensor,
    k: int,
    row_splits: Optional[Tensor] = None,
    queries: Optional[Tensor] = None,
    batch: Optional[Tensor] = None,
    query_batch: Optional[Tensor] = None,
) -> Tuple[Tensor, Tensor]:
    """``select_knn`` for coordinates that a model has computed, and that may have overflowed.

    Such a point's distances are NaN. So the loss shows it, and a gradient scaler skips the step.
    """
    index, distance = ops.select_knn(
        searchable(space),
        k,
        row_splits,
        None if queries is None else searchable(queries),
        batch=batch,
        query_batch=None if queries is None else query_batch,
        method="auto_in_layer",
    )
    taint = (space.detach() * 0).sum(1, keepdim=True)
    if queries is not None:
        taint = taint.sum() + (queries.detach() * 0).sum(1, keepdim=True)
    return index, distance + taint
