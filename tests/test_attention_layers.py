"""The attention drop-ins against PyG's and DGL's, option by option."""

import copy
import io
import itertools

import pytest
import torch
import torch_geometric.nn as pyg
from support import assert_near, messy_edges, operators_run
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch
import frontgi_torch.nn
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph, conversion_report, convert

NAMES = ["GATConv", "GATv2Conv", "TransformerConv"]
NODES, WIDTH = 20, 6

OPTIONS = {
    "GATConv": [{"residual": True}, {"add_self_loops": False}, {"negative_slope": 1}],
    "GATv2Conv": [{"residual": True}, {"add_self_loops": False}, {"share_weights": True}],
    "TransformerConv": [{"beta": True}, {"root_weight": False}],
}
CASES = [
    pytest.param(name, options, id=f"{name} {options}")
    for name in NAMES
    for options in [{}, {"concat": False}, {"bias": False}, {"heads": 1}, *OPTIONS[name]]
]


def twins(name, *args, libraries=(pyg, frontgi_torch.nn), **options):
    layers = []
    for library in libraries:
        torch.manual_seed(1)
        layers.append(getattr(library, name)(*args, **options).double())
    if not any(map(torch.nn.parameter.is_lazy, layers[0].parameters())):
        for theirs, ours in zip(*(layer.parameters() for layer in layers), strict=True):
            assert torch.equal(theirs, ours)
            theirs.data += 0.1
            ours.data += 0.1
    return layers


def rows(count, width=WIDTH):
    return torch.randn(count, width, dtype=torch.float64, requires_grad=True)


def assert_same(layers, call, *leaves, on_kernels=True):
    """All that the call returns, and the gradients of it all."""
    found = []
    for layer in layers:
        torch.manual_seed(2)
        outs = torch.utils._pytree.tree_leaves(call(layer))
        loss = sum(out.flatten().sin().cumsum(0).sum() for out in outs if out.is_floating_point())
        grads = torch.autograd.grad(loss, [*leaves, *layer.parameters()], materialize_grads=True)
        found.append((outs, grads))
    torch.testing.assert_close(found[1], found[0])
    assert (conversion_report(layers[1])[0].status == "swapped") == on_kernels


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize("targets", [None, 13, 27])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_options_pairs_and_returned_weights(name, options, targets, edge_dim):
    layers = twins(name, WIDTH, 4, **{"heads": 3, "edge_dim": edge_dim} | options)
    # PyG cannot fill a loop's features by a mean if some targets get no loop.
    edge_index = messy_edges(NODES, min(targets or NODES, NODES if edge_dim else 99))
    leaves = [rows(NODES), rows(targets or 1), rows(edge_index.size(1), 3)]
    x, attr = leaves[0] if targets is None else tuple(leaves[:2]), leaves[2] if edge_dim else None
    for returns in (None, False, True):
        assert_same(
            layers, lambda f: f(x, edge_index, attr, return_attention_weights=returns), *leaves
        )


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("fill", ["mean", "add", "max", "min", "mul", 0.5, 2, None, "tensor"])
@pytest.mark.parametrize("edge_dim", [1, 2])
def test_loops_are_filled_as_pyg_fills_them(name, fill, edge_dim):
    edge_index, x = messy_edges(NODES), rows(NODES)
    leaf = rows(edge_index.size(1), edge_dim)
    fill = torch.rand([edge_dim] * (edge_dim > 1)) if fill == "tensor" else fill
    layers = twins(name, WIDTH, 4, 2, edge_dim=edge_dim, fill_value=fill)

    def call(layer):  # what a stored loop holds must not matter
        attr = leaf.masked_fill((edge_index[0] == edge_index[1])[:, None], torch.nan)
        return layer(x, edge_index, attr.squeeze(1))

    assert_same(layers, call, x, leaf)


