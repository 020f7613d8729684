"""Small inputs at the edges of the drop-in promise, each with the result that the peer gives."""

import io

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, star_edges
from test_pyg_layers import NODES, WIDTH, features, results, twins
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch.nn as ours
from frontgi_torch import Graph, convert, functional

PAIRED = {
    "sage": lambda nn, out: nn.SAGEConv(WIDTH, out),
    "sage rootless": lambda nn, out: nn.SAGEConv(WIDTH, out, root_weight=False),
    "graph": lambda nn, out: nn.GraphConv(WIDTH, out),
    "gin": lambda nn, out: nn.GINConv(torch.nn.Linear(WIDTH, out)),
}


@pytest.mark.parametrize("make", PAIRED.values(), ids=PAIRED)
@pytest.mark.parametrize("outputs", [3, WIDTH, 12])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("with_root", [True, False])
def test_a_source_without_edges_may_hold_anything(make, outputs, value, with_root):
    x, edge_index = features(NODES, WIDTH).detach(), messy_edges(NODES)
    x[-1] = value
    arguments = ((x.requires_grad_(), features(NODES, WIDTH) if with_root else None), edge_index)
    expected, actual = (
        results(layer, arguments, [x]) for layer in twins(lambda nn: make(nn, outputs))
    )
    assert all(part.isfinite().all() for part in expected)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("outputs", [3, WIDTH, 12])
@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("x_trains", [False, True])
def test_float16_autocast_is_finite_on_a_hub_where_the_peer_is(outputs, scripted, x_trains, device):
    theirs, layer = twins(lambda nn: nn.GCNConv(WIDTH, outputs), torch.float32)
    for module in (theirs, layer):
        module.lin.weight.data *= 0.1
    x, outcomes = (1000 * torch.rand(100_001, WIDTH)).requires_grad_(x_trains), []
    for module in (theirs, torch.jit.script(layer) if scripted else layer):
        with torch.autocast(device, torch.float16):
            out = module(x, star_edges(100_000))
        outcomes.append((out, *torch.autograd.grad(256 * out.mean(), list(module.parameters()))))
    assert all(part.isfinite().all() for part in outcomes[0])
    torch.testing.assert_close(*outcomes, rtol=2e-2, atol=1e-2)


def test_float16_autocast_reduces_before_it_rounds_where_the_peer_does(device):
    x, outputs = torch.ones(101, WIDTH), []
    x[1] = 1e6
    for layer in twins(lambda nn: nn.SAGEConv(WIDTH, 3, root_weight=False), torch.float32):
        with torch.autocast(device, torch.float16):
            outputs.append(layer(x, star_edges(100)))
    assert outputs[0].isfinite().all()
    torch.testing.assert_close(*outputs, rtol=1e-2, atol=1e-2)


def random_adj_t():
    edge_index = messy_edges(NODES).unique(dim=1)
    return to_torch_csr_tensor(edge_index, torch.rand(edge_index.size(1)).double() + 0.1, NODES)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_cache_owns_its_graph(prepared):
    layer, x, adj_t = (
        ours.GCNConv(WIDTH, 3, cached=True).double(),
        features(NODES, WIDTH),
        random_adj_t(),
    )
    graph = Graph.from_adj_t(adj_t) if prepared else adj_t
    first = layer(x, graph)
    adj_t.values().mul_(3)
    adj_t.col_indices().zero_()
    assert torch.equal(layer(x, graph), first)


@pytest.mark.parametrize("change", ["aggr_module", "flow"])
def test_a_cache_is_read_as_the_layer_now_stands(change):
    x, edge_index, outputs = features(NODES, WIDTH), messy_edges(NODES), []
    for layer in twins(lambda nn: nn.GCNConv(WIDTH, 3, cached=True)):
        layer(x, edge_index)
        setattr(layer, change, "target_to_source" if change == "flow" else pyg.MeanAggregation())
        outputs.append(layer(x, edge_index))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("kind", ["GCNConv", "SGConv"])
