"""The attention operators, against each edge spelled out in float64."""

import pytest
import torch
from support import FLOATS, assert_near, csr_edges, messy_edges, star_edges
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.measure import switched
from frontgi_torch import ops
from frontgi_torch.functional import attention
from frontgi_torch.functional.attention import Attention
from frontgi_torch.ops.edges import real_dtype

KINDS = ["additive", "gated", "dot"]

# (heads, channels): either side of a vector, heads that straddle vectors, and more heads than lanes.
SHAPES = [(1, 1), (1, 7), (2, 3), (8, 8), (3, 17), (1, 150), (4, 40), (16, 1), (19, 5), (33, 2)]


def reference(kind, edge_index, targets, loops, query, key, value, vectors, attr=None, weight=None):
    """Each edge spelled out, with a dense softmax. Loops get zero attributes."""
    heads, (source, target) = vectors.size(1), edge_index
    extra = 0 if attr is None else (attr @ weight.T).view(len(source), heads, -1)
    if loops:
        kept, own = source != target, torch.arange(min(targets, len(key)))
        source, target = (torch.cat([ends[kept], own]) for ends in (source, target))
        if attr is not None:
            extra = torch.cat([extra[kept], extra.new_zeros(len(own), *extra.shape[1:])])
    q, k, v = (rows.view(len(rows), heads, -1) for rows in (query, key, value))
    q, k, v, leaky = q[target], k[source], v[source], torch.nn.LeakyReLU(0.2)
    if kind == "additive":
        scores = leaky((vectors[0] * k + vectors[1] * q + vectors[2] * extra).sum(2))
    elif kind == "gated":
        scores = (vectors[0] * leaky(k + q + extra)).sum(2)
    else:
        scores, v = (q * (k + extra)).sum(2) / k.size(2) ** 0.5, v + extra
    index = target[:, None].expand_as(scores)
    most = scores.new_zeros(targets, heads).scatter_reduce(
        0, index, scores, "amax", include_self=False
    )
    powers = (scores - most.detach()[target]).exp()
    weights = powers / torch.zeros_like(most).index_add(0, target, powers)[target]
    return (
        v.new_zeros(targets, *v.shape[1:]).index_add(0, target, weights[..., None] * v).flatten(1)
    )


def ours(kind, edge_index, targets, loops, query, key, value, vectors, attr=None, weight=None):
    rowptr, col, edge_id = ops.build_csr(edge_index, key, query, False, True)
    if attr is not None:
        attr = torch.nn.functional.pad(attr[edge_id], (0, 0, 0, loops * min(targets, len(key))))
    scoring = Attention(kind, vectors.size(1), loops, 0.2, list(vectors), attr, weight)
    return attention.attend(scoring, ops.Edges(rowptr, col), query, key, value)[0]


def operands(edge_index, sources, targets, heads, channels, depth, dtype):
    width = heads * channels
    shapes = [(targets, width), (sources, width), (sources, width), (3, heads, channels)]
    shapes += [(edge_index.size(1), depth), (width, depth)] * (depth > 0)
    tensors = [torch.randn(shape) for shape in shapes]
    tensors[3] /= channels**0.5
    return [tensor.to(dtype) for tensor in tensors]


