import random

import pytest
import torch
from brute_force import POINTS, brute_knn, low_rank
from support import FLOATS, assert_near

from frontgi_torch import select_knn
from frontgi_torch.ops.core.library import native

METHODS = ["auto", "pca", "axes", "brute"]


def assert_exact(x, k, **options):
    expected = brute_knn(x, k, **options)
    for method in METHODS:
        torch.testing.assert_close(
            select_knn(x, k, method=method, **options),
            expected,
            rtol=0,
            atol=0,
            msg=lambda text, method=method: f"{method}: {text}",
        )


@pytest.mark.parametrize("make", POINTS.values(), ids=POINTS)
@pytest.mark.parametrize("dimensions", [1, 3, 6, 13, 40])
def test_every_kind_of_data_equals_brute_force(isa, make, dimensions):
    x = make(700, dimensions)
    assert_exact(x, 12)
    assert_exact(x.double(), 5, queries=x[:70].double().flip(0) * 1.0001)


@pytest.mark.parametrize("seed", range(40))
def test_random_options_equal_brute_force(isa, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    dtype, dimensions = chance.choice(FLOATS), chance.choice([1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33])
    kinds = (
        ["normal", "low rank", "integer grid", "few distinct"]
        if dtype == torch.float16
        else list(POINTS)
    )
    make, groups = POINTS[chance.choice(kinds)], chance.choice([1, 1, 3, 50])
    points = chance.randint(1, 1200)
    queries = chance.choice([None, chance.randint(1, 300)])
    options = {"cosine": chance.random() < 0.3}
    if queries:
        options["queries"] = make(queries, dimensions).to(dtype)
    if groups > 1:
        options["batch"] = torch.randint(groups, (points,)) * 7
        options["query_batch"] = (
            torch.randint(groups + 1, (queries,), dtype=torch.int32) * 7 if queries else None
        )
    if chance.random() < 0.4:
        options["can_query"] = torch.rand(queries or points) < 0.7
        options["can_be_found"] = torch.rand(points) < chance.choice([0.02, 0.6])
    assert_exact(
        make(points, dimensions).to(dtype), chance.choice([1, 2, 8, 16, 17, 40, 101]), **options
    )


@pytest.mark.parametrize(
    "points",
    [
        0,
        1,
        2,
        7,
        8,
        9,
        15,
        16,
        17,
        31,
        32,
        33,
        47,
        48,
        49,
        63,
        64,
        65,
        127,
        128,
        129,
        255,
        256,
        257,
        1023,
        1025,
    ],
)
def test_sizes_either_side_of_every_bin_tile_and_vector(isa, points):
    for dimensions, k in [(2, 3), (14, 9), (5, 33)]:
        assert_exact(torch.randn(points, dimensions), k)
    assert_exact(torch.randn(points, 3), 2, queries=torch.randn(5, 3))
    assert_exact(torch.randn(5, 3), 2, queries=torch.randn(points, 3))


@pytest.mark.parametrize("k", [101, 1000, 3000])
def test_large_k(isa, k):
    assert_exact(torch.randint(30, (2100, 4)).float(), k)


@pytest.mark.parametrize("dimensions", [3, 8, 24])
def test_inputs_large_enough_for_every_automatic_path(dimensions, set_threads):
    x = torch.cat([low_rank(15_000, dimensions), torch.randn(15_000, dimensions) + 20])
    sample = torch.randperm(len(x))[:200]
    expected = brute_knn(x, 10, queries=x[sample])
    for threads in (1, 5):
        set_threads(threads)
        torch.testing.assert_close(
            [part[sample] for part in select_knn(x, 10)], expected, rtol=0, atol=0
        )


def test_row_splits_with_empty_and_short_graphs():
    splits = torch.tensor([0, 0, 3, 3, 400, 401, 401])
    x, batch = torch.randn(401, 3), torch.repeat_interleave(splits.diff())
    for method in METHODS:
        torch.testing.assert_close(
            select_knn(x, 5, splits.int(), method=method),
            brute_knn(x, 5, batch=batch),
            rtol=0,
            atol=0,
        )
    queries, query_splits = torch.randn(6, 3), torch.tensor([0, 1, 2, 3, 6])
    expected = brute_knn(x, 5, queries, batch, torch.repeat_interleave(query_splits.diff()))
    torch.testing.assert_close(
        select_knn(x, 5, splits, queries, query_splits), expected, rtol=0, atol=0
    )


def candidates_per_query(x, k, method):
    candidates, chosen = native._search_statistics(x, None, k, method)
    return candidates / len(x), chosen


@pytest.mark.parametrize("dimensions", [3, 32])
def test_identical_points_take_linear_work(dimensions):
    x = torch.ones(100_000, dimensions)
    index, distance = select_knn(x, 4)
    assert index[[0, 2, -1]].tolist() == [[0, 1, 2, 3], [2, 0, 1, 3], [99_999, 0, 1, 2]]
    assert not distance.any()
    assert candidates_per_query(x, 4, "auto")[0] <= 200
    assert (select_knn(x, 4, queries=torch.randn(100_000, dimensions))[0] == torch.arange(4)).all()


@pytest.mark.parametrize(
    "kind",
    [
        "clustered",
        "few distinct",
        "one outlier",
        "on a line",
        "integer grid",
        "far from the origin",
    ],
)
def test_awkward_data_is_still_pruned(kind):
    assert candidates_per_query(POINTS[kind](60_000, 5), 8, "auto")[0] < 2000


@pytest.mark.parametrize("kind", ["saturated", "vanishing distances", "subnormal distances"])
def test_distinct_points_whose_distances_tie_are_pruned_by_index(kind):
    assert candidates_per_query(POINTS[kind](60_000, 3), 8, "auto")[0] < 6000


def test_rotation_prunes_low_rank_data_and_is_chosen_only_there():
    x = low_rank(40_000, 24)
    candidates, chosen = candidates_per_query(x, 16, "auto")
    assert chosen == "pca"
    assert candidates < min(400, candidates_per_query(x, 16, "axes")[0])
    assert candidates_per_query(torch.randn(40_000, 5), 16, "auto")[1] == "axes"
    assert candidates_per_query(torch.randn(10_000, 64), 16, "auto")[1] == "brute"


def test_strides_autocast_and_the_random_state(device):
    x = torch.randn(600, 6)
    expected, state = select_knn(x, 7), torch.get_rng_state()
    for dressed in (x.t().contiguous().t(), torch.cat([x, x], 1)[:, 6:]):
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(
                select_knn(dressed, 7, method="pca"), expected, rtol=0, atol=0
            )
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30])
@pytest.mark.parametrize("method", METHODS)
def test_a_bad_coordinate_is_named(value, method):
    x = torch.randn(5000, 4)
    x[[1234, 4000], 2] = value
    with pytest.raises(ValueError, match="row 1234 of x"):
        select_knn(x, 3, method=method)
    with pytest.raises(ValueError, match="row 1234 of queries"):
        select_knn(x[:9], 3, queries=x, method=method)


