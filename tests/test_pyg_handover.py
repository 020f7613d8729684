"""What has no kernel goes to PyG's message passing, and sub-modules that are not plain are called."""

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, operators_run, run_python
from test_pyg_layers import LAYERS, NODES, WIDTH, features, twins
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch.nn as ours
from frontgi_torch import Graph, conversion_report

BASIC = ["gcn", "sage", "gin", "sgc"]


def assert_handed_over(theirs, layer, x, edge_index, *rest):
    expected = theirs(x, edge_index, *rest)
    with operators_run() as names:
        torch.testing.assert_close(layer(x, edge_index, *rest), expected)
    assert not any(name.startswith("frontgi::") for name in names)


def decompose(layer):
    layer.decomposed_layers = 2


CHANGES = {
    "message hook": lambda layer: layer.register_message_forward_hook(
        lambda _, inputs, out: 2 * out
    ),
    "aggregate hook": lambda layer: layer.register_aggregate_forward_hook(
        lambda _, inputs, out: out + 1
    ),
    "propagate hook": lambda layer: layer.register_propagate_forward_hook(
        lambda _, inputs, out: -out
    ),
    "aggregator hook": lambda layer: layer.aggr_module.register_forward_hook(
        lambda _, inputs, out: -out
    ),
    "decomposed": decompose,
}


@pytest.mark.parametrize("name", BASIC)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_observed_layers(name, change):
    theirs, layer = twins(LAYERS[name])
    change(theirs)
    change(layer)
    x, edge_index = features(NODES, WIDTH).detach(), messy_edges(NODES)
    if change is decompose and name in ("sage", "gin"):
        # PyG itself cannot decompose a pair.
        assert "decomposed_layers" in conversion_report(layer)[0].status
        return
    assert_handed_over(theirs, layer, x, edge_index)
    torch.testing.assert_close(
        layer(x, Graph.from_edge_index(edge_index, NODES)), theirs(x, edge_index)
    )


@pytest.mark.parametrize("name", BASIC)
def test_explanation_masks(name):
    theirs, layer = twins(LAYERS[name])
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    unmasked, mask = layer(x, edge_index), torch.randn(edge_index.size(1))
    for module in (theirs, layer):
        set_masks(module, mask, edge_index)
    assert_handed_over(theirs, layer, x, edge_index)
    assert not torch.allclose(layer(x, edge_index), unmasked)


@pytest.mark.parametrize("aggr", ["mul", "softmax", ["mean", "mul"]])
def test_other_aggregators_also_scripted(aggr):
    theirs, layer = twins(lambda nn: nn.SAGEConv(WIDTH, 4, aggr=aggr))
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    assert_handed_over(theirs, layer, x, edge_index)
    if isinstance(aggr, list):
        return  # PyG scripts a list only in the first instance of a class
    torch.testing.assert_close(
        torch.jit.script(layer)(x, Graph.from_edge_index(edge_index, NODES)), theirs(x, edge_index)
    )


@pytest.mark.cpu_only
def test_the_order_of_conversion_does_not_decide_what_a_layer_can_hand_over():
    code = """
import torch, torch_geometric.nn as pyg, frontgi_torch
x, adj_t = torch.randn(5, 4), torch.rand(5, 5).to_sparse_csr()
for cls in (pyg.SAGEConv, pyg.GraphConv, pyg.GCNConv):
    watched, unusual = cls(4, 4), cls(4, 4, aggr="mul")
    watched.register_propagate_forward_hook(lambda *_: None)
    expected = watched(x, adj_t)
    frontgi_torch.convert(torch.nn.ModuleList([unusual, watched]))
    print(watched(x, adj_t).equal(expected), unusual.fuse)
"""
    assert run_python(code) == "True False\n" * 3


def test_a_graph_from_a_matrix_goes_back_to_one():
    theirs, layer = twins(LAYERS["gcn"])
    layer.register_propagate_forward_hook(lambda *_: None)
    x, adj_t = features(NODES, WIDTH), to_torch_csr_tensor(messy_edges(NODES), size=NODES).double()
    torch.testing.assert_close(layer(x, Graph.from_adj_t(adj_t)), theirs(x, adj_t))


def test_other_node_axis_promoting_weights_and_reversed_pairs():
    edge_index = messy_edges(NODES)
    assert_handed_over(
        *twins(lambda nn: nn.SAGEConv(WIDTH, 4, node_dim=0)), features(NODES, 2, WIDTH), edge_index
    )
    weight = torch.ones(edge_index.size(1), dtype=torch.float64)
    assert_handed_over(
        *twins(LAYERS["gcn"], torch.float32), torch.randn(NODES, WIDTH), edge_index, weight
    )
    assert_handed_over(
        *twins(LAYERS["sage reversed"]),
        (features(NODES, WIDTH), features(NODES, WIDTH)),
        edge_index,
    )


class TheirSquares(pyg.SAGEConv):
    def message(self, x_j):
        return x_j * x_j


class OurSquares(ours.SAGEConv):
    def message(self, x_j):
        return x_j * x_j


class OurRenamed(ours.SAGEConv):
    pass


def test_a_subclass_is_fused_unless_it_overrides_a_stage():
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    assert_handed_over(
        *twins(lambda nn: (TheirSquares if nn is pyg else OurSquares)(WIDTH, 4)), x, edge_index
    )
    with operators_run() as names:
        OurRenamed(WIDTH, WIDTH).double()(x, edge_index)
    assert "frontgi::aggregate_update" in names


@pytest.mark.parametrize("name", [*BASIC, "sage projected", "gin mlp"])
@pytest.mark.parametrize("kind", ["hook", "parametrisation"])
def test_linears_that_are_not_plain_are_called(name, kind):
    theirs, layer = (module.eval() for module in twins(LAYERS[name]))
    for module in [*theirs.modules(), *layer.modules()]:
        if type(module).__name__ == "Linear" and kind == "hook":
            module.register_forward_hook(lambda _, inputs, out: out.tanh())
        elif type(module).__name__ == "Linear":
            torch.nn.utils.parametrize.register_parametrization(module, "weight", torch.nn.Tanh())
    x, edge_index = features(NODES, WIDTH), messy_edges(NODES)
    with operators_run() as names:
        out = layer(x, edge_index)
    torch.testing.assert_close(out, theirs(x, edge_index))
    assert "frontgi::aggregate" in names
