"""Values and gradients against the real DGL, whichever version is installed."""

import copy
import importlib.util
import io

import pytest
import torch
from brute_force import brute_edges
from support import messy_edges, operators_run
from test_pyg_layers import features, results, sequential
from torch.nn import LayerNorm, Linear, PReLU, ReLU
from torch.nn.functional import relu

import frontgi_torch
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph

if not importlib.util.find_spec("dgl"):
    pytest.skip("needs DGL", allow_module_level=True)

dgl, ours = import_dgl(), our_dgl_layers()
pytestmark = pytest.mark.cpu_only  # the DGL that pip installs has no CUDA

NODES, WIDTH = 25, 8
ANY_DEGREE = {"allow_zero_in_degree": True}
LAYERS = {
    **{
        f"gcn {norm}": lambda nn, norm=norm: nn.GraphConv(WIDTH, WIDTH, norm, **ANY_DEGREE)
        for norm in ("both", "left", "right", "none")
    },
    "gcn narrowing": lambda nn: nn.GraphConv(WIDTH, 3, activation=relu, **ANY_DEGREE),
    "gcn prelu": lambda nn: nn.GraphConv(WIDTH, 12, bias=False, activation=PReLU(), **ANY_DEGREE),
    "gcn weightless": lambda nn: nn.GraphConv(
        WIDTH, WIDTH, weight=False, activation=ReLU(), **ANY_DEGREE
    ),
    **{
        f"sage {kind}": lambda nn, kind=kind: nn.SAGEConv(WIDTH, WIDTH, kind, activation=relu)
        for kind in ("mean", "gcn", "pool", "lstm")
    },
    "sage narrowing": lambda nn: nn.SAGEConv(
        WIDTH, 3, "mean", norm=LayerNorm(3), activation=torch.tanh
    ),
    "sage gcn narrowing": lambda nn: nn.SAGEConv(WIDTH, 3, "gcn", bias=False),
    "gin": lambda nn: nn.GINConv(sequential(WIDTH, WIDTH), init_eps=0.2, activation=relu),
    "gin mean": lambda nn: nn.GINConv(
        Linear(WIDTH, 3), "mean", learn_eps=True, activation=torch.tanh
    ),
    "gin max": lambda nn: nn.GINConv(None, "max"),
    "sgc": lambda nn: nn.SGConv(WIDTH, WIDTH, 2, **ANY_DEGREE),
    "sgc narrowing": lambda nn: nn.SGConv(WIDTH, 3, 3, bias=False, **ANY_DEGREE),
    "sgc normed": lambda nn: nn.SGConv(WIDTH, 3, cached=True, norm=LayerNorm(WIDTH), **ANY_DEGREE),
}
BIPARTITE = [name for name in LAYERS if not name.startswith("sgc")]


def twins(name):
    theirs, layer = LAYERS[name](dgl.nn).double(), LAYERS[name](ours).double()
    for parameter in theirs.parameters():
        parameter.data += torch.rand_like(parameter) / 4
    layer.load_state_dict(theirs.state_dict())
    return theirs, layer


def messy_graph():
    """Without duplicates, whose tied maxima DGL gives to whichever its format lists first."""
    edge_index = messy_edges(NODES).unique(dim=1)
    return dgl.graph(tuple(edge_index[:, torch.randperm(edge_index.size(1))]), num_nodes=NODES)


def assert_same(name, graph, feat, inputs, our_graph=None, **options):
    theirs, layer = twins(name)

    def outcome(module, structure):
        return results(module, (structure, feat), inputs, **options)

    with operators_run() as names:
        actual = outcome(layer, graph if our_graph is None else our_graph)
    assert names & {"frontgi::aggregate", "frontgi::aggregate_update"}
    torch.testing.assert_close(actual, outcome(theirs, graph))


