"""Values and gradients against PyG's own layers."""

import copy
import io
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from support import assert_near, messy_edges, operators_run
from torch.nn import BatchNorm1d, Dropout, Linear, ReLU, Sequential, Tanh
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

import frontgi_torch.nn as ours
from frontgi_torch import Graph
from frontgi_torch.ops.core import cuda

NODES, WIDTH = 25, 8
SCATTERS = {"aten::scatter_add_", "aten::scatter_reduce_", "aten::index_add_", "aten::_sparse_mm"}


def sequential(inputs, hidden):
    return Sequential(Linear(inputs, hidden), BatchNorm1d(hidden), ReLU(), Linear(hidden, 6))


LAYERS = {
    "gcn": lambda nn: nn.GCNConv(WIDTH, WIDTH),
    "gcn narrowing": lambda nn: nn.GCNConv(WIDTH, 3, improved=True),
    "gcn widening": lambda nn: nn.GCNConv(WIDTH, 20, bias=False),
    "gcn no loops": lambda nn: nn.GCNConv(WIDTH, WIDTH, add_self_loops=False),
    "gcn raw": lambda nn: nn.GCNConv(WIDTH, WIDTH, normalize=False),
    "gcn mean": lambda nn: nn.GCNConv(WIDTH, WIDTH, aggr="mean"),
    "gcn max": lambda nn: nn.GCNConv(WIDTH, 12, aggr="max"),
    "gcn cached": lambda nn: nn.GCNConv(WIDTH, WIDTH, cached=True),
    "gcn reversed": lambda nn: nn.GCNConv(WIDTH, WIDTH, flow="target_to_source"),
    "sage": lambda nn: nn.SAGEConv(WIDTH, WIDTH),
    "sage narrowing": lambda nn: nn.SAGEConv(WIDTH, 3, aggr="sum", normalize=True),
    "sage min": lambda nn: nn.SAGEConv(WIDTH, 3, aggr="min", bias=False),
    "sage projected": lambda nn: nn.SAGEConv(WIDTH, 12, project=True),
    "sage rootless": lambda nn: nn.SAGEConv(WIDTH, 5, root_weight=False),
    "sage reversed": lambda nn: nn.SAGEConv(WIDTH, WIDTH, flow="target_to_source"),
    "gin": lambda nn: nn.GINConv(sequential(WIDTH, WIDTH), eps=0.3),
    "gin narrowing": lambda nn: nn.GINConv(sequential(WIDTH, 5), train_eps=True),
    "gin mlp": lambda nn: nn.GINConv(pyg.MLP([WIDTH, 12, 7, 6])),
    "gin mlp act first": lambda nn: nn.GINConv(
        pyg.MLP([WIDTH, 12, 6], act_first=True, plain_last=False)
    ),
    "gin mlp no norm": lambda nn: nn.GINConv(
        pyg.MLP([WIDTH, 12, 6], norm=None), aggr="max", train_eps=True
    ),
    "gin other": lambda nn: nn.GINConv(
        Sequential(Tanh(), Linear(WIDTH, 4), Dropout(0.0), Linear(4, 4), ReLU())
    ),
    "graph": lambda nn: nn.GraphConv(WIDTH, WIDTH),
    "graph narrowing": lambda nn: nn.GraphConv(WIDTH, 3, aggr="mean", bias=False),
    "graph max": lambda nn: nn.GraphConv(WIDTH, 12, aggr="max"),
    "sgc": lambda nn: nn.SGConv(WIDTH, WIDTH, K=2),
    "sgc narrowing": lambda nn: nn.SGConv(WIDTH, 3, K=3, add_self_loops=False),
    "sgc cached": lambda nn: nn.SGConv(WIDTH, 3, K=2, cached=True),
}
WEIGHTED = [name for name in LAYERS if name.startswith(("gcn", "sgc", "graph"))]


def twins(make, dtype=torch.float64):
    """PyG's layer with no parameter left at its initial value, and ours loaded from it."""
    theirs, layer = make(pyg).to(dtype), make(ours).to(dtype)
    state = {
        key: value + torch.rand_like(value) / 4 if value.is_floating_point() else value
        for key, value in theirs.state_dict().items()
    }
    theirs.load_state_dict(state)
    layer.load_state_dict(state)
    return theirs, layer


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def results(layer, arguments, inputs, **options):
    out = layer(*arguments, **options)
    loss = (out * torch.linspace(-1, 2, out.numel()).view_as(out)).square().sum()
    return out, *torch.autograd.grad(loss, [*inputs, *layer.parameters()], materialize_grads=True)


