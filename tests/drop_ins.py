"""Every drop-in, built from either library and called in one way. A new drop-in adds a row here.

Each row is then run under every touch of ``touches.py``, and exported to ONNX.
"""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges
from torch.nn import BatchNorm1d, Dropout, Linear, ReLU, Sequential

import frontgi_torch.nn
from benchmarks.peers import import_dgl, our_dgl_layers

NODES, WIDTH = 25, 8


def on_edges(layer, x, graph, weight):
    return layer(x, graph)


def on_weighted_edges(layer, x, graph, weight):
    return layer(x, graph, weight)


def on_a_pair(layer, x, graph, weight):
    return layer((x, x.flip(0)), graph)


def on_edges_with_features(layer, x, graph, weight):
    return layer(x, graph, torch.stack([weight, weight.cos(), weight * 0 - 1], 1))


def on_points(layer, x, graph, weight):
    return layer(x / 3)


def on_a_dgl_graph(layer, x, graph, weight):
    return layer(graph, x)


def on_a_weighted_dgl_graph(layer, x, graph, weight):
    return layer(graph, x, edge_weight=weight)


class Case(NamedTuple):
    make: Callable
    call: Callable = on_edges

    @property
    def is_dgl(self):
        return self.call in (on_a_dgl_graph, on_a_weighted_dgl_graph)

    def libraries(self):
        return (import_dgl().nn, our_dgl_layers()) if self.is_dgl else (pyg, frontgi_torch.nn)

    def build(self, library, dtype=torch.float64):
        """The same layer for the same seed, with no weight or statistic left at its initial value."""
        torch.manual_seed(1)
        layer = self.make(library).to(dtype)
        for value in layer.state_dict().values():
            value += torch.rand_like(value) / 4 if value.is_floating_point() else 0
        return layer

    def graph(self, edge_index, nodes=NODES):
        if not self.is_dgl:
            return edge_index
        return importlib.import_module("dgl").graph(tuple(edge_index), num_nodes=nodes)


def inputs(nodes=NODES, dtype=torch.float64):
    """Without duplicate edges, at whose ties the peers' gradients differ from ours on purpose."""
    edge_index = messy_edges(nodes).unique(dim=1)
    edge_index = edge_index[:, torch.randperm(edge_index.size(1))]
    weight = torch.rand(edge_index.size(1), dtype=dtype) + 0.1
    return torch.randn(nodes, WIDTH, dtype=dtype), edge_index, weight


def network(inputs=WIDTH, hidden=WIDTH):
    parts = [Linear(inputs, hidden), BatchNorm1d(hidden), ReLU(), Dropout(0.2)]
    return Sequential(*parts, Linear(hidden, WIDTH))


ANY_DEGREE = {"allow_zero_in_degree": True}
CASES = {
    "gcn": Case(lambda nn: nn.GCNConv(WIDTH, WIDTH), on_weighted_edges),
    "gcn narrowing": Case(lambda nn: nn.GCNConv(WIDTH, 3, bias=False)),
    "sage": Case(lambda nn: nn.SAGEConv(WIDTH, WIDTH)),
    "sage pair": Case(lambda nn: nn.SAGEConv(WIDTH, 3, "sum"), on_a_pair),
    "sage projected": Case(lambda nn: nn.SAGEConv(WIDTH, 12, project=True)),
    "sage rootless": Case(lambda nn: nn.SAGEConv(WIDTH, WIDTH, root_weight=False)),
    "graph": Case(lambda nn: nn.GraphConv(WIDTH, WIDTH), on_weighted_edges),
    "graph max": Case(lambda nn: nn.GraphConv(WIDTH, 3, "max")),
    "gin": Case(lambda nn: nn.GINConv(network())),
    "gin narrowing": Case(lambda nn: nn.GINConv(network(hidden=5)), on_a_pair),
    "gin mlp": Case(lambda nn: nn.GINConv(pyg.MLP([WIDTH] * 3, dropout=0.2), train_eps=True)),
    "sgc": Case(lambda nn: nn.SGConv(WIDTH, WIDTH)),
    "sgc narrowing": Case(lambda nn: nn.SGConv(WIDTH, 3, K=2), on_weighted_edges),
    "gat": Case(lambda nn: nn.GATConv(WIDTH, 4, 2, residual=True)),
    "gat pair": Case(lambda nn: nn.GATConv((WIDTH, WIDTH), 3, 3, concat=False), on_a_pair),
    "gat edges": Case(lambda nn: nn.GATConv(WIDTH, 4, 2, edge_dim=3), on_edges_with_features),
    "gatv2": Case(lambda nn: nn.GATv2Conv(WIDTH, 4, 2, share_weights=True, residual=True)),
    "gatv2 edges": Case(lambda nn: nn.GATv2Conv(WIDTH, 3, 2, edge_dim=3), on_edges_with_features),
    "transformer": Case(lambda nn: nn.TransformerConv(WIDTH, 4, 2, beta=True), on_a_pair),
    "transformer edges": Case(
        lambda nn: nn.TransformerConv(WIDTH, 3, 2, False, edge_dim=3), on_edges_with_features
    ),
    "gravnet": Case(lambda nn: nn.GravNetConv(WIDTH, WIDTH, 3, 5, k=4), on_points),
    "dynamic edge": Case(lambda nn: nn.DynamicEdgeConv(network(2 * WIDTH), 4, "mean"), on_points),
    "dgl gcn": Case(
        lambda nn: nn.GraphConv(WIDTH, WIDTH, activation=ReLU(), **ANY_DEGREE), on_a_dgl_graph
    ),
    "dgl gcn narrowing": Case(lambda nn: nn.GraphConv(WIDTH, 3, **ANY_DEGREE), on_a_dgl_graph),
    "dgl sage": Case(
        lambda nn: nn.SAGEConv(WIDTH, 3, "mean", 0.2, activation=ReLU()), on_a_weighted_dgl_graph
    ),
    "dgl sage gcn": Case(lambda nn: nn.SAGEConv(WIDTH, WIDTH, "gcn"), on_a_dgl_graph),
    "dgl sage pool": Case(lambda nn: nn.SAGEConv(WIDTH, WIDTH, "pool"), on_a_dgl_graph),
    "dgl gin": Case(lambda nn: nn.GINConv(network(), activation=ReLU()), on_a_dgl_graph),
    "dgl gat": Case(
        lambda nn: nn.GATConv(
            WIDTH, 3, 2, 0.2, 0.2, residual=True, activation=ReLU(), **ANY_DEGREE
        ),
        on_a_weighted_dgl_graph,
    ),
    "dgl gatv2": Case(
        lambda nn: nn.GATv2Conv(WIDTH, 4, 2, residual=True, **ANY_DEGREE), on_a_dgl_graph
    ),
    "dgl sgc": Case(lambda nn: nn.SGConv(WIDTH, 3, 2, **ANY_DEGREE), on_a_dgl_graph),
}

every_drop_in = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.needs_dgl] * case.is_dgl)
        for name, case in CASES.items()
    ],
)
