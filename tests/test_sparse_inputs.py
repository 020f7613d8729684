"""Sparse matrices and ``EdgeIndex`` are read as PyG reads them, whatever their flags claim."""

import pytest
import torch
import torch_geometric.nn as pyg
from drop_ins import CASES, NODES, WIDTH, Case, on_a_pair, on_wide_edges
from support import messy_edges
from test_touched_models import gradients
from torch_geometric import EdgeIndex

import frontgi_torch.nn
from frontgi_torch import Graph

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:Converting sparse tensor")]


def plainly(layer, x, graph, weight):
    return layer(x, graph)


def with_a_start(layer, x, graph, weight):
    return layer(x, x.cos(), graph)


LAYERS = {
    **{
        name: CASES[name]._replace(call=plainly)
        for name in CASES
        if name.split()[0] in ("gcn", "sage", "graph", "gin", "sgc", "lgc", "ssg", "tag", "arma")
        or name
        in ("gat", "gatv2", "transformer", "appnp", "gated", "mixhop", "edge collapsed", "pna")
    },
    "gcn mean": Case(lambda nn: nn.GCNConv(WIDTH, 3, aggr="mean"), plainly),
    "sgc mean": Case(lambda nn: nn.SGConv(WIDTH, 3, aggr="mean"), plainly),
    "gcn without loops": Case(lambda nn: nn.GCNConv(WIDTH, 3, add_self_loops=False), plainly),
    "gcn as it is": Case(lambda nn: nn.GCNConv(WIDTH, 3, normalize=False), plainly),
    "sgc without loops": Case(lambda nn: nn.SGConv(WIDTH, 3, add_self_loops=False), plainly),
    "gcn2 as it is": Case(lambda nn: nn.GCN2Conv(WIDTH, 0.1, normalize=False), with_a_start),
    "lgc as it is": Case(lambda nn: nn.LGConv(False), plainly),
    "gat dropout": Case(lambda nn: nn.GATConv(WIDTH, 3, 2, dropout=0.4), plainly),
    "gat without loops": Case(lambda nn: nn.GATConv(WIDTH, 3, 2, True, 0.2, 0.4, False), on_a_pair),
    "transformer dropout": Case(lambda nn: nn.TransformerConv(WIDTH, 3, dropout=0.4), plainly),
    "gine": CASES["gine"]._replace(call=on_wide_edges),
}


def in_order(entries, axis):
    return entries[:, entries[axis].argsort(stable=True)]


def compressed(make, entries, axis, values, size):
    entries = in_order(entries, axis)
    offsets = torch.searchsorted(entries[axis].contiguous(), torch.arange(size[axis] + 1))
    return make(offsets, entries[1 - axis].clone(), values, size)


def sorted_coo(entries, values, size):
    return torch.sparse_coo_tensor(in_order(in_order(entries, 1), 0), values, size)


FORMS = {
    "sorted COO": sorted_coo,
    "sorted COO, marked": lambda *parts: sorted_coo(*parts)._coalesced_(True),
    "CSR": lambda entries, *rest: compressed(torch.sparse_csr_tensor, entries, 0, *rest),
    "CSC": lambda entries, *rest: compressed(torch.sparse_csc_tensor, entries, 1, *rest),
    "EdgeIndex": lambda entries, values, size: EdgeIndex(
        entries.flip(0).contiguous(), sparse_size=size[::-1]
    ),
}


def outcome(case, library, x, graph, weight):
    layer, x = case.build(library), x.clone().requires_grad_()
    out = case.call(layer, x, graph, weight)
    return out, gradients(layer, out, x)


@pytest.mark.parametrize("name", LAYERS)
def test_repeated_entries_and_rectangles_give_pygs_result(name):
    case, x, compared = LAYERS[name], torch.randn(NODES, WIDTH).double(), 0
    for form, make in FORMS.items():
        for targets in (NODES, 11):
            entries = messy_edges(NODES, targets).flip(0)
            if "max" in name or name in ("edge collapsed", "pna", "sage statistics"):
                entries = entries.unique(dim=1)  # ties have a rule of ours
            values = torch.rand(entries.size(1)).double() + 0.1
            graphs = [make(entries, values, (targets, NODES)) for _ in range(2)]
            try:
                expected = outcome(case, pyg, x, graphs[0], values)
            except (AssertionError, RuntimeError, ValueError, IndexError):
                continue  # PyG refuses this form, and ours need not
            actual = outcome(case, frontgi_torch.nn, x, graphs[1], values)
            torch.testing.assert_close(
                actual, expected, msg=lambda text: f"{form}, {targets}: {text}"
            )
            compared += 1
    assert compared > 0


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "lgc", "gat", "transformer"])
@pytest.mark.parametrize("prepare", [lambda adj_t: adj_t, Graph.from_adj_t])
def test_an_unsorted_matrix_that_claims_to_be_coalesced(name, prepare):
    entries, x = messy_edges(NODES).unique(dim=1), torch.randn(NODES, WIDTH).double()
    order, values = torch.randperm(entries.size(1)), torch.rand(entries.size(1)).double()
    honest = torch.sparse_coo_tensor(entries, values, (NODES, NODES)).coalesce()
    marked = torch.sparse_coo_tensor(entries[:, order], values[order], (NODES, NODES))
    torch.testing.assert_close(
        outcome(LAYERS[name], frontgi_torch.nn, x, prepare(marked._coalesced_(True)), None),
        outcome(LAYERS[name], pyg, x, honest, None),
    )
