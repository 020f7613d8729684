"""The layers with hops, edge features, several aggregators or relations, in the forms that they take."""

import copy
import re

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import CASES, NODES, WIDTH, inputs, relation_of
from support import ROOT, operators_run, run_python
from test_attention import LargestTensor
from test_attention_layers import assert_same, reloaded, rows, twins
from test_touched_models import Sharing
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch.nn
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph, convert, infer
from frontgi_torch.drop_ins.layer import DROP_INS
from frontgi_torch.ops.core import cuda

HOPS = ("lgc", "appnp", "gcn2", "ssg", "arma", "gated", "labels", "tag", "cheb", "mixhop")
OTHERS = ("gine", "filters", "pna", "rgcn", "sage statistics")
NAMES = [name for name in CASES if name.startswith(HOPS + OTHERS)]
DGL_NAMES = [
    pytest.param(f"dgl {name}", marks=pytest.mark.needs_dgl) for name in ("appnp", "tag", "gine")
]


def both(name):
    case = CASES[name]
    return case, *(case.build(library).eval() for library in case.libraries())


@pytest.mark.parametrize("name", NAMES + DGL_NAMES)
def test_a_prepared_graph_and_a_graph_without_edges(name):
    (case, stock, ours), (x, edge_index, weight) = both(name), inputs()
    expected = case.call(stock, x, case.graph(edge_index), weight)
    torch.testing.assert_close(
        case.call(ours, x, Graph.from_edge_index(edge_index, NODES), weight), expected
    )
    if not case.is_dgl:
        bare = (x, edge_index[:, :0], weight[:0])
        torch.testing.assert_close(case.call(ours, *bare), case.call(stock, *bare))


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name.startswith(HOPS) and name not in ("cheb", "arma")]
)
def test_a_sparse_matrix(name):
    (case, stock, ours), (x, edge_index, weight) = both(name), inputs()
    adj_t = to_torch_csr_tensor(edge_index.flip(0), weight, (NODES, NODES))
    torch.testing.assert_close(case.call(ours, x, adj_t, None), case.call(stock, x, adj_t, None))


def arguments_of(case, x, graph, weight):
    found = []
    case.call(lambda *args, **kwargs: found.extend([*args, *kwargs.values()]), x, graph, weight)
    return found


# PyG's own "labels", "pna" and "rgcn" cannot be scripted either.
# PyG scripts a list of aggregators only in the first instance of a class.
UNSCRIPTED = ("labels", "pna", "rgcn", "sage statistics")


@pytest.mark.parametrize("name", [name for name in NAMES if name not in UNSCRIPTED] + DGL_NAMES)
def test_scripted_saved_and_loaded(name):
    (case, stock, ours), (x, edge_index, weight) = both(name), inputs()
    loaded = torch.jit.script(ours)
    if name not in ("cheb", "rgcn blocks"):  # nor do its own of these load again
        loaded = reloaded(loaded)
    expected = case.call(stock, x.requires_grad_(), case.graph(edge_index), weight)
    actual = loaded(*arguments_of(case, x, edge_index, weight))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), x) for y in (actual, expected))
    )


def test_a_list_of_aggregators_is_scripted_in_the_first_instance_of_a_class():
    code = """
import sys
sys.path.insert(0, "tests")
import test_more_layers
test_more_layers.test_scripted_saved_and_loaded("sage statistics")
print("agrees")
"""
    assert run_python(code) == "agrees\n"


@pytest.mark.parametrize("name", ["gine", "filters", "gat edges"])
def test_the_features_of_a_single_edge_stay_on_the_kernels(name):
    (case, stock, ours), (x, edge_index, weight) = both(name), inputs()
    with operators_run() as ran:
        actual = case.call(ours, x, edge_index[:, :1].int(), weight[:1])
    assert any(op.startswith("frontgi::") for op in ran)
    torch.testing.assert_close(actual, case.call(stock, x, edge_index[:, :1], weight[:1]))


@pytest.mark.parametrize("name", NAMES + DGL_NAMES)
def test_compiled_and_traced(name):
    (case, stock, ours), (x, edge_index, weight) = both(name), inputs()
    torch.compiler.reset()
    model = Sharing(case, ours)
    programs = [
        torch.compile(model, fullgraph=case.captures, backend="aot_eager"),
        torch.jit.trace(model, inputs(17)),
    ]
    expected = Sharing(case, stock)(x, case.graph(edge_index), weight)
    for program in programs:
        torch.testing.assert_close(program(x, edge_index, weight), expected)


