"""Finds the peers, and imports DGL, which needs help on a recent torch."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from types import ModuleType

from frontgi_torch.capture import eager_dropout


@cache
def is_installed(package: str) -> bool:
    """Says so once if it is not."""
    if not (found := package in sys.modules or find_spec(package) is not None):
        print(f"skipped: whatever needs {package}, which is not installed", file=sys.stderr)
    return found


def has_dgl(device: str) -> bool:
    """The DGL that pip installs has no CUDA."""
    return device == "cpu" and is_installed("dgl")


def import_dgl() -> ModuleType:
    # DGL 2.1.0's graphbolt binary is built for torch 2.2 at most. Its layers do not use it.
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    os.environ.setdefault("DGLBACKEND", "pytorch")
    import dgl

    return dgl


def our_dgl_layers() -> ModuleType:
    import_dgl()
    import frontgi_torch.dgl

    return frontgi_torch.dgl


def use_our_dropout(wanted: bool) -> None:
    """``convert`` speeds up torch's dropout in the whole process, which a peer must not gain by."""
    if wanted:
        eager_dropout.install()
    elif eager_dropout.install.cache_info().currsize:
        eager_dropout.install()._destroy()
        eager_dropout.install.cache_clear()
