"""Stands in for the searches of pyg-lib, which PyG calls as ``torch.ops.pyg``."""

from collections.abc import Iterator
from typing import Any, Optional
from unittest import mock

import torch
from torch import Tensor

from frontgi_torch.points import clouds, neighbours


def _batch(ptr: Optional[Tensor], points: Tensor) -> Optional[Tensor]:
    if ptr is None:
        return None
    return torch.repeat_interleave(ptr.diff(), output_size=points.size(0))


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Optional[Tensor],
    ptr_y: Optional[Tensor],
    k: int,
    cosine: bool,
    num_workers: int,
) -> Tensor:
    return neighbours.knn(x, y, k, _batch(ptr_x, x), _batch(ptr_y, y), cosine)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Optional[Tensor],
    ptr_y: Optional[Tensor],
    r: float,
    max_num_neighbors: int,
    num_workers: int,
    ignore_same_index: bool,
) -> Tensor:
    batch = _batch(ptr_x, x)
    if ignore_same_index:  # only radius_graph asks for this, and its y is x
        return neighbours.radius_graph(x, r, batch, False, max_num_neighbors, "target_to_source")
    return neighbours.radius(x, y, r, batch, _batch(ptr_y, y), max_num_neighbors)


def _fps(x: Tensor, ptr: Tensor, ratio: float, random_start: bool) -> Tensor:
    return clouds.fps(x, _batch(ptr, x), ratio, random_start)


def _nearest(x: Tensor, y: Tensor, ptr_x: Optional[Tensor], ptr_y: Optional[Tensor]) -> Tensor:
    return clouds.nearest(x, y, _batch(ptr_x, x), _batch(ptr_y, y))


_SEARCHES = {"knn": _knn, "radius": _radius, "fps": _fps, "nearest": _nearest}


def patches() -> Iterator[Any]:
    for name, search in _SEARCHES.items():
        yield mock.patch.object(torch.ops.pyg, name, search, create=True)
        yield mock.patch(f"torch_geometric.typing.WITH_{name.upper()}", True)
