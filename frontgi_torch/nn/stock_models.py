"""PyG's stock models and dense modules, converted from the start."""

from typing import Any

import torch_geometric.nn as pyg
from torch import nn

from frontgi_torch.capture import convert
from frontgi_torch.capture.instances import conversion_of


class _Converted(nn.Module):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:
            cls._stands_for = cls.__bases__[-1]  # type: ignore[attr-defined]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        convert(self)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if conversion_of(self) is None:  # 0.2.0 pickled it
            convert(self, dropout=state.get("_frontgi_dropout", True))


class Linear(_Converted, pyg.Linear):
    """:class:`torch_geometric.nn.Linear`, which gains our matrix product once it is captured."""


class BatchNorm(_Converted, pyg.BatchNorm):
    """:class:`torch_geometric.nn.BatchNorm`, in two passes over memory once it is captured."""


class MLP(_Converted, pyg.MLP):
    """:class:`torch_geometric.nn.MLP`, after ``convert``."""


class GCN(_Converted, pyg.GCN):
    """:class:`torch_geometric.nn.GCN`, after ``convert``."""


class GraphSAGE(_Converted, pyg.GraphSAGE):
    """:class:`torch_geometric.nn.GraphSAGE`, after ``convert``."""


class GIN(_Converted, pyg.GIN):
    """:class:`torch_geometric.nn.GIN`, after ``convert``."""


class GAT(_Converted, pyg.GAT):
    """:class:`torch_geometric.nn.GAT`, after ``convert``."""