@pytest.mark.parametrize("name", NAMES)
def test_every_form_of_graph_and_lazy_sizes(name):
    edge_index, x, root = messy_edges(NODES, 12).unique(dim=1), rows(NODES), rows(12, 5)
    stock, _ = layers = twins(name, (-1, -1), 4, 2)
    assert_same(layers, lambda f: f((x, root), edge_index), x, root, on_kernels=False)
    adj_t = to_torch_csr_tensor(edge_index.flip(0), torch.rand(edge_index.size(1)), (12, NODES))
    assert_same(layers, lambda f: f((x, root), adj_t), x, root)
    for graph in (edge_index.int(), Graph.from_edge_index(edge_index, (NODES, 12))):
        assert_same(layers, lambda f: f((x, root), edge_index if f is stock else graph), x, root)


@pytest.mark.parametrize("name", NAMES)
def test_a_lazy_edge_dim_is_on_the_kernels_from_the_second_call(name, caplog):
    edge_index, x = messy_edges(NODES), rows(NODES)
    layers, attr = twins(name, -1, 4, 2, edge_dim=-1), rows(edge_index.size(1), 3)
    for on_kernels in (False, True):
        assert_same(layers, lambda f: f(x, edge_index, attr), x, attr, on_kernels=on_kernels)
    assert not caplog.records


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", NAMES)
def test_returned_weights_get_the_outputs_gradient(name):
    edge_index, x = messy_edges(NODES), rows(NODES)

    def saliency(layer):
        out, (edges, weights) = layer(x, edge_index, return_attention_weights=True)
        return out, edges, torch.autograd.grad(out.square().sum(), weights, retain_graph=True)

    assert_same(twins(name, WIDTH, 4, 2, dropout=0.3), saliency)


@pytest.mark.parametrize("name", NAMES)
def test_what_pyg_broadcasts_or_resizes_goes_to_pyg_and_bad_input_is_named(name):
    edge_index, x = messy_edges(NODES), rows(NODES)
    options = {} if name == "TransformerConv" else {"add_self_loops": False}
    layers, attr = twins(name, WIDTH, 4, 2, edge_dim=3, **options), rows(1, 3)
    assert_same(layers, lambda f: f(x, edge_index, attr), x, on_kernels=False)
    with pytest.raises(RuntimeError, match="edge_attr has 6 columns, but edge_dim is 3"):
        layers[1](x, edge_index, rows(edge_index.size(1)))
    layers = twins(name, WIDTH, 4)
    typed = EdgeIndex(edge_index, sparse_size=(NODES, NODES))
    found = [layer(x, typed, return_attention_weights=True)[1][0] for layer in layers]
    assert type(found[0]) is type(found[1])
    layers[1].dropout = -0.5
    with pytest.raises(ValueError, match="between 0 and 1"):
        layers[1](x, edge_index)


def test_gat_without_the_targets_features():
    edge_index, x = messy_edges(NODES, 12), rows(NODES)
    layers = twins("GATConv", (WIDTH, WIDTH), 4, 2, residual=True)
    assert_same(layers, lambda f: f((x, None), edge_index, size=(NODES, 12)), x)
    assert_same(
        layers, lambda f: f(x, edge_index, edge_index.T.double()), x
    )  # PyG ignores the attributes


@pytest.mark.parametrize("name", NAMES)
def test_dropout_draws_what_pygs_draws(name):
    edge_index, x = messy_edges(NODES).unique(dim=1).flip(1), rows(NODES)
    layers = twins(name, WIDTH, 4, 3, dropout=0.4)
    assert_same(layers, lambda f: f(x, edge_index, return_attention_weights=True), x)
    adj_t = to_torch_csr_tensor(edge_index.flip(0), size=(NODES, NODES))
    assert_same(layers, lambda f: f(x, adj_t), x)
    stock = pyg.GAT(WIDTH, 8, 2, heads=2, dropout=0.4, v2=name == "GATv2Conv").double()
    assert_same([stock, convert(copy.deepcopy(stock))], lambda f: f(x, edge_index), x)


class Returning(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index, edge_attr):
        out, (edges, weights) = self.conv(x, edge_index, edge_attr, return_attention_weights=True)
        return out, self.conv(x, edge_index, edge_attr), edges, weights