@pytest.mark.parametrize(
    "name", ["lgc", "appnp", "ssg", "ssg narrowing", "tag", "tag narrowing", "mixhop", "gated"]
)
def test_infer(name):
    (_, stock, ours), (x, edge_index, _) = both(name), inputs()
    torch.testing.assert_close(infer(ours, x, edge_index), stock(x, edge_index))


@pytest.mark.parametrize("name", ["appnp", "ssg", "tag", "mixhop", "gated", "arma"])
def test_all_hops_share_one_conversion_and_one_normalisation(name):
    (case, _, ours), (x, edge_index, weight) = both(name), inputs()
    with torch.profiler.profile() as profile:
        case.call(ours, x.requires_grad_(), edge_index, weight).sum().backward()
    counts = {event.key: event.count for event in profile.key_averages()}
    assert counts["frontgi::_convert_graph"] == 1 and "frontgi::transpose_csr" not in counts
    assert counts.get("frontgi::gcn_norm", 1) <= 2  # the second is its autograd kernel's


@pytest.mark.parametrize(
    "make",
    [lambda nn: nn.APPNP(2, 0.1, cached=True), lambda nn: nn.SSGConv(WIDTH, 3, 0.1, 2, True)],
)
def test_a_cache_outlives_the_graph_as_pygs_does(make):
    (x, edge_index, _), results = inputs(), []
    for library in (pyg, frontgi_torch.nn):
        torch.manual_seed(0)
        layer = make(library).double()
        results.append([layer(x, edge_index), layer(x + 1, edge_index.flip(0)[:, :9])])
        layer.reset_parameters()
        results[-1].append(layer(x, edge_index[:, :9]))
    torch.testing.assert_close(*results)


def test_labels_spread_from_a_mask_with_a_step_of_the_users():
    (_, edge_index, weight), y = inputs(dtype=torch.float32), torch.randint(4, (NODES,))
    for options in ({"mask": y > 1}, {"edge_weight": weight, "post_step": torch.tanh}):
        found = [
            nn.LabelPropagation(3, 0.7)(y, edge_index, **options) for nn in (pyg, frontgi_torch.nn)
        ]
        torch.testing.assert_close(*found)


@pytest.mark.parametrize("shared_weights", [True, False])
def test_one_row_of_initial_features_is_broadcast(shared_weights):
    (x, edge_index, _), start = inputs(), rows(1, WIDTH)
    layers = twins("GCN2Conv", WIDTH, 0.1, 0.5, 2, shared_weights)
    assert_same(layers, lambda layer: layer(x, start, edge_index), start)


@pytest.mark.parametrize(("channels", "filters"), [(4, 1), (1, 4)])
def test_one_column_of_filters_or_of_features_is_broadcast(channels, filters):
    x, edge_index, weight = inputs()
    stock = pyg.models.schnet.CFConv(WIDTH, 3, channels, torch.nn.Linear(2, filters), 5.0)
    stock.lin2, edge_attr = torch.nn.Linear(4, 3), rows(len(weight), 2)
    layers = stock.double(), convert(copy.deepcopy(stock))
    assert_same(layers, lambda layer: layer(x, edge_index, weight, edge_attr), edge_attr)


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
@pytest.mark.parametrize("bases", [None, 2])
def test_relations_without_features_and_between_two_sets_of_nodes(aggr, bases):
    x, edge_index, weight = inputs()
    types, layers = relation_of(weight), twins("RGCNConv", NODES, 3, 5, bases, aggr=aggr)
    assert_same(layers, lambda layer: layer(None, edge_index, types))
    assert_same(layers, lambda layer: layer(torch.arange(NODES).roll(3), edge_index, types))
    layers, root = twins("RGCNConv", (WIDTH, 2), 3, 5, bases, aggr=aggr), rows(NODES + 2, 2)
    assert_same(layers, lambda layer: layer((x.requires_grad_(), root), edge_index, types), root)


