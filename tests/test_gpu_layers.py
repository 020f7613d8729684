"""The paths that only a GPU takes through a converted model, against the stock model.

They run on the emulated kernels too, and give the same values on the CPU.
"""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from support import assert_near, messy_edges, star_edges
from torch import nn

import frontgi_torch
import frontgi_torch.nn
from frontgi_torch import Graph

pytestmark = pytest.mark.usefixtures("no_size_is_too_small")

NODES = 300


def edges_with_a_hub(count=1500):
    return torch.cat([messy_edges(NODES, edges=count), star_edges(NODES - 1)], 1)


def weights_of(edge_index):
    """A node's repeated loops weigh the same, since PyG keeps any one of them on a GPU."""
    return torch.rand(edge_index.size(1)).masked_fill(edge_index[0] == edge_index[1], 0.3)


def outcome(model, call, x):
    """The result, the gradients, and the buffers afterwards."""
    x = x.detach().requires_grad_()
    out = call(model, x)
    weights = torch.linspace(-1, 1, out.numel()).view_as(out).sin().to(out.dtype)
    grads = torch.autograd.grad(out, [x, *model.parameters()], weights, materialize_grads=True)
    return [out, grads[0], torch.cat([grad.flatten() for grad in grads]), *model.buffers()]


def assert_like_stock(stock, call, x, roundings=2048):
    ours = frontgi_torch.convert(copy.deepcopy(stock))
    for found, right in zip(outcome(ours, call, x), outcome(stock, call, x), strict=True):
        assert found.dtype == right.dtype
        if right.is_floating_point():
            assert_near(found, right, roundings)
        else:
            assert torch.equal(found, right)


NETWORKS = {
    "batch norm": lambda w: [nn.BatchNorm1d(w), nn.ReLU()],
    "average": lambda w: [nn.BatchNorm1d(w, momentum=None, affine=False), nn.GELU()],
    "untracked": lambda w: [nn.BatchNorm1d(w, track_running_stats=False)],
    "fixed": lambda w: [nn.BatchNorm1d(w).eval(), nn.SiLU()],
    "layer norm": lambda w: [nn.LayerNorm(w), nn.ELU()],
    "relu": lambda w: [nn.ReLU(inplace=True)],
    "leaky": lambda w: [nn.LeakyReLU(0.2)],
}


def gin_with(name, width):
    parts = [nn.Linear(8, width), *NETWORKS[name](width), nn.Linear(width, width)]
    return pyg.GINConv(nn.Sequential(*parts, *NETWORKS[name](width)), aggr="mean")


@pytest.mark.parametrize("width", [5, 36])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_products_bias_goes_through_the_epilogue(name, width):
    edge_index = edges_with_a_hub()
    assert_like_stock(gin_with(name, width), lambda m, x: m(x, edge_index), torch.randn(NODES, 8))


@pytest.mark.parametrize("name", NETWORKS)
def test_the_epilogues_second_derivative(name):
    edge_index = messy_edges(40)

    def penalty(model, x):
        (slope,) = torch.autograd.grad(model(x, edge_index).sin().sum(), x, create_graph=True)
        return slope

    assert_like_stock(gin_with(name, 6).double(), penalty, torch.randn(40, 8).double(), 1 << 16)


@pytest.mark.parametrize("cls", [pyg.GCN, pyg.GraphSAGE, pyg.GIN])
@pytest.mark.parametrize("widths", [(13, 7, 3), (3, 9, 14)])
def test_odd_widths_are_padded_inside_a_layer_only(cls, widths):
    edge_index = edges_with_a_hub()

    def call(model, x):
        out = model(x, edge_index)
        assert out.is_contiguous() and out._base is None
        return out

    assert_like_stock(cls(widths[0], widths[1], 2, widths[2]), call, torch.randn(NODES, widths[0]))


