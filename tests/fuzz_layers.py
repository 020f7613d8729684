"""Random layers against PyG and DGL."""

import functools
import importlib.util
import random

import torch
import torch_geometric.nn as pyg
from fuzz_tools import coin, compare, dressed, mlp, random_edges, size, twins
from torch import nn

import frontgi_torch
import frontgi_torch.nn
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph


def pyg_case():
    kind, inputs, outputs = (
        random.choice(["gcn", "sgc", "sage", "gin", "graph"]),
        size(150),
        size(90),
    )
    sources = size(300)
    targets = size(300) if kind in ("sage", "gin", "graph") and coin(0.3) else sources
    pair, aggr = targets != sources, random.choice(["sum", "mean", "max", "min"])
    edge_index, form = random_edges(sources, targets), random.choice(["list", "Graph", "adj_t"])
    if form == "adj_t":
        edge_index, aggr = edge_index.unique(dim=1), random.choice(["sum", "mean"])
    flow = "target_to_source" if not pair and form != "adj_t" and coin(0.2) else "source_to_target"
    weighted = kind in ("gcn", "sgc", "graph") and form != "adj_t" and coin()

    def make(library):
        if kind == "gcn":
            normalize = coin(0.8)
            loops = normalize and coin(0.8)
            return library.GCNConv(
                inputs, outputs, coin(), coin(0.1), loops, normalize, coin(), aggr=aggr, flow=flow
            )
        if kind == "sgc":
            return library.SGConv(
                inputs, outputs, random.randint(1, 3), False, coin(0.8), coin(), flow=flow
            )
        if kind == "sage":
            return library.SAGEConv(
                inputs,
                outputs,
                aggr,
                False,
                coin(0.8),
                coin(0.2) and aggr != "min",
                coin(),
                flow=flow,
            )
        if kind == "graph":
            return library.GraphConv(inputs, outputs, aggr, coin(), flow=flow)
        return library.GINConv(mlp(inputs, outputs), random.random(), coin(), aggr=aggr, flow=flow)

    def call_on(graph_for):
        def call(layer, x, *rest):
            return (
                layer((x, rest[0]), graph_for(x), *rest[1:])
                if pair
                else layer(x, graph_for(x), *rest)
            )

        return call

    def matrix(x):
        ones = x.new_ones(edge_index.size(1))
        return torch.sparse_coo_tensor(edge_index.flip(0), ones, (targets, sources)).to_sparse_csr()

    graph = dressed(edge_index.to(random.choice([torch.int32, torch.int64])))
    if form == "Graph":
        graph = Graph.from_edge_index(graph, (sources, targets), transpose=coin())
    tensors = [torch.randn(sources, inputs, dtype=torch.float64)]
    tensors += [torch.randn(targets, inputs, dtype=torch.float64)] * pair
    tensors += [torch.rand(edge_index.size(1), dtype=torch.float64) + 0.1] * weighted
    their_call = call_on(matrix if form == "adj_t" else lambda x: edge_index)
    our_call = call_on(matrix if form == "adj_t" else lambda x: graph)
    compare(
        *twins(make, pyg, frontgi_torch.nn),
        their_call,
        our_call,
        tensors,
        edge_index,
        aggr in ("max", "min"),
    )


def dgl_case():
    dgl = import_dgl()
    kind, inputs, outputs = random.choice(["gcn", "sgc", "sage", "gin"]), size(150), size(90)
    sources = size(300)
    targets = size(sources) if kind != "sgc" and coin(0.3) else sources
    # One edge at least: without any, DGL has rules of its own for shapes and gradients.
    edge_index = torch.cat([random_edges(sources, targets), torch.zeros(2, 1, dtype=torch.long)], 1)
    ids = tuple(edge_index.to(random.choice([torch.int32, torch.int64])))
    graph = (
        dgl.graph(ids, num_nodes=sources)
        if targets == sources
        else dgl.create_block(ids, sources, targets)
    )

    aggregator = random.choice(
        ["mean", "gcn", "pool"] if kind == "sage" else ["sum", "mean", "max"]
    )

    def make(library):
        activation = random.choice([None, torch.relu, torch.tanh])
        if kind == "gcn":
            norm = random.choice(["both", "left", "right", "none"])
            return library.GraphConv(inputs, outputs, norm, True, coin(), activation, True)
        if kind == "sgc":
            return library.SGConv(inputs, outputs, random.randint(1, 3), False, coin(), None, True)
        if kind == "sage":
            return library.SAGEConv(inputs, outputs, aggregator, 0, coin(), None, activation)
        return library.GINConv(
            mlp(inputs, outputs), aggregator, random.random(), coin(), activation
        )

    tensors = [torch.randn(sources, inputs, dtype=torch.float64)]
    tensors += [torch.rand(edge_index.size(1), dtype=torch.float64) + 0.1] * (
        kind != "sgc" and coin()
    )

    def call(layer, x, weight=None):
        return layer(graph, x, edge_weight=weight)

    compare(
        *twins(make, dgl.nn, our_dgl_layers()),
        call,
        call,
        tensors,
        edge_index,
        aggregator in ("pool", "max"),
    )