def assert_same_results(theirs, layer, their_arguments, arguments, inputs):
    expected = results(theirs, their_arguments, inputs)
    with operators_run() as names:
        actual = results(layer, arguments, inputs)
    assert names & {"frontgi::aggregate", "frontgi::aggregate_update"}
    fills_pygs_cache = isinstance(layer, ours.GCNConv) and layer.cached
    assert fills_pygs_cache or not names & {"aten::scatter_add_", "aten::scatter_reduce_"}
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(layer.state_dict(), theirs.state_dict())


FORMS = {
    "edge_index": lambda edge_index: edge_index,
    "int32": lambda edge_index: edge_index.int(),
    "EdgeIndex": lambda edge_index: EdgeIndex(edge_index, sparse_size=(NODES, NODES)),
    "Graph": lambda edge_index: Graph.from_edge_index(edge_index, NODES),
    "Graph alone": lambda edge_index: Graph.from_edge_index(edge_index, NODES, transpose=False),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("training", [True, False])
def test_edge_list_forms(name, form, training):
    theirs, layer = (module.train(training) for module in twins(LAYERS[name]))
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    graph = FORMS[form](edge_index)
    assert_same_results(theirs, layer, (x, edge_index), (x, graph), [x])
    with torch.no_grad():
        torch.testing.assert_close(layer(x, graph), theirs(x, edge_index))


@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize("form", ["edge_index", "Graph"])
def test_edge_weights(name, form):
    theirs, layer = twins(LAYERS[name])
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    if edge_index.is_cuda or "max" in name:
        edge_index = edge_index.unique(
            dim=1
        )  # PyG's pick among duplicate loops is defined only on the CPU
    weight = (torch.rand(edge_index.size(1), dtype=torch.float64) + 0.1).requires_grad_()
    assert_same_results(
        theirs,
        layer,
        (x, edge_index, weight),
        (x, FORMS[form](edge_index), weight[:, None]),
        [x, weight],
    )


@pytest.mark.parametrize("name", [name for name in LAYERS if "reversed" not in name])
@pytest.mark.parametrize("form", ["csr", "coo", "Graph"])
def test_sparse_matrices(name, form):
    theirs, layer = twins(LAYERS[name])
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES).unique(dim=1).flip(0)
    value = torch.rand(edge_index.size(1), dtype=torch.float64) + 0.1
    adj_t = to_torch_csr_tensor(edge_index.cpu(), value.cpu(), NODES)
    graph = {
        "csr": adj_t,
        "coo": to_torch_coo_tensor(edge_index.cpu(), value.cpu(), NODES),
        "Graph": Graph.from_adj_t(adj_t),
    }[form]
    with torch.device("cpu"):  # PyG refuses sparse max and min on CUDA
        expected = results(
            theirs.cpu(), (on_cpu := x.detach().cpu().requires_grad_(), adj_t), [on_cpu]
        )
    torch.testing.assert_close(
        results(layer, (x, graph.to(x.device)), [x]), expected, check_device=False
    )


def test_gradient_of_sparse_values():
    theirs, layer = twins(LAYERS["gcn raw"])
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES).unique(dim=1)
    value = features(edge_index.size(1))
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), value, (NODES, NODES))
    torch.testing.assert_close(
        results(layer, (x, adj_t), [value]), results(theirs, (x, edge_index, value), [value])
    )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in LAYERS
        if name.startswith(("sage", "gin", "graph")) and "reversed" not in name
    ],
)
@pytest.mark.parametrize("form", ["edge_index", "Graph"])
def test_bipartite(name, form):
    theirs, layer = twins(LAYERS[name])
    x, root, edge_index = features(NODES, WIDTH), features(11, WIDTH), messy_edges(NODES, 11)
    graph = edge_index if form == "edge_index" else Graph.from_edge_index(edge_index, (NODES, 11))
    for pair, size in [((x, root), None), ((x, None), (NODES, 11)), ((x, root), (None, 11))]:
        rest = (None, size) if name in WEIGHTED else (size,)
        assert_same_results(
            theirs, layer, (pair, edge_index, *rest), (pair, graph, *rest), [x, root]
        )
    torch.testing.assert_close(layer((x, None), edge_index), theirs((x, None), edge_index))