GRAPHS = {
    "plain": lambda graph: graph,
    "int32": lambda graph: graph.int(),
    "duplicates": lambda graph: dgl.graph(tuple(messy_edges(NODES)), num_nodes=NODES),
    "batched": lambda graph: dgl.batch(
        [graph.subgraph(range(10)), graph.subgraph(range(10, NODES))]
    ),
    "from csc": lambda graph: dgl.graph(
        ("csc", (*graph.adj_tensors("csc")[:2], torch.tensor([], dtype=torch.long))),
        num_nodes=NODES,
    ),
    "edgeless": lambda graph: dgl.graph(([], []), num_nodes=NODES),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("form", GRAPHS)
def test_graphs(name, form):
    x = features(NODES, WIDTH)
    if form == "edgeless" and name in ("sage pool", "gin max"):
        # DGL then sends every node's gradient to node 0, so only the values can be compared.
        torch.testing.assert_close(*(layer(GRAPHS[form](None), x) for layer in twins(name)))
    else:
        assert_same(name, GRAPHS[form](messy_graph()), x, [x])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("form", ["DGLGraph", "coo only", "csc only", "edge_index", "Graph"])
def test_edge_weights_and_other_forms(name, form):
    graph, x = messy_graph(), features(NODES, WIDTH)
    weight, edge_index = (
        features(graph.num_edges()).detach().exp().requires_grad_(),
        torch.stack(graph.edges()),
    )
    forms = {
        "DGLGraph": graph,
        "coo only": graph.formats("coo"),
        "csc only": graph.formats("csc"),
        "edge_index": edge_index,
        "Graph": Graph.from_edge_index(edge_index, NODES),
    }
    assert_same(name, graph, x, [x, weight], forms[form], edge_weight=weight)


@pytest.mark.parametrize("name", BIPARTITE)
def test_vector_edge_weights(name):
    graph, x = messy_graph(), features(NODES, WIDTH)
    weight = features(graph.num_edges(), 3 if "narrowing" in name else WIDTH)
    assert_same(name, graph, x, [x, weight], edge_weight=weight)


@pytest.mark.parametrize(
    "name", ["gcn both", "gcn narrowing", "sage mean", "sage pool", "gin mean", "gin max"]
)
def test_extra_feature_axes(name):
    graph, x = messy_graph(), features(NODES, 2, WIDTH)
    weight = features(graph.num_edges(), 2, 1)
    assert_same(name, graph, x, [x])
    assert_same(name, graph, x, [x, weight], edge_weight=weight)


@pytest.mark.parametrize("name", BIPARTITE)
def test_sampled_blocks(name):
    block = dgl.dataloading.NeighborSampler([3]).sample(messy_graph(), torch.tensor([4, 0, 9, 24]))[
        2
    ][0]
    x, root = features(block.num_src_nodes(), WIDTH), features(4, WIDTH)
    assert_same(name, block, x, [x])
    assert_same(name, block, (x, root), [x, root])


def test_an_external_weight():
    x, weight = features(NODES, WIDTH), features(WIDTH, WIDTH)
    assert_same("gcn weightless", messy_graph(), x, [x, weight], weight=weight)


def test_the_structure_is_shared_and_follows_edits():
    from frontgi_torch.dgl.structure import read_graph

    graph, x = messy_graph(), features(NODES, WIDTH)
    assert (
        read_graph(graph, x, None, False).col.data_ptr() == graph.adj_tensors("csc")[1].data_ptr()
    )
    theirs, layer = twins("gcn both")
    layer(graph, x)
    graph.add_edges([3, 4], [24, 24])
    torch.testing.assert_close(layer(graph, x), theirs(graph, x))
    assert not graph.ndata


@pytest.mark.parametrize("name", ["gcn narrowing", "sage mean", "sage gcn", "gin"])
@pytest.mark.parametrize("scripted", [False, True])
def test_relu_is_fused(name, scripted):
    layer, graph = twins(name)[1].eval(), messy_graph()
    layer, graph = (
        (torch.jit.script(layer), torch.stack(graph.edges())) if scripted else (layer, graph)
    )
    with torch.no_grad(), operators_run() as names:
        assert layer(graph, features(NODES, WIDTH)).min() == 0
    assert not names & {"aten::relu", "aten::linear", "aten::batch_norm"}


@pytest.mark.parametrize("name", LAYERS)
def test_a_dgl_trained_layer_converts_scripts_and_loads(name):
    theirs, graph, x = twins(name)[0].eval(), messy_graph(), features(NODES, WIDTH)
    layer = frontgi_torch.convert(copy.deepcopy(theirs))
    assert type(layer) is type(theirs)
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(layer), saved)
    expected = results(theirs, (graph, x), [x])
    torch.testing.assert_close(results(layer, (graph, x), [x]), expected)
    torch.testing.assert_close(
        results(torch.jit.load(io.BytesIO(saved.getvalue())), (torch.stack(graph.edges()), x), [x]),
        expected,
    )