def attention_case():
    inputs, heads, channels, sources = size(60), size(9), size(40), size(200)
    targets = size(sources) if coin(0.3) else sources
    edge_index = torch.cat([random_edges(sources, targets), torch.zeros(2, 1, dtype=torch.long)], 1)
    name = random.choice(["GATConv", "GATv2Conv", "TransformerConv"])
    tensors = [torch.randn(count, inputs, dtype=torch.float64) for count in (sources, targets)]
    ids = edge_index.to(random.choice([torch.int32, torch.int64]))

    if name != "TransformerConv" and coin(0.3) and importlib.util.find_spec("dgl"):
        dgl = import_dgl()
        block, libraries = (
            dgl.create_block(tuple(ids), sources, targets),
            (dgl.nn, our_dgl_layers()),
        )
        pair = coin()

        def make(library):
            slope, residual = random.random(), coin()
            return getattr(library, name)(
                inputs, channels, heads, 0, 0, slope, residual, None, True, coin()
            )

        def their_call(layer, x, root):
            return layer(block, (x, root) if pair else x)

        our_call = their_call
    else:
        libraries, depth = (pyg, frontgi_torch.nn), size(5) if coin(0.4) else None
        tensors += [torch.randn(ids.size(1), depth or 1, dtype=torch.float64)] * bool(depth)
        graph = (
            Graph.from_edge_index(ids, (sources, targets), transpose=coin())
            if coin()
            else dressed(ids)
        )

        def make(library):
            options = {"concat": coin(), "bias": coin(), "edge_dim": depth}
            if name == "TransformerConv":
                options |= {"beta": coin(), "root_weight": coin()}
            else:
                fill = random.choice(["mean", "add", 0.5])
                options |= {"add_self_loops": coin(), "fill_value": fill, "residual": coin()}
            return getattr(library, name)(inputs, channels, heads, **options)

        def their_call(layer, x, root, attr=None, graph=edge_index):
            return layer(x if sources == targets else (x, root), graph, attr)

        our_call = functools.partial(their_call, graph=graph)

    # A score at a leaky ReLU's kink may fall either way, as a near tie of a max may.
    has_kinks = name != "TransformerConv"
    compare(*twins(make, *libraries), their_call, our_call, tensors, edge_index, has_kinks)


def more_layers_case():
    inputs, outputs, nodes, hops = size(40), size(30), size(200), random.randint(1, 3)
    kind = random.choice(
        [
            "lgc",
            "appnp",
            "gcn2",
            "ssg",
            "arma",
            "gated",
            "tag",
            "cheb",
            "mixhop",
            "gine",
            "pna",
            "rgcn",
        ]
    )
    aggr = (
        random.choice(["sum", "mean", "max"]) if kind in ("lgc", "gine", "rgcn", "tag") else "sum"
    )
    edge_index = torch.cat([random_edges(nodes, nodes), torch.tensor([[0, 1], [1, 0]]) % nodes], 1)
    edge_index = edge_index.unique(dim=1) if aggr == "max" or kind == "pna" else edge_index
    edges, depth = edge_index.size(1), size(20) if coin() else None
    flow = random.choice(["source_to_target"] * 4 + ["target_to_source"])
    shared, relations = {"aggr": aggr, "flow": flow}, size(9)

    def make(library):
        if kind == "pna":
            towers, statistics = (
                random.randint(1, 2),
                random.sample(["mean", "sum", "var"], random.randint(1, 3)),
            )
            return library.PNAConv(
                inputs,
                2 * outputs,
                statistics,
                ["identity", "attenuation"],
                torch.ones(5),
                depth,
                towers,
                hops,
                act="tanh",
            )
        return {
            "lgc": lambda: library.LGConv(coin(), **shared),
            "appnp": lambda: library.APPNP(hops, random.random(), 0.0, coin(0.2), coin(), **shared),
            "gcn2": lambda: library.GCN2Conv(
                inputs, 0.2, 0.5, hops, coin(), coin(0.2), coin(), **shared
            ),
            "ssg": lambda: library.SSGConv(
                inputs, outputs, 0.3, hops, False, coin(), coin(), **shared
            ),
            "arma": lambda: library.ARMAConv(
                inputs, outputs, size(3), hops, coin(), nn.Tanh(), **shared
            ),
            "gated": lambda: library.GatedGraphConv(inputs + outputs, 1, "mean", flow=flow),
            "tag": lambda: library.TAGConv(inputs, outputs, hops, coin(), **shared),
            "cheb": lambda: library.ChebConv(
                inputs, outputs, hops, random.choice(["sym", "rw"]), **shared
            ),
            "mixhop": lambda: library.MixHopConv(
                inputs, outputs, random.sample(range(4), hops), coin(), **shared
            ),
            "gine": lambda: library.GINEConv(
                nn.Linear(inputs, outputs), 0.3, coin(), depth, **shared
            ),
            "rgcn": lambda: library.RGCNConv(
                inputs, outputs, relations, depth, None, root_weight=coin(), **shared
            ),
        }[kind]()

    tensors = [torch.randn(nodes, inputs, dtype=torch.float64)]
    if kind == "gine" or (kind == "pna" and depth):
        tensors.append(torch.randn(edges, depth or inputs, dtype=torch.float64))
    elif kind not in ("pna", "rgcn", "cheb") and coin():
        tensors.append(torch.rand(edges, dtype=torch.float64) + 0.1)
    types = [torch.randint(relations, (edges,))] * (kind == "rgcn")

    def call(graph, layer, x, *rest):
        out = layer(*[x, x.flip(0)][: 1 + (kind == "gcn2")], graph, *rest, *types)
        return out.to(x.dtype)  # PyG's RGCNConv gives float32 for 16-bit features

    graph = (
        Graph.from_edge_index(edge_index, nodes, transpose=coin())
        if coin()
        else dressed(edge_index)
    )
    calls = functools.partial(call, edge_index), functools.partial(call, graph)
    compare(*twins(make, pyg, frontgi_torch.nn), *calls, tensors, edge_index, aggr == "max")