def test_sage_with_two_input_widths():
    for outputs in (2, 12):
        theirs, layer = twins(lambda nn: nn.SAGEConv((WIDTH, 5), outputs))
        arguments = ((features(NODES, WIDTH), features(11, 5)), messy_edges(NODES, 11))
        assert_same_results(theirs, layer, arguments, arguments, arguments[0])


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if not name.startswith("gin") or "no norm" in name]
)
def test_batched_features(name):
    arguments = (features(3, NODES, WIDTH), messy_edges(NODES))
    theirs, layer = twins(LAYERS[name])
    assert_same_results(theirs, layer, arguments, arguments, arguments[:1])
    assert layer(*arguments).is_contiguous()


@pytest.mark.parametrize("name", ["gcn", "gcn max", "sage", "sage narrowing", "gin", "sgc"])
def test_second_derivatives(name):
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES).unique(dim=1)
    weights = [features(edge_index.size(1)).detach().exp().requires_grad_()] * (name in WEIGHTED)

    def curvature(layer):
        inputs = [x, *weights, *layer.parameters()]
        slopes = torch.autograd.grad(
            layer(x, edge_index, *weights).sin().sum(), inputs, create_graph=True
        )
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs)

    theirs, layer = twins(LAYERS[name])
    torch.testing.assert_close(curvature(layer), curvature(theirs))


@pytest.mark.parametrize("name", ["gcn", "gcn narrowing", "sage", "gin", "sgc"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_lower_precision_against_float64(isa, name, dtype):
    theirs, layer = (module.eval() for module in twins(LAYERS[name], dtype))
    x, edge_index = torch.randn(NODES, WIDTH, dtype=dtype), messy_edges(NODES)
    out = layer(x, edge_index)
    assert out.dtype == dtype
    assert_near(out, theirs.double()(x.double(), edge_index))


@pytest.mark.parametrize("name", ["gcn", "gcn widening", "sage", "sage narrowing", "gin", "sgc"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("training", [True, False])
def test_autocast(name, dtype, training):
    theirs, layer = (module.train(training) for module in twins(LAYERS[name], torch.float32))
    x, edge_index = torch.randn(NODES, WIDTH, requires_grad=True), messy_edges(NODES)
    with torch.autocast(x.device.type, dtype):
        out, expected = layer(x, edge_index), theirs(x, edge_index)
    assert out.dtype == expected.dtype
    assert_near(out.to(dtype), expected, 48)
    out.sum().backward()
    assert all(tensor.grad.dtype == torch.float32 for tensor in (x, *layer.parameters()))


@pytest.mark.parametrize("name", ["gcn", "sage", "gin mlp no norm", "sgc"])
@pytest.mark.parametrize(("nodes", "width"), [(0, WIDTH), (1, WIDTH), (4, WIDTH)])
def test_graphs_without_edges(name, nodes, width):
    theirs, layer = twins(LAYERS[name])
    arguments = (features(nodes, width), torch.empty(2, 0, dtype=torch.long))
    torch.testing.assert_close(
        results(layer, arguments, arguments[:1]), results(theirs, arguments, arguments[:1])
    )


@pytest.mark.parametrize("name", LAYERS)
def test_scripted_saved_and_loaded(name):
    theirs, layer = twins(LAYERS[name])
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(layer), saved)
    scripted = torch.jit.load(io.BytesIO(saved.getvalue()))
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    for training, form in [(True, "edge_index"), (False, "Graph")]:
        arguments = (x, FORMS[form](edge_index))
        torch.testing.assert_close(
            results(scripted.train(training), arguments, [x]),
            results(theirs.train(training), (x, edge_index), [x]),
        )


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "gin mlp no norm", "sgc"])
@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("form", ["edge_index", "Graph", "adj_t"])
def test_inference_is_one_fused_operator(name, scripted, form):
    theirs, layer = (module.eval() for module in twins(LAYERS[name]))
    layer = torch.jit.script(layer) if scripted else layer
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES).unique(dim=1)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    graph = (
        to_torch_csr_tensor(edge_index.flip(0), size=NODES).double()
        if form == "adj_t"
        else FORMS[form](edge_index)
    )
    with torch.no_grad(), operators_run() as names:
        out = layer(x, graph)
    torch.testing.assert_close(out, theirs(x, edge_index))
    if cuda.is_on_gpu(x) and name.startswith("gin") and not scripted:
        # No tile takes float64, and torch's own product costs the host less than ours.
        assert "frontgi::aggregate" in names and not names & {*SCATTERS}
        return
    assert "frontgi::aggregate_update" in names
    assert not names & {
        "frontgi::update",
        "aten::linear",
        "aten::batch_norm",
        "aten::relu",
        *SCATTERS,
    }