def test_cosine_takes_any_finite_scale():
    assert_exact(torch.randn(100, 3) * torch.logspace(-35, 35, 100)[:, None], 4, cosine=True)


def test_malformed_arguments():
    x, tensor = torch.randn(4, 2), torch.tensor
    for options, error, text in [
        ({"k": 0}, ValueError, "k must be positive"),
        ({"k": 2**31}, ValueError, "the limit is"),
        ({"method": "fast"}, ValueError, "method is 'fast'"),
        ({"x": x.bool()}, RuntimeError, "x must be float32"),
        ({"x": x[0]}, RuntimeError, "x must have two dimensions"),
        ({"x": x[:, :0]}, ValueError, "at least one column"),
        ({"queries": x[:, :1]}, RuntimeError, "queries must have 2 columns"),
        ({"queries": x.double()}, RuntimeError, "queries has dtype"),
        ({"row_splits": tensor([0, 3, 2, 4])}, ValueError, r"row_splits\[2\]"),
        ({"row_splits": tensor([0, 3])}, ValueError, r"row_splits\[1\]"),
        ({"row_splits": tensor([1, 4])}, ValueError, r"row_splits\[0\]"),
        ({"row_splits": tensor([0])}, ValueError, r"row_splits\[0\]"),
        ({"row_splits": tensor([0, 4]), "batch": tensor([0] * 4)}, ValueError, "cannot both"),
        ({"batch": tensor([0, -1, 0, 0])}, ValueError, r"batch\[1\]"),
        ({"batch": tensor([0, 0])}, RuntimeError, r"batch must have shape \[4\]"),
        ({"query_batch": tensor([0] * 4)}, ValueError, "need queries"),
        ({"can_query": tensor([1] * 4)}, RuntimeError, "can_query must be a bool"),
    ]:
        with pytest.raises(error, match=text):
            select_knn(**{"x": x, "k": 2} | options)


def test_the_gradient_is_precise_far_from_the_origin_and_has_the_same_bits(set_threads):
    x, outer = (torch.rand(20_000, 3) + 1000).requires_grad_(), torch.randn(20_000, 9)
    gradients = []
    for threads in (1, 2, 5):
        set_threads(threads)
        index, distance = select_knn(x, 9)
        gradients += torch.autograd.grad(distance, x, outer, create_graph=threads == 5)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)
    wide = x.detach().double().requires_grad_()
    assert_near(
        gradients[0],
        torch.autograd.grad((wide[:, None] - wide[index]).square().sum(2), wide, outer.double())[0],
    )
