"""Every name of ``torch_geometric.nn``: our drop-in where there is one, and otherwise PyG's own."""

from types import ModuleType
from typing import Any

import torch_geometric.nn

from frontgi_torch.drop_ins.docstrings import add_peers_help
from frontgi_torch.nn.dynamic_edge_conv import DynamicEdgeConv, EdgeConv
from frontgi_torch.nn.edge_convs import CFConv, GINEConv
from frontgi_torch.nn.gat_conv import GATConv
from frontgi_torch.nn.gatv2_conv import GATv2Conv
from frontgi_torch.nn.gcn_conv import GCNConv
from frontgi_torch.nn.gin_conv import GINConv
from frontgi_torch.nn.graph_conv import GraphConv
from frontgi_torch.nn.gravnet_conv import GravNetConv
from frontgi_torch.nn.hop_convs import (
    APPNP,
    ARMAConv,
    GatedGraphConv,
    GCN2Conv,
    LabelPropagation,
    LGConv,
    SSGConv,
)
from frontgi_torch.nn.pna_conv import PNAConv
from frontgi_torch.nn.point_net_conv import PointNetConv
from frontgi_torch.nn.polynomial_convs import ChebConv, MixHopConv, TAGConv
from frontgi_torch.nn.readout import global_add_pool, global_max_pool, global_mean_pool
from frontgi_torch.nn.rgcn_conv import RGCNConv
from frontgi_torch.nn.sage_conv import SAGEConv
from frontgi_torch.nn.search_modules import Distance, RadiusInteractionGraph
from frontgi_torch.nn.sg_conv import SGConv
from frontgi_torch.nn.stock_models import GAT, GCN, GIN, MLP, BatchNorm, GraphSAGE, Linear
from frontgi_torch.nn.transformer_conv import TransformerConv
from frontgi_torch.points.clouds import fps, knn_interpolate, nearest
from frontgi_torch.points.neighbours import knn, knn_graph, radius, radius_graph

__all__ = [
    "APPNP",
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "ARMAConv",
    "BatchNorm",
    "CFConv",
    "ChebConv",
    "Distance",
    "DynamicEdgeConv",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GatedGraphConv",
    "GraphConv",
    "GraphSAGE",
    "GravNetConv",
    "LGConv",
    "LabelPropagation",
    "Linear",
    "MixHopConv",
    "PNAConv",
    "PointNetConv",
    "RGCNConv",
    "RadiusInteractionGraph",
    "SAGEConv",
    "SGConv",
    "SSGConv",
    "TAGConv",
    "TransformerConv",
    "fps",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "nearest",
    "radius",
    "radius_graph",
]
add_peers_help(list(globals().values()), "torch_geometric", "PyG")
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
