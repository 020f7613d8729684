"""Random layers against PyG and DGL, and random searches against brute force.

A case follows from its kind and seed. For a long run: ``PYTHONPATH=. python tests/fuzz.py FIRST_SEED COUNT``.
"""

import functools
import importlib.util
import os
import random
import sys
import warnings
from unittest import mock

import torch
import torch_geometric.nn as pyg
from brute_force import POINTS, brute_edges, brute_knn
from support import FLOATS
from torch import nn
from torch.overrides import TorchFunctionMode

import frontgi_torch
import frontgi_torch.nn
from benchmarks.measure import switched
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph
from frontgi_torch.ops.library import native

CPUS = sorted(os.sched_getaffinity(0))


def coin(chance=0.5):
    return random.random() < chance


def size(most):
    """Small sizes are the likeliest, and every size up to ``most`` occurs."""
    return int((most + 1) ** random.random())


def dressed(tensor):
    """The same values with other strides, or at an odd address."""
    kind = random.randrange(6)
    if kind == 0 and tensor.dim() == 2:
        return tensor.T.contiguous().T
    if kind == 1:
        return tensor.repeat_interleave(2, -1)[..., ::2]
    if kind == 2:
        return torch.nn.functional.pad(tensor, (1, 2))[..., 1:-2]
    return tensor


def random_edges(sources, targets):
    count = random.choice([0, size(8 * targets), size(8 * targets), size(40 * targets)])
    count = random.randrange(4000, 9000) if coin(0.02) else min(count, 3000)
    target = (
        (torch.rand(count) ** random.choice([1, 4, 200]) * targets).long().clamp(max=targets - 1)
    )
    edge_index = torch.stack([torch.randint(sources, (count,)), target])
    return edge_index[:, edge_index[random.randrange(2)].argsort()] if coin(0.3) else edge_index


def mlp(inputs, outputs):
    hidden = size(40)
    middle = [nn.BatchNorm1d(hidden)] * coin() + [random.choice([nn.ReLU, nn.Tanh])()]
    rest = [*middle, nn.Linear(hidden, outputs)]
    return (
        nn.Sequential(nn.Linear(inputs, hidden), *rest) if coin(0.7) else nn.Linear(inputs, outputs)
    )


def twins(make, *libraries):
    """The peer's layer and ours, from the same random choices."""
    state, layers = random.getstate(), []
    for library in libraries:
        random.setstate(state)
        layers.append(make(library).eval())
    layers[1].load_state_dict(layers[0].state_dict())
    return layers


class Kinks(TorchFunctionMode):
    """Watches the peer's pass in float64, for what decides how closely another precision can follow.

    ``largest`` is the largest feature on the way, and ``closest`` the least distance of any ReLU's
    input from 0, as a share of the largest such input.
    """

    largest, closest = 0, 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "relu" and args[0].any():
            sizes = args[0].detach().abs()
            self.closest = min(self.closest, float(sizes[sizes > 0].min() / sizes.max()))
        if name == "tanh" and args[0].numel():
            self.largest = max(self.largest, float(args[0].detach().abs().max()))
        return function(*args, **kwargs or {})


def roundings_allowed(dtype, edge_index):
    """In units of the dtype's epsilon times the largest value, since sums cancel.

    A 16-bit type accumulates in float32, and so rounds only where a step stores its result: half a
    unit each time, for at most eight steps. The wider types also round within their sums. Those over
    a node's edges may repeat one term, whose errors then add up instead of cancelling.
    """
    if dtype.itemsize == 2:
        return 8 * 0.5
    return 64 + max(int(ends.bincount(minlength=1).max()) for ends in edge_index) / 4


