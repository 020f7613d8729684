"""PyG's neighbour searches, exact and without pyg-lib. ``num_workers`` and ``batch_size`` are unused.

Edges are grouped by ascending query. A kNN search lists the nearest first, with ties in the order of
their indices. A radius search lists ascending indices, and a full ball keeps the lowest, as PyG's
does on CUDA; with ``keep="nearest"`` it keeps and orders them as kNN does.
"""

import math
from typing import Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph.checks import require_tensors


def _as_rows(x: Tensor) -> Tensor:
    return x.detach().unsqueeze(1) if x.dim() == 1 else x.detach()


def _beside(x: Tensor, batch: Optional[Tensor]) -> Optional[Tensor]:
    """PyG's two graph builders move a ``batch`` that is on another device."""
    return batch if batch is None or batch.device == x.device else batch.to(x.device)


def _neighbour_first(flow: str) -> bool:
    if flow != "source_to_target" and flow != "target_to_source":
        raise ValueError(f"flow is '{flow}'; expected 'source_to_target' or 'target_to_source'")
    return flow == "source_to_target"


def _require_positive_cap(max_num_neighbors: int) -> None:
    if max_num_neighbors <= 0:
        raise ValueError(f"max_num_neighbors must be positive, but it is {max_num_neighbors}")


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """Finds the ``k`` nearest rows of ``x`` for each row of ``y``, exactly.

    Args:
        x: the points that can be found, ``[points, dimensions]``.
        y: the queries, ``[queries, dimensions]``.
        k: how many neighbours to find. A query in a smaller graph gets fewer.
        batch_x: each point's graph, in any order. No neighbour is in another graph.
        batch_y: each query's graph.
        cosine: measures angles in place of distances.
        num_workers: unused, since the threads are torch's.
        batch_size: unused.

    Returns:
        ``[2, edges]``, with indices of ``y`` in row 0 and indices of ``x`` in row 1.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, y=y, batch_x=batch_x, batch_y=batch_y)
    return ops.neighbour_edges(
        _as_rows(x), _as_rows(y), batch_x, batch_y, k, math.inf, True, cosine, False
    )


def knn_graph(
    x: Tensor,
    k: int,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """Builds the graph in which each point receives an edge from its ``k`` nearest, exactly.

    Args:
        x: ``[points, dimensions]``.
        k: how many neighbours each point gets. A point in a smaller graph gets fewer.
        batch: each point's graph, in any order. No edge joins two graphs.
        loop: counts each point as one of its own neighbours.
        flow: with ``"target_to_source"``, the two rows of the result are swapped.
        cosine: measures angles in place of distances.
        num_workers: unused, since the threads are torch's.
        batch_size: unused.

    Returns:
        An ``edge_index``, ``[2, edges]``.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, batch=batch)
    return ops.neighbour_edges(
        _as_rows(x),
        None,
        _beside(x, batch),
        None,
        k,
        math.inf,
        loop,
        cosine,
        _neighbour_first(flow),
    )


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
    keep: str = "lowest",
) -> Tensor:
    """Finds the rows of ``x`` that are closer than ``r`` to each row of ``y``.

    Args:
        x: the points that can be found, ``[points, dimensions]``.
        y: the queries, ``[queries, dimensions]``.
        r: the radius. A point at exactly this distance is left out.
        batch_x: each point's graph, in any order. No neighbour is in another graph.
        batch_y: each query's graph.
        max_num_neighbors: the most points that a query keeps.
        num_workers: unused, since the threads are torch's.
        batch_size: unused.
        keep: which points of a fuller ball stay: those of ``"lowest"`` index, or the ``"nearest"``.

    Returns:
        ``[2, edges]``, with indices of ``y`` in row 0 and indices of ``x`` in row 1.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, y=y, batch_x=batch_x, batch_y=batch_y)
    _require_positive_cap(max_num_neighbors)
    return ops.neighbour_edges(
        _as_rows(x),
        _as_rows(y),
        batch_x,
        batch_y,
        max_num_neighbors,
        float(r),
        True,
        False,
        False,
        keep,
    )


def radius_graph(
    x: Tensor,
    r: float,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: Optional[int] = None,
    keep: str = "lowest",
) -> Tensor:
    """Builds the graph in which each point receives an edge from the points closer than ``r``.

    Args:
        x: ``[points, dimensions]``.
        r: the radius. A point at exactly this distance is left out.
        batch: each point's graph, in any order. No edge joins two graphs.
        loop: lets each point be its own neighbour.
        max_num_neighbors: the most edges that a point receives.
        flow: with ``"target_to_source"``, the two rows of the result are swapped.
        num_workers: unused, since the threads are torch's.
        batch_size: unused.
        keep: which points of a fuller ball stay: those of ``"lowest"`` index, or the ``"nearest"``.

    Returns:
        An ``edge_index``, ``[2, edges]``.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, batch=batch)
    _require_positive_cap(max_num_neighbors)
    return ops.neighbour_edges(
        _as_rows(x),
        None,
        _beside(x, batch),
        None,
        max_num_neighbors,
        float(r),
        loop,
        False,
        _neighbour_first(flow),
        keep,
    )