@pytest.mark.parametrize("name", ["gcn both", "sage mean", "gin", "sgc"])
@pytest.mark.parametrize("way", ["trace", "export", "compile"])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_captured_with_tensors_for_the_graph(name, way):
    def arguments(nodes):
        return torch.cat([messy_edges(nodes), torch.arange(nodes).expand(2, -1)], 1), features(
            nodes, WIDTH
        )

    layer, example, other = twins(name)[1].eval(), arguments(11), arguments(17)
    layer._allow_zero_in_degree = False
    if way == "export":
        dynamic = torch.export.Dim.DYNAMIC
        made = torch.export.export(
            layer, example, dynamic_shapes=({1: dynamic}, {0: dynamic})
        ).module()
    else:
        made = (
            torch.jit.trace(layer, example)
            if way == "trace"
            else torch.compile(layer, fullgraph=True, backend="aot_eager")
        )
    torch.testing.assert_close(made(*other), layer(*other))


@pytest.mark.parametrize("name", LAYERS)
def test_the_same_seed_gives_the_same_layer(name):
    states = []
    for nn in (dgl.nn, ours):
        torch.manual_seed(2)
        states.append(list(LAYERS[name](nn).state_dict().items()))
    assert [key for key, _ in states[0]] == [key for key, _ in states[1]]
    torch.testing.assert_close(dict(states[1]), dict(states[0]), rtol=0, atol=0)


@pytest.mark.parametrize(
    "name", ["sage mean", "sage narrowing", "sage gcn", "sage gcn narrowing", "sage pool", "sgc"]
)
def test_hooked_linears_are_called(name):
    (theirs, layer), graph, x = twins(name), messy_graph(), features(NODES, WIDTH)
    for module in [*theirs.modules(), *layer.modules()]:
        if isinstance(module, Linear):
            module.register_forward_hook(lambda _, inputs, out: out.tanh())
    torch.testing.assert_close(layer(graph, x), theirs(graph, x))


def test_dropout_draws_and_infinite_maxima():
    graph, x = messy_graph(), features(NODES, WIDTH)
    theirs, layer = twins("sage mean")
    theirs.feat_drop.p = layer.feat_drop.p = 0.5
    outputs = []
    for module in (theirs, layer):
        torch.manual_seed(1)
        outputs.append([module(graph, x), module(graph, (x, x))])
    torch.testing.assert_close(*outputs)
    x = x.detach().index_fill(0, torch.tensor([2]), torch.inf)
    torch.testing.assert_close(*(module(graph, x) for module in twins("gin max")))


def test_inside_hetero_graph_conv():
    edges = {
        ("a", "feeds", "b"): tuple(messy_edges(9, 6)),
        ("b", "back", "a"): ([], []),
        ("a", "own", "a"): tuple(messy_edges(9)),
    }
    graph = dgl.heterograph(edges, {"a": 9, "b": 6})
    theirs, layer = (
        dgl.nn.HeteroGraphConv(
            {
                "feeds": nn.GraphConv(4, 3),
                "back": nn.SAGEConv((5, 4), 3, "mean"),
                "own": nn.GINConv(Linear(4, 3)),
            }
        )
        for nn in (dgl.nn, ours)
    )
    layer.load_state_dict(theirs.state_dict())
    x = {"a": torch.randn(9, 4), "b": torch.randn(6, 5)}
    torch.testing.assert_close(layer(graph, x), theirs(graph, x))


def test_errors_are_dgls():
    graph, x, weight = messy_graph(), torch.randn(NODES, 4), torch.ones(4, 4)
    for call, text in [
        (lambda: ours.GraphConv(4, 4)(graph, x), "0-in-degree"),
        (lambda: ours.SGConv(4, 4)(graph, x), "0-in-degree"),
        (lambda: ours.GraphConv(4, 4, **ANY_DEGREE)(graph, x, weight), "weight=False"),
        (lambda: ours.GraphConv(4, 4, **ANY_DEGREE)(graph, x[1:]), "feat has 24 rows"),
        (
            lambda: ours.SGConv(4, 4, **ANY_DEGREE)(graph, x, torch.zeros(graph.num_edges())),
            "positive",
        ),
        (lambda: ours.GraphConv(4, 4, "sideways"), "Invalid norm"),
        (lambda: ours.SAGEConv(4, 4, "median"), "aggregator_type"),
        (lambda: ours.knn_graph(x, 0), "k must be positive"),
        (lambda: ours.knn_graph(x[:0], 2), "0 points"),
        (lambda: ours.segmented_knn_graph(x, 2, [3, 4]), "add up"),
    ]:
        with pytest.raises(dgl.DGLError, match=text):
            call()


