"""PyG's stock models and dense modules, the readouts, and the one import line."""

import copy
import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from test_pyg_layers import features, results
from touches import TOUCHES

import frontgi_torch.nn as ours
from benchmarks.peers import import_dgl
from frontgi_torch import Graph, conversion_report, convert

pytestmark = pytest.mark.usefixtures("no_size_is_too_small")

NODES, WIDTH = 70, 8
NODE_NORM = {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}}
MODELS = {
    "GCN": lambda nn: nn.GCN(WIDTH, 9, 3, 4, dropout=0.3, norm="batch_norm"),
    "GCN act first": lambda nn: nn.GCN(
        WIDTH, 9, 2, act="leaky_relu", act_first=True, norm="batch_norm", jk="cat"
    ),
    "GCN node norm": lambda nn: nn.GCN(WIDTH, 9, 2, act=torch.tanh, **NODE_NORM),
    "SAGE": lambda nn: nn.GraphSAGE(WIDTH, 9, 3, dropout=0.3, act="elu", jk="max"),
    "SAGE torch norm": lambda nn: nn.GraphSAGE(
        WIDTH, 9, 2, dropout=0.3, act="gelu", norm=torch.nn.LayerNorm(9)
    ),
    "GIN": lambda nn: nn.GIN(
        WIDTH, 9, 2, 4, dropout=0.3, norm="batch_norm", norm_kwargs={"momentum": None}
    ),
    "GAT": lambda nn: nn.GAT(WIDTH, 9, 2, 4, heads=3, dropout=0.3, act="elu", norm="batch_norm"),
    "MLP": lambda nn: nn.MLP([WIDTH, 9, 9, 4], dropout=0.3, act="silu"),
    "MLP to the end": lambda nn: nn.MLP([WIDTH, 9, 4], dropout=0.3, plain_last=False, norm=None),
}


def arguments_for(name):
    return (features(NODES, WIDTH), messy_edges(NODES))[: 1 if "MLP" in name else 2]


def seeded_results(model, arguments):
    torch.manual_seed(1)
    return results(model, arguments, arguments[:1]), list(model.buffers())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("training", [True, False])
def test_from_one_seed_it_gives_what_pygs_gives(name, training):
    theirs, arguments = MODELS[name](pyg).double().train(training), arguments_for(name)
    model = convert(copy.deepcopy(theirs), capture=training)
    assert type(model) is type(theirs)
    for _ in range(2):
        torch.testing.assert_close(
            seeded_results(model, arguments), seeded_results(theirs, arguments)
        )
    # Without a momentum, torch's batch norm computes one from a tensor.
    assert conversion_report(model).capture.startswith("captured") == (training and name != "GIN")


@pytest.mark.parametrize("name", ["GCN", "GIN", "MLP"])
@pytest.mark.parametrize("touch", TOUCHES.values(), ids=TOUCHES)
def test_a_touched_model_gives_what_the_stock_one_gives(name, touch):
    arguments, found = arguments_for(name), []
    for converts in (False, True):
        torch.manual_seed(0)
        model = MODELS[name](pyg).double()
        stock_class = type(model)
        convert(model) if converts else None
        with (
            pytest.MonkeyPatch.context() as patch,
            touch(model, stock_class, patch) or torch.enable_grad(),
        ):
            x = arguments[0].to(next(model.parameters(), arguments[0]).dtype)
            found.append((model(x, *arguments[1:]), list(model.buffers())))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["GCN", "SAGE", "GIN", "MLP"])
def test_imported_from_us_it_has_the_same_weights_and_scripts(name):
    models, arguments = [], arguments_for(name)
    for library in (pyg, ours):
        torch.manual_seed(2)
        models.append(MODELS[name](library).double().eval())
    assert repr(models[0]) == repr(models[1])
    assert (
        inspect.signature(models[0].forward).parameters.keys()
        == inspect.signature(models[1].forward).parameters.keys()
    )
    torch.testing.assert_close(torch.jit.script(models[1])(*arguments), models[0](*arguments))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "sizes", "operator"),
    [("Linear", (-1, 4), "update"), ("BatchNorm", (WIDTH,), "_epilogue")],
)
def test_the_dense_modules_run_on_the_kernels_alone_and_inside_a_layer(name, sizes, operator):
    module, theirs, x = (
        getattr(ours, name)(*sizes),
        getattr(pyg, name)(*sizes),
        torch.randn(NODES, WIDTH),
    )
    convert(module, capture=True)(x)
    with operators_run() as names:
        out = module(x)
    assert f"frontgi::{operator}" in names
    theirs.load_state_dict(module.state_dict())
    torch.testing.assert_close(out, theirs(x))
    torch.testing.assert_close(torch.jit.script(module)(x), out)
    assert ours.GINConv(module)._status() == "swapped"