def results(function, kind, edge_index, loops, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    out = function(kind, edge_index, len(tensors[0]), loops, *leaves)
    outer = torch.arange(out.numel()).sin().mul(8).round().view_as(out).to(out.dtype)
    return out, *torch.autograd.grad(out, leaves, outer, materialize_grads=True)


def assert_matches(kind, edge_index, loops, tensors, roundings):
    actual = results(ours, kind, edge_index, loops, tensors)
    expected = results(reference, kind, edge_index, loops, [tensor.double() for tensor in tensors])
    assert_near(actual[0], expected[0], roundings)
    # Some gradients are zero but for rounding, so each is measured against them all.
    joined = (torch.cat([grad.flatten() for grad in side[1:]]) for side in (actual, expected))
    assert_near(*joined, roundings)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_match_float64(isa, kind, dtype):
    for index, (heads, channels) in enumerate(SHAPES):
        sources, targets = [(30, 30), (37, 21), (20, 33)][index % 3]
        edge_index, depth = messy_edges(sources, targets), [0, 3][index // 2 % 2]
        tensors = operands(edge_index, sources, targets, heads, channels, depth, dtype)
        assert_matches(kind, edge_index, kind != "dot" and index % 2 == 0, tensors, 64)


def test_16_bit_edge_features_keep_each_score_on_its_side_of_the_kink():
    for _ in range(40):
        edge_index = messy_edges(30)
        tensors = operands(edge_index, 30, 30, 4, 40, 3, torch.float16)
        assert_matches("additive", edge_index, True, tensors, 64)


@pytest.mark.parametrize("kind", KINDS)
def test_a_hub_of_a_million_edges(kind):
    edge_index = star_edges(10**6)
    tensors = operands(edge_index, 10**6 + 1, 10**6 + 1, 2, 2, 0, torch.float32)
    assert_matches(kind, edge_index, kind != "dot", tensors, 512)


@pytest.mark.parametrize("kind", ["gated", "dot"])
def test_edge_features_in_several_pieces(kind):
    edge_index = torch.randint(50, (2, 20_000))
    assert_matches(
        kind, edge_index, False, operands(edge_index, 50, 50, 4, 60, 2, torch.float64), 512
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_scores_of_any_size_give_the_softmax(isa, dtype):
    edges = csr_edges(torch.cat([star_edges(5000), messy_edges(50)], 1), 5003)
    row = torch.repeat_interleave(edges.rowptr.diff().long())
    for offset, spread in [(1e4, 3), (-1e4, 3), (0, 1e4)]:
        scores = (torch.randn(len(row), 3) * spread + offset).to(dtype)
        scores[5], scores[-1, 1] = -torch.inf, torch.nan
        parts = scores.double().split(edges.rowptr.diff().tolist())
        weights = ops.edge_softmax(scores, None, None, edges, torch.empty(5003, 0), False)
        assert weights.dtype == real_dtype(dtype)
        assert_near(weights, torch.cat([part.softmax(0) for part in parts]), 64)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("sources", "targets"), [(0, 0), (0, 4), (4, 0), (4, 4)])
def test_nodes_without_edges_get_zeros(kind, sources, targets):
    edge_index = torch.zeros(2, 0, dtype=torch.long)
    for depth in (0, 2):
        tensors = operands(edge_index, sources, targets, 2, 3, depth, torch.float32)
        out, *grads = results(ours, kind, edge_index, False, tensors)
        assert out.shape == (targets, 6)
        assert not any(tensor.any() for tensor in (out, *grads))


@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_stays_in_its_head_and_its_neighbourhood(isa, kind):
    edge_index = messy_edges(30)
    query, key, value, vectors = operands(edge_index, 30, 30, 3, 5, 0, torch.float32)
    key[edge_index[0, 0], 7] = torch.nan
    arguments = (kind, edge_index, 30, True, query, key, value, vectors)
    assert torch.equal(ours(*arguments).isnan(), reference(*arguments).isnan())


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", KINDS)
def test_threads_change_no_bit(kind):
    edge_index = torch.cat([star_edges(9000), torch.randint(9001, (2, 40_000))], 1)
    tensors = operands(edge_index, 9001, 9001, 3, 12, 2, torch.float32)
    runs = []
    for threads in (1, 2, 5):
        with switched(threads=threads):
            runs.append(results(ours, kind, edge_index, kind != "dot", tensors))
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **kwargs or {})
        self.elements = max(
            [self.elements, *(t.numel() for t in tree_leaves(out) if torch.is_tensor(t))]
        )
        return out


@pytest.mark.parametrize("depth", [0, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_no_tensor_has_a_row_of_channels_for_each_edge(kind, depth):
    edge_index = torch.randint(40, (2, 4000))
    tensors = operands(edge_index, 40, 40, 4, 32, depth, torch.float32)
    with LargestTensor() as largest:
        results(ours, kind, edge_index, kind != "dot", tensors)
    assert 4000 * 4 <= largest.elements <= 4040 * 4


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode_and_second_derivatives(kind, depth):
    edge_index = messy_edges(5, 4)
    tensors = operands(edge_index, 5, 4, 2, 2, depth, torch.float64)
    leaves = [tensor.requires_grad_() for tensor in tensors]

    def function(*leaves):
        return ours(kind, edge_index, 4, kind != "dot", *leaves)

    # On a GPU, the decomposition's scatter adds in any order, so two runs differ in the last bits.
    options = {"fast_mode": True, "nondet_tol": 1e-12 * edge_index.is_cuda}
    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, leaves, **options)
