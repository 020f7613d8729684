"""Drop-in replacements for layers of ``dgl.nn``, and for DGL's kNN graphs."""

from frontgi_torch.dgl.gat_conv import GATConv
from frontgi_torch.dgl.gatv2_conv import GATv2Conv
from frontgi_torch.dgl.gin_conv import GINConv
from frontgi_torch.dgl.gine_conv import GINEConv
from frontgi_torch.dgl.graph_conv import GraphConv
from frontgi_torch.dgl.gravnet_conv import GravNetConv
from frontgi_torch.dgl.hop_convs import APPNPConv, TAGConv
from frontgi_torch.dgl.knn import KNNGraph, SegmentedKNNGraph, knn_graph, segmented_knn_graph
from frontgi_torch.dgl.readout import AvgPooling, MaxPooling, SumPooling
from frontgi_torch.dgl.rel_graph_conv import RelGraphConv
from frontgi_torch.dgl.sage_conv import SAGEConv
from frontgi_torch.dgl.sg_conv import SGConv
from frontgi_torch.drop_ins.docstrings import add_peers_help

__all__ = [
    "APPNPConv",
    "AvgPooling",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "GravNetConv",
    "KNNGraph",
    "MaxPooling",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "SegmentedKNNGraph",
    "SumPooling",
    "TAGConv",
    "knn_graph",
    "segmented_knn_graph",
]
add_peers_help(list(globals().values()), "dgl", "DGL")
