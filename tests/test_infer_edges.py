"""``infer`` on message passing that is written as gathers and scatters."""

import random
from functools import reduce

import pytest
import torch
import torch_geometric.nn as pyg
from edge_code import WIDTH, model_of, random_source
from other_layers import LAYERS, inputs
from support import assert_near, run_python, star_edges
from test_infer import SMALL, plain
from torch import nn

from frontgi_torch import convert, infer

# The steps of a random program that mix the rows of edges, or that edit a constant after its use.
NOT_BY_ROWS = (".mean(0)", ".flip(0)", "e.add_(1)")


def check(function, x, nodes=(5, 0)):
    with torch.no_grad():
        expected = function(x)
    torch.testing.assert_close(infer([function], x, None, memory_budget=SMALL), expected)
    torch.testing.assert_close(infer([function], x, None, nodes=nodes), expected[[*nodes]])


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_is_right_or_refused(seed):
    random.seed(seed)
    source = random_source().rpartition("\n")[0] + "\n    return y"
    model, edges = model_of(source).eval(), random.choice([0, 1, 2, 9, 40, 5000])
    constants = torch.randn(edges, WIDTH).double(), torch.randn(edges).double()
    edge_index = torch.randint(8, (2, edges))
    try:
        check(lambda x: model(x, x.cos(), *constants, edge_index), torch.randn(9, WIDTH).double())
    except ValueError as error:
        writes_into_a_constant = "e * 1" in source and " += " in source
        assert writes_into_a_constant or any(step in source for step in NOT_BY_ROWS), (
            error,
            source,
        )


# The others take features by type or layer, sort them by relation or degree, or have hyperedges or faces.
TAKEN = sorted(
    {*LAYERS}
    - {"DNAConv", "HANConv", "HGTConv", "HEATConv", "MFConv", "MeshCNNConv", "HypergraphConv"}
)


@pytest.mark.parametrize("name", TAKEN)
def test_a_layer_without_a_drop_in(name):
    make, names = LAYERS[name]
    layer, given = make().double().eval(), inputs()
    for _ in ("stock", "converted"):
        check(lambda x: layer(*map((given | {"x": x}).get, names.split())), given["x"])
        convert(layer)


@pytest.mark.parametrize("make", [pyg.TransformerConv, pyg.GATConv, pyg.GENConv])
@pytest.mark.parametrize("edges", [0, 1, 6])
def test_converted_layers_on_very_few_edges(make, edges):
    layer, x, edge_index = convert(make(4, 8)), torch.randn(6, 4), torch.randint(6, (2, edges))
    assert_near(infer(layer, x, edge_index), plain(layer, x, edge_index), 64)


def test_a_softmax_reads_one_hop():
    chain, x = torch.stack([torch.arange(99), torch.arange(1, 100)]), torch.randn(100, 4)
    layer = convert(pyg.GATConv(4, 4))
    expected = plain(layer, x, chain)[[50]]
    x[:49] = x[51:] = torch.nan
    assert_near(infer(layer, x, chain, nodes=[50]), expected)


def test_a_hub_whose_messages_exceed_the_budget():
    (j, i), linear = star_edges(8000), nn.Linear(64, 64).double()
    check(lambda x: x.index_add(0, i, linear(x[j] - x[i]).tanh()), torch.randn(8001, 64).double())


def test_a_scatter_into_a_tensor_that_others_can_see_is_refused():
    (j, i), kept = torch.randint(6, (2, 20)), torch.zeros(6, 4)

    def through_a_view(x):
        out = torch.zeros(6, 4)
        first = out[:, :2]
        out.index_add_(0, i, x[j])
        return x[:, :2] + first

    for function in (through_a_view, lambda x: kept.index_add_(0, i, x[j])):
        with pytest.raises(ValueError, match="calls index_add_"):
            infer([function], torch.randn(6, 4), None)
    assert not kept.any()


@pytest.mark.cpu_only
def test_an_index_out_of_range_raises():
    ids, x = torch.tensor([0, 1, 6]), torch.randn(6, 4)
    for function in (lambda x: x[ids], lambda x: x.index_add(0, ids, x[ids % 6])):
        with pytest.raises(IndexError):
            infer([function], x, None)


@pytest.mark.cpu_only
def test_messages_and_their_sums_stay_within_the_budget(tmp_path):
    code = """
import sys, numpy as np, torch, frontgi_torch
from benchmarks.measure import timed_with_peak
from torch_geometric.utils import scatter
x, out = sys.argv[1] + "/x.npy", sys.argv[1] + "/out.npy"
np.save(x, np.ones((2**16, 512), "f4"))
def layer(h):
    return scatter((h[j] - h[i]).sigmoid(), i, 0, len(h))
j, i = torch.randint(9, (2, 20))
frontgi_torch.infer([layer], torch.ones(9, 512), None)  # torch imports more on first use
j, i = torch.randint(2**16, (2, 2**17))
run = lambda: frontgi_torch.infer([layer], x, None, out=out, memory_budget=2**26)
print(timed_with_peak(run, "cpu")[2])
"""
    assert 2**22 < int(run_python(code, tmp_path)) < 2**26


ONE, SOME = torch.tensor([3]), torch.tensor([0, 5, 2, 2, 1, 4])
REFUSED = {
    "merged axes": lambda x: torch.stack([x, -x]).view(12, 4)[SOME].view(-1, 6, 4).sum(0),
    "one row expanded": lambda x: x + x[ONE].expand(6, -1),
    "one row turned": lambda x: x + x[ONE].t().reshape(1, 4)[0 * SOME],
    "more rows": lambda x: torch.zeros(7, 4).index_add(0, SOME + 1, x)[1:],
    "no columns": lambda x: torch.cat([x, x[:, :0][SOME]], 1),
    "nested": lambda x: reduce(lambda m, _: m + m[SOME.repeat(2)], range(40), x[SOME.repeat(2)])[
        SOME
    ],
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("function", REFUSED.values(), ids=REFUSED)
def test_what_only_looks_like_a_gather_or_scatter_of_rows_is_refused(function):
    function(x := torch.randn(6, 4))
    with pytest.raises(ValueError, match="cannot be run on blocks"):
        infer([function], x, None)


def test_a_gather_keeps_the_strides_that_decide_what_is_a_copy():
    def function(x):
        rows = x.view(6, 2, 2).transpose(1, 2)[torch.arange(6).flip(0)]
        return (rows.contiguous().mul_(2) + rows).flatten(1)

    check(function, torch.randn(6, 4))
