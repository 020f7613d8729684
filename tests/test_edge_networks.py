"""EdgeConv and PointNetConv against PyG's, for each way in which their networks are taken apart."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges
from test_attention import LargestTensor
from test_clouds import reloaded
from torch.nn import ELU, GELU, BatchNorm1d, Dropout, LeakyReLU, Linear, ReLU, Sequential, Tanh
from torch.utils._pytree import tree_leaves, tree_map

from frontgi_torch import Graph, convert

SOURCES, TARGETS, WIDTH = 40, 25, 6
COLLAPSING = {
    "linear": lambda inputs: Linear(inputs, WIDTH),
    "relu": lambda inputs: Sequential(Linear(inputs, WIDTH, bias=False), ReLU(inplace=True)),
    "norm": lambda inputs: Sequential(Linear(inputs, WIDTH), BatchNorm1d(WIDTH, momentum=None)),
    "dgcnn": lambda inputs: Sequential(Linear(inputs, WIDTH), BatchNorm1d(WIDTH), LeakyReLU(0.2)),
    "bare norm": lambda inputs: Sequential(
        Linear(inputs, WIDTH), BatchNorm1d(WIDTH, affine=False, track_running_stats=False), ELU()
    ),
}
NETWORKS = COLLAPSING | {
    "falls": lambda inputs: Sequential(Linear(inputs, WIDTH), LeakyReLU(-0.5)),
    "gelu": lambda inputs: Sequential(Linear(inputs, WIDTH), GELU()),
    "dropout": lambda inputs: Sequential(Linear(inputs, WIDTH), Dropout(0.3)),
    "mlp": lambda inputs: pyg.MLP([inputs, 8, WIDTH]),
    "no linear first": lambda inputs: Sequential(Tanh(), Linear(inputs, WIDTH)),
}
LAYERS = {
    "edge": lambda net, aggr: pyg.EdgeConv(net(8), aggr),
    "wide edge": lambda net, aggr: pyg.EdgeConv(net(24), aggr),
    "point": lambda net, aggr: pyg.PointNetConv(net(7), Linear(WIDTH, 2), aggr=aggr),
    "positions": lambda net, aggr: pyg.PointNetConv(net(3), None, False, aggr=aggr),
}


def made(kind, network, aggr, dtype=torch.float64):
    stock = LAYERS[kind](NETWORKS[network], aggr).to(dtype)
    for parameter in stock.parameters():  # a norm's weights get both signs
        torch.nn.init.normal_(parameter)
    return stock, convert(copy.deepcopy(stock))


def called(layer, kind, x, pos, graph):
    if kind == "wide edge":
        return layer(tree_map(lambda rows: torch.cat([rows, 2 * rows, -rows], 1), x), graph)
    return layer(x, graph) if kind == "edge" else layer(x if kind == "point" else None, pos, graph)


def outcome(layer, kind, tensors, graph):
    torch.manual_seed(0)
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    out = called(layer, kind, tuple(leaves[:2]), tuple(leaves[2:]), graph)
    outer = torch.linspace(-1, 2, out.numel()).view_as(out).to(out.dtype)
    grads = torch.autograd.grad(out, [*leaves, *layer.parameters()], outer, materialize_grads=True)
    return out, grads, [*layer.buffers()]


def pairs(dtype=torch.float64):
    return [torch.randn(n, width).to(dtype) for width in (4, 3) for n in (SOURCES, TARGETS)]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("aggr", ["max", "min", "mean", "sum"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # only the first collapses
def test_outputs_gradients_and_statistics_are_pygs(kind, network, aggr, dtype):
    edge_index = messy_edges(SOURCES - 1, TARGETS).unique(dim=1)
    edge_index, tensors = edge_index[:, torch.randperm(edge_index.size(1))], pairs()
    tensors[0][-1] = tensors[2][-1] = torch.nan  # no edge reads it
    stock, ours = made(kind, network, aggr)
    tolerance = {"rtol": 1e-4, "atol": 2e-3} if dtype == torch.float32 else {}
    graphs = edge_index, Graph.from_edge_index(edge_index, (SOURCES, TARGETS))
    for training, graph in zip((True, False), graphs, strict=True):
        expected = outcome(stock.train(training), kind, tensors, edge_index)
        actual = outcome(
            ours.train(training).to(dtype), kind, [t.to(dtype) for t in tensors], graph
        )
        for mine, wanted in zip(*map(tree_leaves, (actual, expected)), strict=True):
            torch.testing.assert_close(mine, wanted.to(mine.dtype), **tolerance)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("network", COLLAPSING)
def test_a_collapsing_network_makes_no_tensor_of_edges_by_channels(kind, network):
    edge_index = torch.cartesian_prod(torch.arange(SOURCES), torch.arange(TARGETS)).t()
    layer = made(kind, network, "max", torch.float32)[1]
    with LargestTensor() as largest:
        outcome(layer, kind, pairs(torch.float32), edge_index)
    assert largest.elements < 3 * edge_index.size(1)


@pytest.mark.parametrize("network", ["relu", "dgcnn", "mlp"])
@pytest.mark.parametrize("kind", ["point", "positions"])
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e5), (torch.float64, 5e6)])
def test_points_far_from_the_origin_keep_their_precision(network, kind, dtype, offset):
    sides = torch.arange(SOURCES) % 2
    x, _, pos, _ = pairs(dtype)
    pos, edge_index = pos + offset * (1 - 2 * sides[:, None]), messy_edges(SOURCES).unique(dim=1)
    edge_index = edge_index[:, sides[edge_index[0]] == sides[edge_index[1]]]
    stock, ours = made(kind, network, "max", dtype)
    expected = outcome(stock.double(), kind, [x.double()] * 2 + [pos.double()] * 2, edge_index)
    actual = outcome(ours, kind, [x, x, pos, pos], edge_index)
    for mine, wanted in zip(*map(tree_leaves, (actual, expected)), strict=True):
        tolerance = 1e3 * torch.finfo(dtype).eps
        torch.testing.assert_close(mine, wanted.to(mine.dtype), rtol=tolerance, atol=tolerance)


def test_an_ensemble_keeps_each_members_statistics():
    x, edge_index, found = torch.randn(SOURCES, 4), messy_edges(SOURCES), []
    for layer in made("edge", "dgcnn", "max", torch.float32):
        state = torch.func.stack_module_state([layer, copy.deepcopy(layer)])
        call = torch.vmap(lambda *own: torch.func.functional_call(layer, own, (x, edge_index)))
        found.append([call(*state), state[1]])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("network", ["relu", "gelu"])
@pytest.mark.parametrize("kind", ["edge", "wide edge"])
@pytest.mark.parametrize("casts", [False, True])
def test_a_network_of_the_differences_alone_keeps_their_precision(kind, network, casts, device):
    layers, edge_index = made(kind, network, "max", torch.float32), messy_edges(SOURCES)
    x, tolerance = pairs(torch.float32)[0] + 1e4, 0.2 if casts else 1e-5
    for layer in layers:
        layer.nn[0].weight.data.chunk(2, 1)[0].zero_()
    with torch.autocast(device, torch.bfloat16, casts):
        found = [called(layer, kind, x, None, edge_index) for layer in layers]
    torch.testing.assert_close(*found, rtol=tolerance / 8, atol=tolerance)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("network", ["dgcnn", "mlp"])
def test_a_trace_serves_another_graph(network):
    def inputs(nodes):
        return torch.randn(nodes, 4), torch.randn(nodes, 3), messy_edges(nodes)

    stock, ours = (layer.eval() for layer in made("point", network, "max", torch.float32))
    other = inputs(30)
    torch.testing.assert_close(torch.jit.trace(ours, inputs(20))(*other), stock(*other))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("network", ["dgcnn", "mlp"])
def test_scripted_and_without_edges(kind, network):
    stock, ours = (layer.eval() for layer in made(kind, network, "max"))
    x, _, pos, _ = pairs()
    for edge_index in (messy_edges(SOURCES), messy_edges(SOURCES)[:, :0]):
        for form in (ours, reloaded(ours)):
            expected = called(stock, kind, x, pos, edge_index)
            torch.testing.assert_close(called(form, kind, x, pos, edge_index), expected)
