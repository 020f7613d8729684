"""Every name of ``torch_geometric.nn``: our drop-in where there is one, and otherwise PyG's own."""

from types import ModuleType
from typing import Any

import torch_geometric.nn

from frontgi_torch.neighbours import knn, knn_graph, radius, radius_graph
from frontgi_torch.nn.dynamic_edge_conv import DynamicEdgeConv
from frontgi_torch.nn.gat_conv import GATConv
from frontgi_torch.nn.gatv2_conv import GATv2Conv
from frontgi_torch.nn.gcn_conv import GCNConv
from frontgi_torch.nn.gin_conv import GINConv
from frontgi_torch.nn.graph_conv import GraphConv
from frontgi_torch.nn.gravnet_conv import GravNetConv
from frontgi_torch.nn.readout import global_add_pool, global_max_pool, global_mean_pool
from frontgi_torch.nn.sage_conv import SAGEConv
from frontgi_torch.nn.sg_conv import SGConv
from frontgi_torch.nn.stock_models import GAT, GCN, GIN, MLP, BatchNorm, GraphSAGE, Linear
from frontgi_torch.nn.transformer_conv import TransformerConv

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "BatchNorm",
    "DynamicEdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GraphConv",
    "GraphSAGE",
    "GravNetConv",
    "Linear",
    "SAGEConv",
    "SGConv",
    "TransformerConv",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
]
__all__ += [
    name
    for name, value in vars(torch_geometric.nn).items()
    if not (name.startswith("_") or name in __all__ or isinstance(value, ModuleType))
]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(torch_geometric.nn, name):
        raise AttributeError(f"module 'frontgi_torch.nn' has no attribute '{name}'")
    return getattr(torch_geometric.nn, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
