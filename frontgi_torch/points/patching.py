"""Stands in for the searches of pyg-lib, which PyG calls as ``torch.ops.pyg``."""

import multiprocessing
from contextlib import ExitStack
from typing import Any, Optional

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
# One for the process, so that patches and their undoing may come in any order.
_applied = ExitStack()


class Patch:
    """What :func:`patch` returns. Leaving its ``with`` block calls :meth:`undo`."""

    def undo(self) -> None:
        """Gives PyG back what it had. It does nothing if that has been done."""
        if self in _active:
            _active.remove(self)
            if not _active:
                _applied.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return patch, ()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()


_active: set[Patch] = set()


def patch() -> Patch:
    """Makes PyG's ``knn``, ``radius``, ``fps`` and ``nearest``, and all that calls them, use ours.

    It also reaches names that have already been imported, and lets PyG build the layers that would
    ask for pyg-lib. As with pyg-lib, ``batch`` must be sorted. It lasts until every patch has been undone,
    and holds in the processes that ``multiprocessing`` starts meanwhile, such as a loader's workers.
    """
    from unittest import mock  # it takes a while to import

    import torch_geometric.typing

    if not _active:
        for name, search in _SEARCHES.items():
            _applied.enter_context(mock.patch.object(torch.ops.pyg, name, search, create=True))
            flag = f"WITH_{name.upper()}"
            _applied.enter_context(mock.patch.object(torch_geometric.typing, flag, True))
        # A process that is not forked unpickles these settings of its parent's before its arguments.
        inherited = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        _applied.enter_context(mock.patch.dict(inherited, frontgi_torch=Patch()))
    _active.add(made := Patch())
    return made