class Editing(nn.Module):
    def __init__(self, edit):
        super().__init__()
        self.convs, self.edit = nn.ModuleList(pyg.GCNConv(4, 4) for _ in range(3)), edit

    def forward(self, x, edge_index):
        for index, conv in enumerate(self.convs):
            x = conv(x, edge_index).tanh()
            if index == 1:
                self.edit(edge_index)
        return x


@pytest.mark.parametrize("count", [200, 1500, 40_000])
@pytest.mark.parametrize("hidden", [False, True])
def test_an_edit_between_layers_is_seen_whether_or_not_torch_counts_it(count, hidden):
    edge_index = edges_with_a_hub(count)

    def edit(ids):
        (ids.data if hidden else ids)[1, ::3] = 7

    assert_like_stock(Editing(edit), lambda m, x: m(x, edge_index.clone()), torch.randn(NODES, 4))


@pytest.mark.parametrize("order", ["by target", "by source", "sources only", "none"])
@pytest.mark.parametrize("count", [200, 40_000])
def test_sorted_edges_give_what_unsorted_ones_do(order, count):
    edge_index = edges_with_a_hub(count)
    source, target = edge_index
    keys = {"by target": target, "by source": source * NODES + target, "sources only": source}
    edge_index = edge_index[:, keys[order].argsort()] if order in keys else edge_index
    weight, stock = weights_of(edge_index), pyg.GCN(4, 4, 2)
    assert_like_stock(stock, lambda m, x: m(x, edge_index, weight), torch.randn(NODES, 4))


def test_a_prepared_graph_may_be_refilled_in_place():
    """As the static inputs of a CUDA graph are. Its tasks, and its lack of long rows, are then stale."""
    count, x = 6000, torch.randn(NODES, 8)
    even = torch.stack([torch.randint(NODES, (count,)), torch.arange(count) % NODES])
    uneven = torch.stack([even[0], (torch.rand(count) ** 6 * NODES).long()])
    for first, second in ((even, uneven), (uneven, even)):
        graph = Graph.from_edge_index(first, NODES)
        for part, new in zip(graph, Graph.from_edge_index(second, NODES), strict=True):
            part.copy_(new)
        right = torch.zeros_like(x).double().index_add_(0, second[1], x[second[0]].double())
        assert_near(frontgi_torch.aggregate(x, graph), right, 64)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", ["add", "mean", "max"])
def test_pooling_a_large_batch(name, shuffled):
    batch = torch.arange(40_000) // 900 * 2  # every other graph is empty
    batch = batch[torch.randperm(len(batch))] if shuffled else batch
    x = torch.randn(len(batch), 2, dtype=torch.float64, requires_grad=True)
    ours, right = (getattr(m, f"global_{name}_pool")(x, batch) for m in (frontgi_torch.nn, pyg))
    assert_near(ours, right, 256)
    assert_near(*(torch.autograd.grad(out.sin().sum(), x)[0] for out in (ours, right)), 1 << 14)


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}])
@pytest.mark.parametrize("relations", [1, 7, 200])
def test_relations_of_very_different_sizes(relations, options):
    edge_index = edges_with_a_hub()
    types = (torch.rand(edge_index.size(1)) ** 4 * relations).long()
    stock = pyg.RGCNConv(6, 4, relations, **options)
    assert_like_stock(stock, lambda m, x: m(x, edge_index, types), torch.randn(NODES, 6))


ATTENTION = [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv]


@pytest.mark.parametrize("shape", [(1, 4), (8, 8), (3, 12), (2, 128), (5, 40)])
@pytest.mark.parametrize("cls", ATTENTION)
def test_attention_in_one_pass(cls, shape):
    edge_index, (heads, channels) = edges_with_a_hub(), shape
    stock = cls(6, channels, heads)
    assert_like_stock(stock, lambda m, x: m(x, edge_index), 3 * torch.randn(NODES, 6))