@pytest.mark.parametrize("name", LAYERS)
def test_the_same_seed_gives_the_same_layer(name):
    layers = []
    for nn in (pyg, ours):
        torch.manual_seed(3)
        layers.append(LAYERS[name](nn))
    theirs, layer = layers
    assert isinstance(layer, type(theirs))
    assert repr(layer) == repr(theirs)
    torch.testing.assert_close(layer.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gcn cached", "sage", "gin", "sgc"])
def test_copies_and_pickles(name):
    layer = twins(LAYERS[name])[1].eval()
    arguments = (features(NODES, WIDTH), messy_edges(NODES))
    expected = layer(*arguments)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(*arguments), expected)


@pytest.mark.parametrize("kind", ["GCNConv", "SAGEConv", "SGConv"])
def test_lazy_sizes(kind):
    x, edge_index = torch.randn(NODES, WIDTH), messy_edges(NODES)
    layer, theirs, loaded = (
        getattr(ours, kind)(-1, 4),
        getattr(pyg, kind)(-1, 4),
        getattr(ours, kind)(-1, 4),
    )
    with operators_run() as names:
        first = layer(x, edge_index)
    assert not names & SCATTERS
    for other in (theirs, loaded):
        other.load_state_dict(layer.state_dict())
    for module in (layer, theirs, loaded):
        torch.testing.assert_close(module(x, edge_index), first)


@pytest.mark.parametrize("name", ["gcn cached", "sgc cached"])
def test_cached_keeps_the_first_graph_until_reset(name):
    layer = twins(LAYERS[name])[1]
    x, first, second = features(NODES, WIDTH), messy_edges(NODES), messy_edges(NODES)
    assert torch.equal(layer(x, first), layer(x, second))
    with pytest.raises(ValueError, match="cached"):
        layer(features(9, WIDTH), messy_edges(9))
    layer.reset_parameters()
    assert layer(features(9, WIDTH), messy_edges(9)).size(0) == 9


def test_clearing_pygs_cache_clears_ours():
    theirs, layer = twins(LAYERS["gcn cached"])
    x, second = features(NODES, WIDTH), messy_edges(NODES)
    layer(x, messy_edges(NODES))
    layer._cached_edge_index = None
    torch.testing.assert_close(layer(x, second), theirs(x, second))


def test_sparse_features_and_negative_degrees():
    theirs, layer = twins(LAYERS["gcn"])
    x, edge_index = features(NODES, WIDTH).detach().relu(), messy_edges(NODES).unique(dim=1)
    torch.testing.assert_close(layer(x.to_sparse(), edge_index), theirs(x.to_sparse(), edge_index))
    weight = torch.ones(edge_index.size(1), dtype=torch.float64).masked_fill(edge_index[1] == 2, -5)
    expected = theirs(x, edge_index, weight)
    assert expected.isnan().any()
    torch.testing.assert_close(layer(x, edge_index, weight), expected, equal_nan=True)


@pytest.mark.parametrize("hooked_first", [False, True])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_one_cached_graph_serves_the_kernels_and_pyg_in_turn(hooked_first, flow):
    theirs, layer = twins(lambda nn: nn.GCNConv(WIDTH, WIDTH, cached=True, flow=flow))
    x = features(NODES, WIDTH)
    for hooked in [hooked_first, not hooked_first] * 2:
        edge_index = messy_edges(NODES)
        hook = layer.register_message_forward_hook(lambda *_: None)
        if not hooked:
            hook.remove()
        with operators_run() as names:
            out = layer(x, edge_index)
        hook.remove()
        torch.testing.assert_close(out, theirs(x, edge_index))
        assert ("frontgi::aggregate_update" in names) != hooked
    torch.testing.assert_close(layer._cached_edge_index, theirs._cached_edge_index)


@pytest.mark.parametrize("name", ["gcn", "sgc"])
def test_an_edge_index_whose_inferred_size_leaves_out_the_last_nodes(name):
    edge_index, x = EdgeIndex(messy_edges(NODES - 5)), features(NODES, WIDTH)
    edge_index.get_sparse_size()
    torch.testing.assert_close(*(layer(x, edge_index) for layer in twins(LAYERS[name])))


def test_what_pyg_broadcasts_or_densifies():
    x, edge_index = features(NODES, WIDTH).detach(), messy_edges(NODES)
    for name, arguments in [
        ("gcn raw", (x, edge_index, x[0, 0])),
        ("sage projected", ((x.to_sparse(), x), edge_index)),
        ("sage", ((x[None], features(3, NODES, WIDTH)), edge_index)),
    ]:
        torch.testing.assert_close(*(layer(*arguments) for layer in twins(LAYERS[name])))
