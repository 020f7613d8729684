"""Drop-in replacements for layers of ``torch_geometric.nn``."""

from frontgi_torch.neighbours import knn, knn_graph, radius, radius_graph
from frontgi_torch.nn.dynamic_edge_conv import DynamicEdgeConv
from frontgi_torch.nn.gcn_conv import GCNConv
from frontgi_torch.nn.gin_conv import GINConv
from frontgi_torch.nn.graph_conv import GraphConv
from frontgi_torch.nn.gravnet_conv import GravNetConv
from frontgi_torch.nn.sage_conv import SAGEConv
from frontgi_torch.nn.sg_conv import SGConv

__all__ = [
    "DynamicEdgeConv",
    "GCNConv",
    "GINConv",
    "GraphConv",
    "GravNetConv",
    "SAGEConv",
    "SGConv",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
]