def compare(theirs, ours, their_call, our_call, inputs, edge_index, picks_winners):
    """Ours runs in a random dtype, and the peer in float64 on the same rounded numbers."""
    dtype = random.choice([*FLOATS, torch.float32, torch.float64])
    inputs = [tensor.to(dtype) for tensor in inputs]
    # A near tie between rounded messages may fall either way, and the gradient follows it.
    training = coin(0.8) and dtype in ([torch.float64] if picks_winners else FLOATS[:2])

    def results(layer, call, tensors):
        leaves = [tensor.requires_grad_(training) for tensor in tensors]
        with torch.set_grad_enabled(training):
            out = call(layer, *leaves)
        if not training:
            return [out]
        outer = torch.arange(out.numel()).sin().view(out.shape).to(out)
        leaves += layer.parameters()
        return [out, *torch.autograd.grad(out, leaves, outer, materialize_grads=True)]

    # On more threads, which of a node's duplicate loops PyG keeps is a race.
    with switched(threads=1), Kinks() as kinks:
        theirs = theirs.to(dtype).double()
        expected = results(theirs, their_call, [t.double().clone() for t in inputs])
    if dtype == torch.float16 and expected[0].numel() and not 1e-2 < expected[0].abs().max() < 300:
        return  # a step on the way may leave float16's range
    actual = results(ours.to(dtype), our_call, [dressed(tensor.clone()) for tensor in inputs])
    assert actual[0].dtype == dtype
    unit = roundings_allowed(dtype, edge_index) * torch.finfo(dtype).eps
    compared = (
        1 if kinks.closest < 8 * torch.finfo(dtype).eps else None
    )  # likewise at a ReLU's kink
    # A gradient that nearly cancels is rounded as its terms are, which show in the other gradients.
    scales = [float(wanted.abs().max()) if wanted.numel() else 0 for wanted in expected]
    for index, (mine, wanted) in enumerate([*zip(actual, expected, strict=True)][:compared]):
        assert mine.shape == wanted.shape
        if wanted.numel():
            scale = max(1, kinks.largest, *(scales[1:] if index else scales[:1]))
            error = (mine - wanted).abs().max().item()
            assert error <= unit * scale, (
                f"result {index} is off by {error / unit / scale:.2f} tolerances"
            )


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


def search_case():
    count, dimensions, k = size(700), size(40), size(70)
    make, dtype = random.choice(list(POINTS.values())), random.choice([*FLOATS, torch.float32])
    points = make(count + 50, dimensions).to(dtype).nan_to_num(0, 1e4, -1e4)
    if coin(0.15):
        points = points.double().clamp(-1e6, 1e6).long()
    x, queries = points[:count], points[count : count + size(50)] if coin(0.3) else None
    options = {"cosine": coin(0.2)}
    if coin(0.4):
        groups = size(6)
        batch = torch.randint(groups, (count,))
        options["batch"] = batch.sort().values if coin() else batch
        if queries is not None:
            options["query_batch"] = torch.randint(groups, (len(queries),))

    if queries is None and not options["cosine"] and coin(0.25):
        radius, loop = float(x.double().std(correction=0)) * random.random() + 1e-3, coin()
        radius = 2.0 ** round(torch.tensor(radius).log2().item())  # so that its square is exact
        keep, k = random.choice(["lowest", "nearest"]), random.choice([k, size(700)])
        actual = frontgi_torch.radius_graph(
            dressed(x), radius, options.get("batch"), loop, k, keep=keep
        )
        expected = brute_edges(x, k, radius=radius, loop=loop, keep=keep, **options)
        assert torch.equal(actual.flip(0), expected)
        return
    if coin(0.2):
        options["can_be_found"] = torch.rand(count) < random.random()
        options["can_query"] = torch.rand(count if queries is None else len(queries)) < 0.8
    method = random.choice(["auto", "pca", "axes", "brute"])
    actual = frontgi_torch.select_knn(dressed(x), k, queries=queries, method=method, **options)
    for mine, wanted in zip(actual, brute_knn(x, k, queries, **options), strict=True):
        assert torch.equal(mine, wanted)


CASES = {
    "pyg": pyg_case,
    "dgl": dgl_case,
    "attention": attention_case,
    "more": more_layers_case,
    "search": search_case,
}


def run_case(seed, kind):
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    switches = {
        "FRONTGI_ISA": random.choice(native._instruction_sets()[1:]),
        "FRONTGI_STRATEGY": random.choice(["", "nodes", "features"]),
        "FRONTGI_SLICE": random.choice(["", "", str(size(70))]),
        "FRONTGI_DOMAINS": random.choice(["", f"{CPUS[0]};{CPUS[-1]}"]),
    }
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(random.choice([1, 1, 1, 2, 2, 3]))
        with mock.patch.dict(os.environ, switches):
            CASES[kind]()
    except Exception as error:
        raise AssertionError(f"seed {seed}, {kind}, {switches}: {error!r}") from error
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count, failures = *map(int, sys.argv[1:]), 0
    kinds = [
        "pyg",
        "search",
        "pyg",
        "attention",
        "more",
        *["dgl"] * bool(importlib.util.find_spec("dgl")),
    ]
    for seed in range(first, first + count):
        try:
            run_case(seed, kinds[seed % len(kinds)])
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
    print(f"{count} cases of {', '.join(sorted({*kinds}))}; {failures} failed")
    sys.exit(failures > 0)