@pytest.mark.parametrize("dist", ["euclidean", "cosine"])
@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("k", [3, 40])
@pytest.mark.filterwarnings("ignore:.*(k is cut|'k' should)")
def test_knn_graphs(dist, exclude_self, k):
    x = torch.randn(60, 3)
    for name, arguments in [
        ("KNNGraph", (x,)),
        ("KNNGraph", (x.view(3, 20, 3),)),
        ("SegmentedKNNGraph", (x, [9, 51])),
    ]:
        expected = getattr(dgl.nn, name)(k)(*arguments, "kd-tree", dist, exclude_self)
        graph = getattr(ours, name)(k)(*arguments, dist=dist, exclude_self=exclude_self)
        torch.testing.assert_close(graph.edges(), expected.edges())
        torch.testing.assert_close(graph.batch_num_nodes(), expected.batch_num_nodes())
        assert graph.batch_num_edges().sum() == graph.num_edges()


def test_knn_is_exact_far_from_the_origin_and_warns_when_k_is_cut():
    x = torch.rand(50, 3) + 1000
    assert torch.equal(torch.stack(ours.knn_graph(x, 4).edges()), brute_edges(x, 4).flip(0))
    assert ours.knn_graph(torch.ones(5, 2), 2, exclude_self=True).in_degrees().tolist() == [2] * 5
    with pytest.warns(dgl.base.DGLWarning, match="smallest segment"):
        ours.segmented_knn_graph(x, 4, [2, 48])


@pytest.mark.parametrize("hooked", [False, True])
def test_gravnet_equals_the_pyg_drop_in(hooked):
    import frontgi_torch.nn

    expected, layer = (
        frontgi_torch.nn.GravNetConv(6, 5, 3, 7, 4).double(),
        ours.GravNetConv(6, 5, 3, 7, 4).double(),
    )
    layer.load_state_dict(expected.state_dict())
    if hooked:
        layer.lin_h.register_forward_hook(lambda *_: None)
    graph, x = (
        dgl.batch([dgl.graph(([], []), num_nodes=count) for count in (3, 20)]),
        features(23, 6),
    )
    outcome = results(expected, (x, torch.tensor([0] * 3 + [1] * 20)), [x])
    torch.testing.assert_close(results(layer, (graph, x), [x]), outcome)
    if not hooked:
        torch.testing.assert_close(
            results(torch.jit.script(layer), (graph.batch_num_nodes(), x), [x]), outcome
        )


@pytest.mark.parametrize(
    "name", ["gcn both", "gcn left", "gcn prelu", "sage mean", "sage gcn", "gin", "sgc"]
)
def test_autocast_gives_dgls_dtype(name):
    graph, x = messy_graph(), torch.randn(NODES, WIDTH)
    with torch.autocast("cpu", torch.bfloat16):
        expected, actual = (layer.float().eval()(graph, x) for layer in twins(name))
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.1)


@pytest.mark.parametrize("name", [name for name in LAYERS if "lstm" not in name])
def test_infer_on_chosen_nodes(name):
    graph = dgl.graph(tuple(messy_edges(NODES)), num_nodes=NODES)
    x, weight = torch.randn(NODES, WIDTH).double(), torch.rand(graph.num_edges()).double()
    theirs, layer = (twin.eval() for twin in twins(name))
    weight = None if name.startswith("sgc") else weight
    actual = frontgi_torch.infer([layer], x, graph, weight, nodes=[4, 0, NODES - 1])
    torch.testing.assert_close(actual, theirs(graph, x, edge_weight=weight)[[4, 0, NODES - 1]])


