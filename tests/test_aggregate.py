import pytest
import torch
from support import FLOATS, assert_near, csr_edges, messy_edges, reference_aggregate, star_edges

import frontgi_torch
from frontgi_torch import Graph, ops

REDUCTIONS = ["sum", "mean", "max", "min"]
# One either side of every vector and register block.
WIDTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 100, 127, 128, 129, 200,
          255, 256, 257, 385]  # fmt: skip


def every_option(nodes, width, reduce, dtype, edge_index=None):
    edge_index = messy_edges(nodes) if edge_index is None else edge_index
    real = torch.promote_types(dtype, torch.float32)
    factors = {
        name: torch.rand(nodes, dtype=real)
        for name in ("source_scale", "target_scale", "loop_weight")
    }
    edges = csr_edges(
        edge_index,
        nodes,
        reduce=reduce,
        edge_weight=torch.randn(edge_index.size(1), dtype=real),
        **factors,
    )
    x, root = torch.randn(2, nodes, width, dtype=dtype)
    return x, edges, root, torch.randn(nodes, dtype=real), torch.randn(width, dtype=real), "relu"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_every_width_matches_float64(isa, strategy, reduce, dtype):
    for width in WIDTHS:
        bipartite = (
            torch.randn(30, width, dtype=dtype),
            csr_edges(messy_edges(30, 19), (30, 19), reduce=reduce),
        )
        for arguments in (bipartite, every_option(23, width, reduce, dtype)):
            out = ops.aggregate(*arguments)
            assert out.dtype == dtype
            assert_near(out, reference_aggregate(*arguments))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("leaves", [4095, 4096, 4097, 10_000])
def test_hubs_match_float64(isa, strategy, reduce, leaves):
    edge_index = torch.cat([star_edges(leaves), star_edges(leaves) % 3], 1)
    arguments = every_option(leaves + 1, 37, reduce, torch.float32, edge_index)[:-1]
    assert_near(ops.aggregate(*arguments), reference_aggregate(*arguments), 200)


def test_a_million_leaves_sum_close_to_float64():
    x = torch.rand(1_000_001, 4)
    out = frontgi_torch.aggregate(x, star_edges(1_000_000))
    torch.testing.assert_close(out[0].double(), x[1:].double().sum(0), rtol=2e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [1, 4, 64])
def test_every_16_bit_value_converts_as_in_torch(isa, dtype, width):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, width)
    edges = ops.edges.identity_edges(x)
    for factor in (1.0, 1.0005, 0.37, 3.0):
        scaled = ops.aggregate(x, edges._replace(edge_weight=torch.full((len(x),), factor)))
        torch.testing.assert_close(
            scaled, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_reaches_only_the_receivers(isa, reduce):
    edge_index = messy_edges(40)
    x = torch.randn(40, 20)
    x[3] = torch.nan
    receives = torch.zeros(40, dtype=torch.bool).index_fill(
        0, edge_index[1, edge_index[0] == 3], True
    )
    assert receives.any()
    assert torch.equal(
        frontgi_torch.aggregate(x, edge_index, reduce).isnan(), receives[:, None].expand(-1, 20)
    )


def test_a_replaced_loop_is_skipped_not_weighted_zero():
    edges = csr_edges(
        torch.tensor([[0], [0]]),
        1,
        edge_weight=torch.tensor([torch.inf]),
        loop_weight=torch.tensor([2.0]),
    )
    assert ops.aggregate(torch.tensor([[3.0]]), edges).item() == 6


def test_max_keeps_negative_and_infinite_values_and_gives_zero_without_neighbours(isa):
    x = torch.tensor([[-2.0, -torch.inf], [-1.0, -torch.inf], [5.0, 5.0]])
    out = frontgi_torch.aggregate(x, torch.tensor([[0, 1], [2, 2]]), "max")
    assert out.tolist() == [[0, 0], [0, 0], [-1, -torch.inf]]


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("value", [0.0, 1.0, -torch.inf, torch.inf, torch.nan])
@pytest.mark.parametrize("leaves", [3, 9000])
def test_the_first_of_tied_neighbours_takes_the_gradient(isa, reduce, value, leaves):
    order = torch.randperm(leaves) + 1
    x = torch.full((leaves + 1, 9), value, requires_grad=True)
    frontgi_torch.aggregate(x, torch.stack([order, torch.zeros_like(order)]), reduce)[
        0
    ].sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x).index_fill(0, order[:1], 1))


def misaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view_as(tensor)


DRESSES = {
    "transposed": lambda t: t.t().contiguous().t(),
    "every other": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "padded rows": lambda t: torch.cat([t, t], -1)[..., : t.size(-1)],
    "misaligned": misaligned,
}


@pytest.mark.parametrize("dress", DRESSES.values(), ids=DRESSES)
@pytest.mark.parametrize("index_dtype", [torch.int16, torch.int32, torch.int64])
def test_strides_and_index_types_change_nothing(strategy, dress, index_dtype):
    edge_index = messy_edges(30)
    x, weight = torch.randn(30, 35), torch.randn(edge_index.size(1))
    expected = frontgi_torch.aggregate(x, edge_index, "sum", weight)
    assert torch.equal(
        frontgi_torch.aggregate(dress(x), dress(edge_index.to(index_dtype)), "sum", dress(weight)),
        expected,
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 20), (30, 1)])
def test_expanded_features(shape):
    x, edge_index = torch.randn(shape).expand(30, 20), messy_edges(30)
    assert torch.equal(
        frontgi_torch.aggregate(x, edge_index), frontgi_torch.aggregate(x.contiguous(), edge_index)
    )


def test_int64_csr_gives_the_same_bits():
    x, edges, *rest = every_option(30, 20, "sum", torch.float32)
    wide = edges._replace(rowptr=edges.rowptr.long(), col=edges.col.long())
    assert torch.equal(ops.aggregate(x, wide, *rest), ops.aggregate(x, edges, *rest))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("nodes", [0, 3])
def test_graphs_without_edges(strategy, reduce, nodes):
    x = torch.randn(nodes, 5, requires_grad=True)
    out = frontgi_torch.aggregate(x, torch.empty(2, 0, dtype=torch.long), reduce)
    out.sum().backward()
    assert torch.equal(out, torch.zeros(nodes, 5))
    assert torch.equal(x.grad, torch.zeros(nodes, 5))


def test_the_last_row_past_2_to_the_31_elements():
    nodes, width = 2**21 + 8, 1024
    x = torch.empty(nodes, width, dtype=torch.bfloat16)  # untouched pages cost nothing on the CPU
    x[-2:] = torch.randn(2, width)
    out = frontgi_torch.aggregate(x, torch.tensor([[nodes - 2, nodes - 1], [nodes - 1, 0]]))
    assert torch.equal(out[-1], x[-2])
    assert torch.equal(out[0], x[-1])


def test_an_edited_edge_index_gives_the_new_graph():
    x, edge_index = torch.eye(3), torch.tensor([[0], [1]])
    assert frontgi_torch.aggregate(x, edge_index)[1, 0] == 1
    edge_index.data[1, 0] = 2  # leaves the version counter alone, as NumPy does
    assert frontgi_torch.aggregate(x, edge_index).nonzero().tolist() == [[2, 0]]


def test_batched_features_and_every_graph_form():
    edge_index, x = messy_edges(20, 12), torch.randn(2, 3, 20, 5)
    adj = torch.zeros(12, 20).index_put(
        (edge_index[1], edge_index[0]), torch.tensor(1.0), accumulate=True
    )
    for graph in (
        edge_index,
        Graph.from_edge_index(edge_index, (20, 12)),
        adj.to_sparse(),
        Graph.from_adj_t(adj.to_sparse_csc()),
    ):
        assert_near(frontgi_torch.aggregate(x, graph, num_targets=12), adj.double() @ x.double())