@pytest.mark.parametrize("targets", [100, NODES + 50])
@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GATConv((6, 6), 8, 2, concat=False),
        lambda: pyg.GATConv(6, 8, 2, add_self_loops=False),
        lambda: pyg.GATv2Conv(6, 8, 2, share_weights=True),
        lambda: pyg.TransformerConv(6, 8, 2, beta=True),
    ],
)
def test_attention_between_two_sets(make, targets):
    edge_index = edges_with_a_hub()
    edge_index[1] %= targets

    def call(model, x):
        return model((x[:NODES], x[-targets:]), edge_index)

    assert_like_stock(make(), call, torch.randn(NODES + 50, 6))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cls", ATTENTION)
def test_attention_in_16_bits(cls, dtype):
    """The projections are exact, since a rounded one can cross the leaky ReLU's kink."""
    edge_index, x = edges_with_a_hub(), torch.randint(-2, 3, (NODES, 6)).to(dtype)
    stock = cls(6, 8, 2).to(dtype)
    for parameter in stock.parameters():
        parameter.data.mul_(8).round_().div_(8)
    ours = outcome(frontgi_torch.convert(copy.deepcopy(stock)), lambda m, x: m(x, edge_index), x)
    right = outcome(stock.double(), lambda m, x: m(x, edge_index), x.double())
    for found, expected in zip(ours, right, strict=True):
        assert_near(found, expected, 16)


@pytest.mark.parametrize("cls", ATTENTION)
def test_one_pass_drops_what_stored_weights_would(cls, monkeypatch):
    edge_index, x = edges_with_a_hub(), torch.randn(NODES, 6)
    layer = frontgi_torch.convert(cls(6, 8, 3, dropout=0.4))

    def call(model, x):
        torch.manual_seed(1)
        return model(x, edge_index)

    def penalty(model, x):
        return torch.autograd.grad(call(model, x).sin().sum(), x, create_graph=True)[0]

    in_one_pass = outcome(layer, call, x) + outcome(layer, penalty, x)
    monkeypatch.setattr("frontgi_torch.ops.gpu_attention.fits", lambda *_: False)
    stored = outcome(layer, call, x) + outcome(layer, penalty, x)
    for found, right in zip(in_one_pass, stored, strict=True):
        assert_near(found, right, 2048)


@pytest.mark.parametrize("cls", ATTENTION)
def test_attention_spreads_nan_as_stock_does(cls):
    edge_index, x = edges_with_a_hub(600), torch.randn(NODES, 6)
    x[17, 2] = torch.nan
    stock = cls(6, 8, 2)
    ours = frontgi_torch.convert(copy.deepcopy(stock))
    assert torch.equal(ours(x, edge_index).isnan(), stock(x, edge_index).isnan())


@pytest.mark.parametrize(("width", "k"), [(1, 3), (22, 40), (64, 7), (128, 33), (130, 5)])
@pytest.mark.usefixtures("reference_search")
def test_gravnets_backward_in_one_walk(width, k):
    batch = (torch.arange(NODES) > 4).long()  # the first event is smaller than k
    stock = pyg.GravNetConv(6, 5, 3, width, k).double()
    assert_like_stock(stock, lambda m, x: m(x, batch), torch.randn(NODES, 6).double(), 1 << 14)


@pytest.mark.parametrize("options", [{}, {"normalize": False}, {"add_self_loops": False}])
def test_personalised_pagerank_and_its_second_derivative(options):
    edge_index = edges_with_a_hub()
    weight = weights_of(edge_index).double() / 9

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.hops = nn.Linear(4, 4), pyg.APPNP(3, 0.2, **options)

        def forward(self, x):
            out = self.hops(self.linear(x), edge_index, weight)
            return out + torch.autograd.grad(out.sin().sum(), x, create_graph=True)[0]

    assert_like_stock(Model().double(), lambda m, x: m(x), torch.randn(NODES, 4).double(), 1 << 16)