def reloaded(scripted):
    torch.jit.save(scripted, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(("name", "options"), CASES)
def test_scripted_layers_train_and_return_their_weights(name, options):
    edge_index, x = messy_edges(NODES), rows(NODES)
    stock, ours = map(Returning, twins(name, WIDTH, 4, **{"heads": 3, "edge_dim": 2} | options))
    attr, scripted = rows(edge_index.size(1), 2), reloaded(torch.jit.script(ours))
    with operators_run() as names:
        found = [model(x, edge_index, attr) for model in (scripted, stock)]
    assert "frontgi::edge_softmax" in names
    torch.testing.assert_close(*found)
    torch.testing.assert_close(
        *(torch.autograd.grad(y[0].square().sum(), [x, attr]) for y in found)
    )


class Plain(Returning):
    def forward(self, x, edge_index, edge_attr):
        return self.conv(x, edge_index, edge_attr)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{"aggr": "mean"}, {"flow": "target_to_source"}])
def test_what_has_no_kernel_goes_to_pyg(name, options):
    edge_index, x = messy_edges(NODES), rows(NODES)
    layers, attr = twins(name, WIDTH, 4, 2, edge_dim=2, **options), rows(edge_index.size(1), 2)
    assert_same(layers, lambda f: f(x, edge_index, attr), x, on_kernels=False)
    if name == "TransformerConv":
        stock, ours = map(Returning, layers)
        scripted = reloaded(torch.jit.script(ours))
        torch.testing.assert_close(scripted(x, edge_index, attr), stock(x, edge_index, attr))
    else:
        with pytest.raises(RuntimeError, match="needs PyG's code, which cannot be scripted"):
            torch.jit.script(Plain(layers[1]))


@pytest.mark.parametrize("v2", [False, True])
def test_the_stock_model_scripts_in_training_and_in_eval(v2):
    edge_index, x = messy_edges(NODES), rows(NODES)
    stock, ours = twins("GAT", WIDTH, 8, 2, 3, heads=2, v2=v2, dropout=0.5)
    scripted = reloaded(torch.jit.script(ours))
    assert not torch.equal(scripted(x, edge_index), scripted(x, edge_index))
    torch.testing.assert_close(scripted.eval()(x, edge_index), stock.eval()(x, edge_index))


def traced(model, arguments):
    return reloaded(torch.jit.trace(model, arguments))


def exported(model, arguments):
    sizes = [{axis: torch.export.Dim.DYNAMIC} for axis in (0, 1, 0)]
    return torch.export.export(model, arguments, dynamic_shapes=sizes).module()


def compiled(model, arguments):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("capture", [traced, exported, compiled])
@pytest.mark.parametrize("wrapper", [Plain, Returning])
@pytest.mark.sampled
def test_a_captured_model_serves_other_graphs(name, capture, wrapper):
    def arguments(nodes):
        edge_index = messy_edges(nodes)
        return rows(nodes), edge_index, rows(edge_index.size(1), 2)

    stock, ours = map(wrapper, twins(name, WIDTH, 4, 2, edge_dim=2))
    program = capture(ours, arguments(NODES))
    for given in map(arguments, (NODES, 31)):
        found = [torch.utils._pytree.tree_leaves(model(*given)) for model in (program, stock)]
        torch.testing.assert_close(*found)
        torch.testing.assert_close(
            *(torch.autograd.grad(y[0].square().sum(), given[::2]) for y in found)
        )


