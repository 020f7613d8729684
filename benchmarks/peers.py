"""Imports DGL, which needs help on a recent torch."""

import os
import sys
from types import ModuleType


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
