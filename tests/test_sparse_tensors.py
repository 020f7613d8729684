"""The layers on a ``torch_sparse.SparseTensor``, and torch_scatter's functions once captured.

Pip has to compile both packages, so ``make test-extensions`` runs these.
"""

import copy
import itertools

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from torch import nn

from frontgi_torch import conversion_report, convert

torch_sparse = pytest.importorskip("torch_sparse")
torch_scatter = pytest.importorskip("torch_scatter")

pytestmark = pytest.mark.cpu_only

NODES = 20
LAYERS = {
    **{
        f"gcn {improved} {cached} {loops}": lambda o=(improved, cached, loops): pyg.GCNConv(
            6, 4, *o
        )
        for improved, cached, loops in itertools.product([False, True], repeat=3)
    },
    "unnormalised": lambda: pyg.GCNConv(6, 4, normalize=False),
    "sage": lambda: pyg.SAGEConv(6, 4),
    "sage max": lambda: pyg.SAGEConv(6, 4, "max", root_weight=False),
    "gin": lambda: pyg.GINConv(nn.Linear(6, 4), 0.2),
    "graph": lambda: pyg.GraphConv(6, 4, "mean"),
    "sg": lambda: pyg.SGConv(6, 4, 2),
    "ssg": lambda: pyg.SSGConv(6, 4, 0.1, 2),
    "appnp": lambda: pyg.APPNP(3, 0.1),
    "cached appnp": lambda: pyg.APPNP(3, 0.1, cached=True),
    "lg": pyg.LGConv,
    "tag": lambda: pyg.TAGConv(6, 4),
    "mixhop": lambda: pyg.MixHopConv(6, 4),
    "arma": lambda: pyg.ARMAConv(6, 4),
    "gated": lambda: pyg.GatedGraphConv(6, 2),
    "gat": lambda: pyg.GATConv(6, 4, 2, dropout=0.3),
    "gatv2": lambda: pyg.GATv2Conv(6, 4, 2),
    "transformer": lambda: pyg.TransformerConv(6, 6, dropout=0.3),
}


def adjacency(has_values, repeats, targets=NODES):
    edge_index = messy_edges(NODES, targets)
    source, target = edge_index if repeats else edge_index.unique(dim=1)
    values = torch.rand(len(source)).double() + 0.1 if has_values else None
    return torch_sparse.SparseTensor(target, None, source, values, (targets, NODES))


def outcome(layer, x, *graph):
    torch.manual_seed(0)
    out = layer(x := x.clone().requires_grad_(), *graph)
    return out, torch.autograd.grad(
        out.sin().sum(), [x, *layer.parameters()], materialize_grads=True
    )


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("has_values", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_gives_what_pygs_does(name, has_values, repeats):
    if (name, has_values) == ("transformer", True):
        pytest.skip("PyG's own layer cannot add these values to its messages")
    stock = LAYERS[name]().double()
    ours = convert(copy.deepcopy(stock))
    for _ in range(2):  # a cached layer keeps the first
        given = torch.randn(NODES, 6).double(), adjacency(has_values, repeats)
        torch.testing.assert_close(outcome(ours, *given), outcome(stock, *given))
    is_handed_over = name.startswith("gat") and name != "gated" and (has_values or repeats)
    assert (conversion_report(ours)[0].status == "swapped") != is_handed_over


def test_a_sampled_block_and_an_ignored_edge_weight():
    x, adj_t = torch.randn(NODES, 6), adjacency(False, True, 8)
    stock = pyg.SAGEConv(6, 4)
    with operators_run() as ran:
        torch.testing.assert_close(
            convert(copy.deepcopy(stock))((x, x[:8]), adj_t), stock((x, x[:8]), adj_t)
        )
    assert any(name.startswith("frontgi::") for name in ran)
    stock, adj_t = pyg.GCNConv(6, 4), adjacency(False, True)
    weight = torch.rand(adj_t.nnz())
    torch.testing.assert_close(
        convert(copy.deepcopy(stock))(x, adj_t, weight), stock(x, adj_t, weight)
    )


@pytest.mark.parametrize("model", [pyg.GCN, pyg.GraphSAGE])
def test_a_whole_model_is_captured_and_scripted(model):
    stock = model(6, 8, 2, norm="batch_norm").double()
    ours, given = (
        convert(copy.deepcopy(stock), capture=True),
        (torch.randn(NODES, 6).double(), adjacency(False, True)),
    )
    expected = outcome(stock, *given)
    torch.testing.assert_close(outcome(ours, *given), expected)
    assert conversion_report(ours).capture.startswith("captured"), conversion_report(ours).capture
    given = given[0].float(), given[1]  # scripted, torch_sparse takes no other dtype
    torch.testing.assert_close(
        torch.jit.script(ours.float().convs[0])(*given), stock.float().convs[0](*given)
    )


class Scattering(nn.Module):
    def forward(self, x, edge_index):
        j, i = edge_index
        gates = (x[j] * x[i]).sigmoid()
        return torch_scatter.scatter_add(
            gates * x[j], i, 0, dim_size=len(x)
        ) + torch_scatter.scatter_mean(gates, i, 0, dim_size=len(x))


def test_the_sums_of_torch_scatter_are_recognised():
    given = torch.randn(NODES, 6).double(), messy_edges(NODES)
    outcome(ours := convert(Scattering(), capture=True), *given)
    with operators_run() as ran:
        actual = outcome(ours, *given)
    torch.testing.assert_close(actual, outcome(Scattering(), *given))
    assert "frontgi::_formula" in ran and "aten::index" not in ran
