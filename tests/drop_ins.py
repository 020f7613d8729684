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
from torch_geometric.nn.models import schnet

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


def on_wide_edges(layer, x, graph, weight):
    return layer(x, graph, by_edge(weight))


def with_a_start(layer, x, graph, weight):
    return layer(x, x.cos(), graph, weight)


def on_distances(layer, x, graph, weight):
    return layer(x, graph, weight, by_edge(weight))


def on_relations(layer, x, graph, weight):
    return layer(x, graph, relation_of(weight))


def on_labels(layer, x, graph, weight):
    return layer(x.sigmoid(), graph)


def on_wide_dgl_edges(layer, x, graph, weight):
    return layer(graph, x, by_edge(weight))


def on_dgl_relations(layer, x, graph, weight):
    return layer(graph, x, relation_of(weight), weight[:, None])


def by_edge(weight):
    return (weight[:, None] * torch.arange(1, WIDTH + 1, device=weight.device)).sin()


def relation_of(weight):
    return (weight * 40).long() % 3


def on_positions(layer, x, graph, weight):
    return layer(x, x[:, :2].cos(), graph)


def on_doubled_features(layer, x, graph, weight):
    return layer(torch.cat([x, x.sin()], 1), graph)


def on_points(layer, x, graph, weight):
    return layer(x / 3)


def on_a_dgl_graph(layer, x, graph, weight):
    return layer(graph, x)


def on_a_weighted_dgl_graph(layer, x, graph, weight):
    return layer(graph, x, edge_weight=weight)


class Case(NamedTuple):
    make: Callable
    call: Callable = on_edges
    captures: bool = (
        True  # on the kernels. Otherwise its sizes depend on the values, or the peer's do.
    )

    @property
    def is_dgl(self):
        return self.call in (
            on_a_dgl_graph,
            on_a_weighted_dgl_graph,
            on_wide_dgl_edges,
            on_dgl_relations,
        )

    def libraries(self):
        return (import_dgl().nn, our_dgl_layers()) if self.is_dgl else (pyg, frontgi_torch.nn)

    def build(self, library, dtype=torch.float64):
        """The same layer for the same seed, with no weight or statistic left at its initial value."""
        torch.manual_seed(1)
        layer = self.make(library).to(
            torch.get_default_device(), dtype
        )  # PyG makes some weights on the CPU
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


def filters(library):
    conv = schnet.CFConv if library is pyg else library.CFConv
    return conv(WIDTH, 3, 5, Sequential(Linear(WIDTH, 5), ReLU(), Linear(5, 5)), 2.0)


def pna(library, **options):
    scalers = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
    statistics, histogram = ["mean", "min", "max", "std", "sum", "var"], torch.tensor([1, 4, 3, 2])
    return library.PNAConv(WIDTH, 4, statistics, scalers, histogram, **options)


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
    "sage statistics": Case(
        lambda nn: nn.SAGEConv(WIDTH, 3, ["mean", "max", "var"]), captures=False
    ),
    "lgc": Case(lambda nn: nn.LGConv(), on_weighted_edges),
    "appnp": Case(lambda nn: nn.APPNP(3, 0.1)),
    "appnp dropout": Case(lambda nn: nn.APPNP(2, 0.1, 0.3, cached=False), on_weighted_edges),
    "gcn2": Case(lambda nn: nn.GCN2Conv(WIDTH, 0.1, 0.5, 2), with_a_start),
    "gcn2 unshared": Case(lambda nn: nn.GCN2Conv(WIDTH, 0.1, shared_weights=False), with_a_start),
    "ssg": Case(lambda nn: nn.SSGConv(WIDTH, WIDTH, 0.1, 3), on_weighted_edges),
    "ssg narrowing": Case(lambda nn: nn.SSGConv(WIDTH, 3, 0.1, 2)),
    "arma": Case(lambda nn: nn.ARMAConv(WIDTH, 3, 2, 2, act=ReLU(), dropout=0.2)),
    "gated": Case(lambda nn: nn.GatedGraphConv(WIDTH + 1, 2), on_weighted_edges),
    "labels": Case(lambda nn: nn.LabelPropagation(3, 0.8), on_labels),
    "tag": Case(lambda nn: nn.TAGConv(WIDTH, WIDTH, 2), on_weighted_edges),
    "tag narrowing": Case(lambda nn: nn.TAGConv(WIDTH, 3)),
    "cheb": Case(lambda nn: nn.ChebConv(WIDTH, 3, 4), on_weighted_edges, captures=False),
    "mixhop": Case(lambda nn: nn.MixHopConv(WIDTH, WIDTH, [2, 0, 3])),
    "mixhop narrowing": Case(lambda nn: nn.MixHopConv(WIDTH, 2), on_weighted_edges),
    "gine": Case(lambda nn: nn.GINEConv(network(), train_eps=True), on_wide_edges),
    "gine projected": Case(lambda nn: nn.GINEConv(network(), edge_dim=3), on_edges_with_features),
    "filters": Case(filters, on_distances),
    "pna": Case(lambda nn: pna(nn, towers=2, divide_input=True)),
    "pna edges": Case(lambda nn: pna(nn, edge_dim=3, towers=2), on_edges_with_features),
    "pna deep": Case(
        lambda nn: pna(nn, edge_dim=3, pre_layers=2, act="tanh"), on_edges_with_features
    ),
    "rgcn": Case(lambda nn: nn.RGCNConv(WIDTH, 3, 4, num_bases=2), on_relations, False),
    "rgcn blocks": Case(lambda nn: nn.RGCNConv(WIDTH, 4, 3, num_blocks=2), on_relations, False),
    "gravnet": Case(lambda nn: nn.GravNetConv(WIDTH, WIDTH, 3, 5, k=4), on_points),
    "edge": Case(lambda nn: nn.EdgeConv(network(4 * WIDTH), "mean"), on_doubled_features),
    "edge collapsed": Case(lambda nn: nn.EdgeConv(network(2 * WIDTH)[:3])),
    "point net": Case(
        lambda nn: nn.PointNetConv(network(WIDTH + 2), Linear(WIDTH, 3), False, aggr="mean"),
        on_positions,
    ),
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
    "dgl appnp": Case(lambda nn: nn.APPNPConv(3, 0.1, 0.2), on_a_weighted_dgl_graph),
    "dgl tag": Case(lambda nn: nn.TAGConv(WIDTH, 3, activation=ReLU()), on_a_dgl_graph),
    "dgl gine": Case(lambda nn: nn.GINEConv(network(), learn_eps=True), on_wide_dgl_edges),
    "dgl rgcn": Case(
        lambda nn: nn.RelGraphConv(
            WIDTH, 4, 3, "bdd", 2, activation=ReLU(), dropout=0.2, layer_norm=True
        ),
        on_dgl_relations,
        False,
    ),
    "dgl sgc": Case(lambda nn: nn.SGConv(WIDTH, 3, 2, **ANY_DEGREE), on_a_dgl_graph),
}


def _each(cases):
    marked = [
        pytest.param(case, id=name, marks=[pytest.mark.needs_dgl] * case.is_dgl)
        for name, case in cases.items()
    ]
    return pytest.mark.parametrize("case", marked)


every_drop_in = _each(CASES)
every_captured_drop_in = _each({name: case for name, case in CASES.items() if case.captures})
