"""Each of PyG's message-passing layers that has no drop-in, with arguments for it."""

import torch
import torch_geometric.nn as pyg
from support import messy_edges
from torch import nn

METADATA = (["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")])

#: These cannot be built or called without a package that pip does not have.
NEED_OTHER_PACKAGES = {"FusedGATConv", "SplineConv", "PANConv"}


def inputs(nodes=24):
    edge_index = messy_edges(nodes)
    edges = edge_index.size(1)
    x, sides = torch.randn(nodes, 16).double(), torch.arange(nodes).repeat_interleave(4)
    return {
        "x": x,
        "pos": torch.randn(nodes, 3).double(),
        "history": torch.randn(nodes, 2, 16).double(),
        "typed": {"a": x, "b": x.flip(0)},
        "i": edge_index,
        "by_type": dict(zip(METADATA[1], edge_index.tensor_split(3, 1), strict=True)),
        "mesh": torch.stack([torch.randint(nodes, sides.shape), sides]),
        "e": torch.rand(edges, 4).double(),
        "w": torch.rand(edges).double(),
        "relation": torch.randint(3, (edges,)),
        "kind": torch.randint(2, (nodes,)),
    }


# How each is built, and the names of its inputs.
LAYERS = {
    "AGNNConv": (pyg.AGNNConv, "x i"),
    "CGConv": (lambda: pyg.CGConv(16, 4), "x i e"),
    "ClusterGCNConv": (lambda: pyg.ClusterGCNConv(16, 8), "x i"),
    "DNAConv": (lambda: pyg.DNAConv(16, 2), "history i"),
    "EGConv": (lambda: pyg.EGConv(16, 8, ["symnorm", "max"], 2), "x i"),
    "FAConv": (lambda: pyg.FAConv(16), "x x i"),
    "FastRGCNConv": (lambda: pyg.FastRGCNConv(16, 8, 3), "x i relation"),
    "FeaStConv": (lambda: pyg.FeaStConv(16, 8, 2), "x i"),
    "FiLMConv": (lambda: pyg.FiLMConv(16, 8, 3), "x i relation"),
    "GENConv": (lambda: pyg.GENConv(16, 16, learn_t=True, edge_dim=4), "x i e"),
    "GeneralConv": (lambda: pyg.GeneralConv(16, 8, 4, heads=2, attention=True), "x i e"),
    "GMMConv": (lambda: pyg.GMMConv(16, 8, 4, 3), "x i e"),
    "HANConv": (lambda: pyg.HANConv(16, 8, METADATA, 2), "typed by_type"),
    "HEATConv": (lambda: pyg.HEATConv(16, 8, 2, 3, 4, 4, 4, 2), "x i kind relation e"),
    "HGTConv": (lambda: pyg.HGTConv(16, 8, METADATA, 2), "typed by_type"),
    "HypergraphConv": (lambda: pyg.HypergraphConv(16, 8), "x i"),
    "LEConv": (lambda: pyg.LEConv(16, 8), "x i w"),
    "MeshCNNConv": (lambda: pyg.MeshCNNConv(16, 8), "x mesh"),
    "MFConv": (lambda: pyg.MFConv(16, 8, 3), "x i"),
    "NNConv": (lambda: pyg.NNConv(16, 8, nn.Linear(4, 128), "mean"), "x i e"),
    "PDNConv": (lambda: pyg.PDNConv(16, 8, 4, 8), "x i e"),
    "PointGNNConv": (
        lambda: pyg.PointGNNConv(nn.Linear(16, 3), pyg.MLP([19, 8, 8]), nn.Linear(8, 16)),
        "x pos i",
    ),
    "PointTransformerConv": (lambda: pyg.PointTransformerConv(16, 8), "x pos i"),
    "PPFConv": (lambda: pyg.PPFConv(nn.Linear(20, 8), add_self_loops=False), "x pos pos i"),
    "ResGatedGraphConv": (lambda: pyg.ResGatedGraphConv(16, 8, edge_dim=4), "x i e"),
    "RGATConv": (lambda: pyg.RGATConv(16, 8, 3), "x i relation"),
    "SignedConv": (lambda: pyg.SignedConv(8, 8, False), "x i i"),
    "SimpleConv": (lambda: pyg.SimpleConv("max"), "x i w"),
    "SuperGATConv": (lambda: pyg.SuperGATConv(16, 8, 2), "x i"),
    "WLConvContinuous": (pyg.WLConvContinuous, "x i"),
}