@pytest.mark.parametrize("scripted", [False, True])
def test_a_cache_made_in_inference_mode_trains(kind, scripted):
    theirs, layer = twins(lambda nn: getattr(nn, kind)(WIDTH, 3, cached=True))
    layer = torch.jit.script(layer) if scripted else layer
    arguments = (features(NODES, WIDTH).detach(), messy_edges(NODES))
    with torch.inference_mode():
        layer(*arguments)
    torch.testing.assert_close(results(layer, arguments, []), results(theirs, arguments, []))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", ["GCNConv", "GraphConv"])
def test_a_trace_keeps_its_checks(kind):
    x, edge_index = torch.randn(NODES, WIDTH), torch.randint(NODES, (2, 300))
    graph, saved = Graph.from_edge_index(edge_index, NODES), io.BytesIO()
    layer = getattr(ours, kind)(WIDTH, 3)
    torch.jit.save(torch.jit.trace(layer, (x, graph, torch.rand(300))), saved)
    traced = torch.jit.load(io.BytesIO(saved.getvalue()))
    for _ in range(3):  # TorchScript optimises after its first runs
        with pytest.raises((RuntimeError, torch.jit.Error), match="one entry per edge"):
            traced(x, graph, torch.rand(364))
        with pytest.raises((RuntimeError, torch.jit.Error), match="different node counts"):
            traced(x.repeat(2, 1), graph, torch.rand(300))
        traced(x, graph, torch.rand(300))


@pytest.mark.parametrize("kind", ["GCNConv", "SGConv", "SAGEConv", "GraphConv"])
def test_a_scripted_layer_that_hands_over_loads_again(kind):
    theirs, layer = twins(lambda nn: getattr(nn, kind)(WIDTH, 3, aggr="std"))
    saved, x, edge_index = io.BytesIO(), features(NODES, WIDTH), messy_edges(NODES)
    torch.jit.save(torch.jit.script(layer), saved)
    loaded = torch.jit.load(io.BytesIO(saved.getvalue()))
    for graph in (edge_index, Graph.from_edge_index(edge_index, NODES)):
        torch.testing.assert_close(loaded(x, graph), theirs(x, edge_index))


@pytest.mark.parametrize("kind", ["GCNConv", "SAGEConv"])
def test_a_scripted_layer_calls_a_replaced_linear(kind):
    theirs, x, edge_index = (
        getattr(pyg, kind)(WIDTH, 3),
        torch.randn(NODES, WIDTH),
        messy_edges(NODES),
    )
    replacement = torch.nn.Sequential(torch.nn.Linear(WIDTH, 3), torch.nn.Tanh())
    setattr(theirs, "lin" if kind == "GCNConv" else "lin_r", replacement)
    expected = theirs(x, edge_index)
    torch.testing.assert_close(torch.jit.script(convert(theirs))(x, edge_index), expected)


@pytest.mark.parametrize("way", ["an instance", "fuse off", "aggr changed"])
def test_stored_values_count_only_where_they_do_in_pyg(way):
    aggr, outputs = pyg.MeanAggregation() if way == "an instance" else "mean", []
    arguments = (features(NODES, WIDTH), random_adj_t())
    for layer in twins(lambda nn: nn.SAGEConv(WIDTH, 3, aggr)):
        layer.fuse &= way != "fuse off"
        layer.aggr = "sum" if way == "aggr changed" else layer.aggr
        outputs.append(layer(*arguments))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_scatter_takes_any_index(reduce):
    messages, index = torch.tensor([[1.0], [10], [100], [1000]]), torch.tensor([0, 2, 1, 2])
    out = functional.scatter(messages.requires_grad_(), index, torch.empty(4, 0), reduce)
    last = {"sum": 1010, "mean": 505, "max": 1000, "min": 10}[reduce]
    assert out.flatten().tolist() == [1, 100, last, 0]
    shares = {"sum": (1, 1), "mean": (0.5, 0.5), "max": (0, 1), "min": (1, 0)}[reduce]
    grad = torch.autograd.grad(out.sum(), messages)[0]
    assert grad.flatten().tolist() == [1, shares[0], 1, shares[1]]


@pytest.mark.cpu_only
def test_scatter_refuses_an_index_past_its_targets():
    with pytest.raises(ValueError, match="target index 2"):
        functional.scatter(torch.ones(2, 1), torch.tensor([0, 2]), torch.empty(2, 0), "sum")