def test_traversals_and_plans_take_a_dgl_graph():
    edge_index = messy_edges(NODES)
    graph, weight = dgl.graph(tuple(edge_index), num_nodes=NODES), torch.rand(edge_index.size(1))
    assert torch.equal(frontgi_torch.bfs(graph, 0), frontgi_torch.bfs(edge_index, 0, NODES))
    assert frontgi_torch.explain(graph, 8, 8).ms > 0
    with pytest.raises(ValueError, match="node types"):
        frontgi_torch.bfs(dgl.heterograph({("user", "buys", "item"): ([0, 2], [1, 2])}), 0)
    for form in (graph, dgl.reorder_graph(graph, edge_permute_algo="dst").formats("csc")):
        weights = weight[form.edata.get(dgl.EID, slice(None))]
        torch.testing.assert_close(
            frontgi_torch.pagerank(form, edge_weight=weights),
            frontgi_torch.pagerank(edge_index, NODES, edge_weight=weight),
        )


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "csc without ids"])
def test_every_format_gives_what_the_same_edges_give(form):
    edge_index = messy_edges(NODES)
    edge_index = edge_index[:, edge_index[1].argsort(stable=True)]
    graph, weight = dgl.graph(tuple(edge_index), num_nodes=NODES), torch.rand(edge_index.size(1))
    graph = GRAPHS["from csc"](graph) if form == "csc without ids" else graph.formats(form)
    assert torch.equal(frontgi_torch.bfs(graph, 0), frontgi_torch.bfs(edge_index, 0, NODES))
    torch.testing.assert_close(
        frontgi_torch.pagerank(graph, edge_weight=weight),
        frontgi_torch.pagerank(edge_index, NODES, edge_weight=weight),
    )
    layer, x = twins("gcn both")[1], features(NODES, WIDTH)
    torch.testing.assert_close(
        results(layer, (graph, x), [x], edge_weight=weight),
        results(layer, (edge_index, x), [x], edge_weight=weight),
    )


@pytest.mark.parametrize("name", ["gcn both", "sage mean", "gin"])
@pytest.mark.parametrize("form", ["edge_index", "Graph", "adj_t"])
def test_a_hand_over_turns_tensors_back_into_a_block(name, form):
    edge_index = messy_edges(NODES, 9).unique(dim=1)
    weight = torch.rand(edge_index.size(1), dtype=torch.float64)
    graph, options = {
        "edge_index": (edge_index, {"edge_weight": weight}),
        "Graph": (Graph.from_edge_index(edge_index, (NODES, 9)), {"edge_weight": weight}),
        "adj_t": (torch.sparse_coo_tensor(edge_index.flip(0), weight, (9, NODES)), {}),
    }[form]
    (theirs, layer), pair = twins(name), (features(NODES, WIDTH), features(9, WIDTH))
    with torch.overrides.BaseTorchFunctionMode():
        actual = layer(graph, pair, **options)
    assert "goes to DGL's own code" in frontgi_torch.conversion_report(layer)[0].status
    block = dgl.create_block(tuple(edge_index), NODES, 9)
    torch.testing.assert_close(actual, theirs(block, pair, edge_weight=weight))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_the_second_derivative_of_attention_is_the_true_one_where_dgls_is_not(name):
    graph = dgl.graph(tuple(messy_edges(7)), num_nodes=7)
    x, holds = torch.randn(7, 3).double().requires_grad_(), []
    for library in (ours, dgl.nn):
        layer = getattr(library, name)(3, 2, 2, **ANY_DEGREE).double()
        holds.append(
            torch.autograd.gradgradcheck(lambda x: layer(graph, x), x, raise_exception=False)
        )
    assert holds == [True, False]


def test_rel_graph_conv_takes_an_integer_norm():
    graph, x = dgl.graph(tuple(messy_edges(NODES)), num_nodes=NODES), torch.randn(NODES, WIDTH)
    types, stock = torch.randint(3, (graph.num_edges(),)), dgl.nn.RelGraphConv(WIDTH, 4, 3)
    arguments = (graph, x, types, types[:, None])
    torch.testing.assert_close(
        frontgi_torch.convert(copy.deepcopy(stock))(*arguments), stock(*arguments)
    )


def test_a_trace_that_would_keep_its_graph_is_refused():
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    with pytest.raises(RuntimeError, match="would keep this one graph"):
        torch.jit.trace(ours.RelGraphConv(WIDTH, 4, 2), (edge_index, x, edge_index[0] % 2))


def test_gravnet_names_a_graph_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"^graph must be a DGLGraph, .* but it is list"):
        ours.GravNetConv(4, 4, 2, 2, 2)([5], torch.randn(5, 4))