@pytest.mark.needs_dgl
@pytest.mark.parametrize("regularizer", [None, "basis", "bdd"])
def test_dgls_relations_on_a_block(regularizer):
    (x, edge_index, weight), dgl = inputs(), import_dgl()
    kept = edge_index[1] < 9
    block, types = dgl.create_block(tuple(edge_index[:, kept]), NODES, 9), relation_of(weight[kept])
    layers = twins(
        "RelGraphConv", WIDTH, 4, 3, regularizer, 2, libraries=(dgl.nn, our_dgl_layers())
    )
    torch.testing.assert_close(*(layer(block, x, types) for layer in layers))


def largest_tensor(layer, *arguments):
    with LargestTensor() as largest:
        layer(*arguments).sum().backward()
    return largest.elements


def test_no_tensor_is_larger_than_the_job_needs():
    x, edge_index, nn = (
        torch.randn(50, 32, requires_grad=True),
        torch.randint(50, (2, 5000)),
        frontgi_torch.nn,
    )
    attr, histogram = torch.randn(5000, 2, requires_grad=True), torch.ones(9)
    assert (
        largest_tensor(nn.GINEConv(torch.nn.Linear(32, 32), edge_dim=2), x, edge_index, attr)
        == 10_000
    )
    assert largest_tensor(nn.SAGEConv(32, 8, ["mean", "std"]), x, edge_index) <= 10_000
    assert (
        largest_tensor(nn.PNAConv(32, 8, ["max", "std"], ["identity"], histogram), x, edge_index)
        <= 10_000
    )
    x, edge_index, types = (
        torch.randn(9000, 4),
        torch.randint(9000, (2, 500)),
        torch.randint(300, (500,)),
    )
    spare_row = 4 * cuda.is_on_gpu(x)  # which takes the padding of the tiles
    assert largest_tensor(nn.RGCNConv(4, 4, 300), x, edge_index, types) == x.numel() + spare_row


def test_aggregate_takes_a_vector_for_each_edge():
    x, edge_index, _ = inputs()
    weights = rows(edge_index.size(1), WIDTH)
    for reduce in ("sum", "mean", "max", "min"):
        expected = pyg.aggr.__dict__[f"{reduce.title()}Aggregation"]()(
            x[edge_index[0]] * weights, edge_index[1], dim_size=NODES
        )
        actual = frontgi_torch.aggregate(x, edge_index, reduce, weights)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), weights) for y in (actual, expected))
        )


def test_schnets_forces_train():
    def outcome(model):
        torch.manual_seed(0)
        positions, ends = (
            torch.rand(12, 3).double().requires_grad_(),
            torch.combinations(torch.arange(12)).T,
        )
        edge_index = torch.cat([ends, ends.flip(0)], 1)
        distance = (positions[edge_index[0]] - positions[edge_index[1]]).norm(dim=1)
        energy = model(
            torch.randn(12, 6).double(),
            edge_index,
            distance,
            torch.stack([distance, distance.sin()], 1),
        )
        (forces,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        return forces, torch.autograd.grad(
            forces.square().sum(), [*model.parameters()], materialize_grads=True
        )

    stock = pyg.models.schnet.InteractionBlock(6, 2, 5, 2.0).double()
    expected = outcome(stock)
    with operators_run() as names:
        torch.testing.assert_close(outcome(convert(stock)), expected)
    assert "frontgi::reduce_messages" in names


@pytest.mark.needs_dgl
def test_the_coverage_table_lists_every_drop_in_and_nothing_else():
    """That each runs on the kernels, and hands over when touched, is in test_touched_models.py."""
    our_dgl_layers()
    _, of_pyg, of_dgl = re.split(
        r"^## (?:PyG|DGL)'s layers$", (ROOT / "docs/coverage.md").read_text(), flags=re.M
    )
    for text, package in (
        (of_pyg, "frontgi_torch.nn"),
        (of_dgl.partition("\n## ")[0], "frontgi_torch.dgl"),
    ):
        listed = {
            name
            for cell in re.findall(r"^\| (`.*?) \|", text, re.M)
            if "`MLP`" not in cell  # the stock models, which are only converted
            for name in re.findall(r"`(\w+)`", cell)
        }
        ours = {cls.__name__ for cls in DROP_INS.values() if cls.__module__.startswith(package)}
        assert listed - {"GravNetConv"} == ours - {"GravNetConv"}