def test_every_name_of_pygs_is_on_offer():
    names = [name for name in dir(pyg) if not name.startswith("_")]
    assert all(hasattr(ours, name) for name in names)
    assert ours.DNAConv is pyg.DNAConv
    everything = {}
    exec("from frontgi_torch.nn import *", everything)
    assert everything["GCNConv"] is ours.GCNConv is not pyg.GCNConv
    assert everything["TopKPooling"] is pyg.TopKPooling
    with pytest.raises(ImportError):
        from frontgi_torch.nn import NoSuchConv  # noqa: F401


@pytest.mark.parametrize(
    "make",
    [
        lambda: ours.SuperGATConv(WIDTH, 3),
        lambda: ours.FeaStConv(WIDTH, 3),
        lambda: ours.AGNNConv(),
        lambda: ours.ResGatedGraphConv(WIDTH, 3),
        lambda: ours.ClusterGCNConv(WIDTH, 3),
        lambda: ours.TopKPooling(WIDTH),
        lambda: ours.Sequential("x, edge_index", [(ours.FiLMConv(WIDTH, 3), "x, edge_index -> x")]),
    ],
)
def test_a_graph_given_to_a_layer_that_we_do_not_cover_says_what_to_pass(make):
    graph = Graph.from_edge_index(messy_edges(NODES), NODES)
    with pytest.raises(TypeError, match=r"was given a Graph.*graph\.to_tensor\(\)"):
        convert(make())(torch.randn(NODES, WIDTH), graph)
    # Without convert, PyG may be the first to object.
    with pytest.raises((AttributeError, TypeError, ValueError), match="edge_index"):
        make()(torch.randn(NODES, WIDTH), graph)
    make().to(graph.col.device)(torch.randn(NODES, WIDTH), graph.to_tensor())


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
@pytest.mark.parametrize("shape", [(9000, 8), (3, 3000, 8), (20, 3), (20,), (0, 3)])
@pytest.mark.parametrize("scripted", [False, True])
def test_global_pooling_for_any_batch(name, shape, scripted):
    pool = torch.jit.script(getattr(ours, name)) if scripted else getattr(ours, name)
    x, nodes = features(*shape), shape[-2 if len(shape) > 1 else 0]
    unsorted = 2 * torch.randint(6, (nodes,))
    cases = [(unsorted, None), (unsorted.sort().values, 15), *[(None, None)] * (nodes > 0)]
    for batch, size in cases:
        found = []
        for function in (pool, getattr(pyg, name)):
            with operators_run() as names:
                out = function(x, batch, size)
            found.append((out, torch.autograd.grad(out.square().sum(), x)))
            assert (
                function is not pool
                or batch is None
                or nodes < 100
                or "frontgi::aggregate" in names
            )
        torch.testing.assert_close(*found)


@pytest.mark.cpu_only
def test_a_bad_batch_is_refused():
    x = torch.ones(4, 2)
    with pytest.raises(RuntimeError, match="batch has 3 entries, but x has 4 nodes"):
        ours.global_max_pool(x, torch.zeros(3, dtype=torch.long))
    with pytest.raises(ValueError, match="index 2"):
        ours.global_max_pool(x, torch.tensor([0, 1, 2, 0]), 2)


@pytest.mark.needs_dgl
@pytest.mark.parametrize("name", ["SumPooling", "AvgPooling", "MaxPooling"])
@pytest.mark.parametrize("shape", [(WIDTH,), (2, 3), ()])
def test_dgls_pooling(name, shape):
    dgl = import_dgl()
    graph = dgl.batch([dgl.graph(([], []), num_nodes=count) for count in (3, 1, 20)])
    x, theirs = features(24, *shape), getattr(dgl.nn, name)()
    layer = convert(copy.deepcopy(theirs))
    assert conversion_report(layer)[0].status == "swapped"
    with operators_run() as names:
        actual = results(layer, (graph, x), [x])
    assert "frontgi::aggregate" in names
    torch.testing.assert_close(actual, results(theirs, (graph, x), [x]))
    with pytest.raises(dgl.DGLError):
        layer(graph, x[1:])