@pytest.mark.parametrize("v2", [False, True])
def test_explainers_see_pygs_messages(v2):
    from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer

    edge_index, x, stock = (
        messy_edges(NODES),
        torch.randn(NODES, WIDTH),
        pyg.GAT(WIDTH, 8, 2, 3, v2=v2, heads=2),
    )
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    for algorithm in (AttentionExplainer, lambda: GNNExplainer(3)):
        masks = []
        for model in (stock, convert(copy.deepcopy(stock))):
            torch.manual_seed(3)
            explainer = Explainer(model, algorithm(), "model", config, edge_mask_type="object")
            masks.append(explainer(x, edge_index).edge_mask)
        torch.testing.assert_close(*masks, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("edge_dim", [None, 1])
@pytest.mark.parametrize("budget", [None, 2**20])
def test_infer_gives_the_forward_pass(name, edge_dim, budget, tmp_path):
    hub = torch.stack([torch.arange(3000), torch.full((3000,), 7)])
    edge_index, x = torch.cat([messy_edges(3000), hub], 1), torch.randn(3000, WIDTH)
    conv, weight = getattr(frontgi_torch.nn, name), torch.rand(edge_index.size(1))
    given = (edge_index, weight) if edge_dim else (edge_index,)
    signature = "x, edge_index" + ", edge_weight" * bool(edge_dim)
    first, last = conv(WIDTH, 16, 4, edge_dim=edge_dim), conv(64, 5, 2, False, edge_dim=edge_dim)
    parts = [(first, f"{signature} -> x"), torch.nn.ELU(), (last, f"{signature} -> x")]
    model = pyg.Sequential(signature, parts)
    for nodes in (None, [7, 2999, 3]):
        out = frontgi_torch.infer(
            model, x, *given, nodes=nodes, memory_budget=budget, scratch=tmp_path
        )
        assert_near(out, model(x, *given)[nodes or slice(None)], 128)


def test_infer_refuses_a_model_that_asks_for_the_weights():
    model = Returning(frontgi_torch.nn.GATConv(WIDTH, 4, edge_dim=1))
    edge_index = messy_edges(NODES)
    with pytest.raises(ValueError, match="asks for attention weights"):
        frontgi_torch.infer(
            model, torch.randn(NODES, WIDTH), edge_index, torch.rand(edge_index.size(1))
        )


def dgl_twins(name, *args, **options):
    libraries = import_dgl().nn, our_dgl_layers()
    return twins(name, *args, libraries=libraries, allow_zero_in_degree=True, **options)


@pytest.mark.needs_dgl
@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("form", ["graph", "block", "pair"])
def test_dgls_options(name, form):
    targets, dgl = NODES if form == "graph" else 12, import_dgl()
    edge_index, x, root = messy_edges(NODES, targets), rows(NODES), rows(targets)
    ends, weight = tuple(edge_index), rows(edge_index.size(1), 1)
    graph = (
        dgl.graph(ends, num_nodes=NODES) if form == "graph" else dgl.create_block(ends, NODES, 12)
    )
    for heads, residual, bias, drop, other in itertools.product([2, 3], *[[False, True]] * 4):
        options = {"residual": residual, "bias": bias, "activation": torch.tanh if bias else None}
        options |= {"share_weights": other} if name == "GATv2Conv" else {}
        inputs = (WIDTH, WIDTH) if form == "pair" and heads == 2 else WIDTH
        layers = dgl_twins(name, inputs, 3, heads, 0.3 * drop, 0.3 * drop, **options)

        def call(layer):
            extra = {"edge_weight": weight[:, 0]} if name == "GATConv" and other else {}
            feat = (x, root) if form == "pair" else x
            out, weights = layer(graph, feat, get_attention=True, **extra)
            return out, weights, torch.autograd.grad(out.sum(), weights, retain_graph=True)

        assert_same(layers, call, x, root, weight)


class OnDGL(Returning):
    def forward(self, graph, x):
        return self.conv(graph, x), self.conv(graph, x, get_attention=True)


@pytest.mark.needs_dgl
@pytest.mark.parametrize("name", NAMES[:2])
def test_dgls_layers_script_infer_autocast_and_refuse_nodes_without_edges(name):
    edge_index, x = messy_edges(NODES), rows(NODES)
    graph = import_dgl().graph(tuple(edge_index), num_nodes=NODES)
    stock, ours = dgl_twins(name, WIDTH, 4, 2, residual=True, activation=torch.nn.ELU())
    scripted = reloaded(torch.jit.script(OnDGL(ours)))
    torch.testing.assert_close(scripted(edge_index, x), OnDGL(stock)(graph, x))
    torch.testing.assert_close(frontgi_torch.infer(ours, x.detach(), graph), stock(graph, x))
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(ours.float()(graph, x.float()).bfloat16(), stock(graph, x), 32)
    ours.set_allow_zero_in_degree(False)
    with pytest.raises(import_dgl().DGLError, match="0-in-degree"):
        ours(graph, x.float())
