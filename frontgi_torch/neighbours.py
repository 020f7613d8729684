"""PyG's neighbour searches, exact and without pyg-lib. ``num_workers`` and ``batch_size`` are unused.

Edges are grouped by ascending query. A kNN search lists the nearest first, with ties in the order of
their indices. A radius search lists ascending indices, and a full ball keeps the lowest, as PyG's
does on CUDA; with ``keep="nearest"`` it keeps and orders them as kNN does.
"""

import math
from typing import Optional

from torch import Tensor

from frontgi_torch import ops


def _as_rows(x: Tensor) -> Tensor:
    return x.detach().unsqueeze(1) if x.dim() == 1 else x.detach()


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
    """For each row of ``y``, its ``k`` nearest rows of ``x``, as ``[index in y, index in x]``."""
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
    """The ``edge_index`` from each point's ``k`` nearest to it. With ``loop``, it is one of them."""
    return ops.neighbour_edges(
        _as_rows(x), None, batch, None, k, math.inf, loop, cosine, _neighbour_first(flow)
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
    """For each row of ``y``, the rows of ``x`` closer than ``r``, as ``[index in y, index in x]``."""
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
    """The ``edge_index`` to each point from those that are closer than ``r``."""
    _require_positive_cap(max_num_neighbors)
    return ops.neighbour_edges(
        _as_rows(x),
        None,
        batch,
        None,
        max_num_neighbors,
        float(r),
        loop,
        False,
        _neighbour_first(flow),
        keep,
    )
