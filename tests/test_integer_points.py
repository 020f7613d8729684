"""Integer points have exact distances in every search, or are refused."""

from importlib.util import find_spec

import pytest
import torch
from brute_force import brute_edges, brute_knn

from benchmarks.peers import import_dgl
from frontgi_torch import knn, knn_graph, radius, radius_graph, select_knn
from frontgi_torch.ops.core.library import native

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
NANOSECONDS = 1_700_000_000_000_000_000


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED, ids=str)
@pytest.mark.parametrize("end", ["min", "max"])
@pytest.mark.parametrize("scripted", [False, True])
def test_at_either_end_of_every_type(dtype, end, scripted):
    near = torch.randint(200, (300, 3))
    start = torch.iinfo(dtype).min if end == "min" else torch.iinfo(dtype).max - 199
    x = torch.tensor([[start + step for step in row] for row in near.tolist()], dtype=dtype)
    wrap = torch.jit.script if scripted else lambda function: function
    assert_equal(wrap(select_knn)(x, 5), brute_knn(near, 5))
    assert_equal(wrap(knn_graph)(x, 5), brute_edges(near, 5, loop=False).flip(0))
    assert_equal(wrap(knn)(x[9:], x[:9], 5), brute_edges(near[9:], 5, queries=near[:9]))
    assert_equal(
        wrap(radius)(x, x[:9], 60.0),
        brute_edges(near, 32, queries=near[:9], radius=60, keep="lowest"),
    )


def test_distances_that_float32_could_not_tell_apart():
    pixels = torch.tensor([[0, 0], [50_000, 1], [50_000, 0], [0, 50_001]])
    index, distance = select_knn(pixels, 3)
    assert index[0].tolist() == [0, 2, 1]
    assert distance[0].tolist() == [0, 2_500_000_000, 2_500_000_001]


def test_only_the_neighbours_need_be_near():
    x = torch.randint(30, (200, 2)) + torch.arange(200)[:, None] % 2 * 10**15
    expected = brute_knn(x, 4, batch=torch.arange(200) % 2)
    assert_equal(select_knn(x + NANOSECONDS, 4), expected)
    assert_equal(radius_graph(x, 5), radius_graph(x, 5, torch.arange(200) % 2))


def test_timestamps_days_apart_on_a_line():
    day = 86_400 * 10**9
    times = NANOSECONDS + torch.tensor([0, day + 1, -day, 3 * day])
    assert knn_graph(times, 1)[0].tolist() == [2, 0, 0, 1]
    assert radius_graph(times, day + 1).tolist() == [[2, 0], [0, 2]]


@pytest.mark.parametrize(
    ("x_type", "query_type"),
    [(torch.uint8, torch.int64), (torch.int32, torch.float32), (torch.float16, torch.int16)],
    ids=str,
)
@pytest.mark.parametrize("cosine", [False, True])
def test_queries_of_another_type(x_type, query_type, cosine):
    x, queries = (torch.rand(2, 90, 3) * 200).unbind()
    x, queries = x.to(x_type), queries.to(query_type)
    expected = brute_knn(x, 4, queries, cosine=cosine)
    assert_equal(select_knn(x, 4, queries=queries, cosine=cosine), expected)
    torch.library.opcheck(native.select_knn, (x, queries, *[None] * 6, 4, cosine, "auto"))


def test_either_side_may_be_empty():
    x = NANOSECONDS + torch.arange(6).view(3, 2)
    assert knn(x, x[:0], 2).shape == knn(x[:0], x, 2).shape == knn_graph(x[:0], 2).shape == (2, 0)


def test_what_cannot_be_exact_is_refused():
    far, late = torch.tensor([[0, 0], [10**8, 1], [10**8, 0]]), torch.full((2, 2), NANOSECONDS)
    for call, text in [
        (lambda: knn_graph(far, 1), "squared distance is 2.53 or more"),
        (lambda: select_knn(far[:, :1], 2), "squared distance is 2.53 or more"),
        (lambda: radius_graph(far, 1e8), "r is 1e.08, but x holds integer points"),
        (lambda: knn_graph(torch.tensor([-(2**63), 2**63 - 1]), 1), "2.52 or more apart"),
        (lambda: knn(late, late.double(), 1), "exactly against floats"),
        (lambda: knn_graph(late, 1, cosine=True), "exactly under cosine"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


@pytest.mark.cpu_only
@pytest.mark.skipif(not find_spec("dgl"), reason="DGL is not installed")
@pytest.mark.parametrize("dist", ["euclidean", "cosine"])
def test_dgl_graphs(dist):
    import_dgl()
    from frontgi_torch.dgl import knn_graph as dgl_knn_graph

    x = torch.randint(1000, (2, 40, 3), dtype=torch.int16)
    assert_equal(
        dgl_knn_graph(x, 4, dist=dist).edges(), dgl_knn_graph(x.double(), 4, dist=dist).edges()
    )


def test_float_queries_of_integer_points_have_a_gradient():
    x, queries = (
        torch.tensor([[0], [10]]),
        torch.tensor([[3.0]], dtype=torch.float64, requires_grad=True),
    )
    distance = select_knn(x, 1, queries=queries)[1]
    assert torch.autograd.grad(distance.sum(), queries)[0].tolist() == [[6]]
