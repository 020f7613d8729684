"""Puts our kernels behind functions of other libraries, until that is undone."""

import multiprocessing
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# One for the process, so that patches and their undoing may come in any order.
_applied = ExitStack()


class Patch:
    """What :func:`patch` returns. Leaving its ``with`` block calls :meth:`undo`."""

    def undo(self) -> None:
        """Gives each library back what it had. It does nothing if that has been done."""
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
_done: set[str] = set()


def _parts() -> list[str]:
    """PyG comes before the extensions, or it would take them for the real ones.

    DGL is slow to import, and some of its releases need help with that.
    """
    of_pyg = ["searches", "loaders"] * (find_spec("torch_geometric") is not None)
    return ["sparse_products", *of_pyg, "extensions", *["dgl_operators"] * ("dgl" in sys.modules)]


def patch() -> Patch:
    """Speeds up calls that are not part of a layer, and supplies those that need pyg-lib.

    - PyG's ``knn``, ``radius``, ``fps`` and ``nearest``, and all that calls them, use ours. As with
      pyg-lib, ``batch`` must be sorted.
    - PyG's ``DataLoader``, neighbour loaders and ``negative_sampling`` use ours.
    - Where torch_scatter or torch_cluster is not installed, their common functions can be imported.
    - ``torch.sparse.mm`` with a dense matrix runs on our kernels.
    - So do the built-in functions of DGL's ``update_all``, ``apply_edges`` and ``edge_softmax`` on the
      CPU, if DGL has been imported before.

    It also reaches names that have already been imported. It lasts until every patch has been undone,
    and holds in the processes that ``multiprocessing`` starts meanwhile, such as a loader's workers.
    """
    from unittest import mock  # it takes a while to import

    if not _active:
        # A process that is not forked unpickles these settings of its parent's before its arguments.
        inherited = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        _applied.enter_context(mock.patch.dict(inherited, frontgi_torch=Patch()))
        _applied.callback(_done.clear)
    _active.add(made := Patch())
    for part in _parts():
        if part not in _done:
            for each in import_module(f"{__name__}.{part}").patches():
                _applied.enter_context(each)
            _done.add(part)
    return made
