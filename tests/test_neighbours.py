"""PyG's signatures and transforms."""

import inspect
import pickle
import random

import pytest
import torch
import torch_geometric.nn as pyg
from brute_force import POINTS, brute_edges
from support import run_python
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import is_undirected

import frontgi_torch.nn
from frontgi_torch import knn, knn_graph, radius, radius_graph
from frontgi_torch.ops.core.library import native
from frontgi_torch.transforms import KNNGraph, RadiusGraph

KEEPS = ["lowest", "nearest"]


@pytest.mark.parametrize("name", ["knn", "knn_graph", "radius", "radius_graph"])
def test_signatures_are_pygs(name):
    def arguments(module):
        return [
            (each.name, each.default)
            for each in inspect.signature(getattr(module, name)).parameters.values()
        ]

    added = [("keep", "lowest")] * name.startswith("radius")
    assert arguments(frontgi_torch) == arguments(frontgi_torch.nn) == arguments(pyg) + added


@pytest.mark.parametrize("kind", ["normal", "integer grid"])
@pytest.mark.parametrize(
    ("points", "groups", "dimensions"), [(0, 1, 3), (40, 9, 2), (900, 1, 3), (900, 2, 16)]
)
@pytest.mark.parametrize("k", [1, 7, 300, 10**9])
@pytest.mark.parametrize("scripted", [False, True])
def test_each_equals_brute_force(kind, points, groups, dimensions, k, scripted):
    x, y = POINTS[kind](points, dimensions), POINTS[kind](50, dimensions)
    batch, batch_y = torch.randint(groups, (points,)), torch.randint(groups + 1, (50,))
    wrap, most, r = (
        torch.jit.script if scripted else lambda function: function,
        min(k, 900),
        1.0 + dimensions // 5,
    )
    pair = {"queries": y, "batch": batch, "query_batch": batch_y}
    assert torch.equal(
        wrap(knn)(x, y, k, batch, batch_y, True), brute_edges(x, most, cosine=True, **pair)
    )
    for loop in (False, True):
        assert torch.equal(
            wrap(knn_graph)(x, k, batch, loop), brute_edges(x, most, batch=batch, loop=loop).flip(0)
        )
    for keep in KEEPS:
        expected = brute_edges(x, most, radius=r, keep=keep, **pair)
        assert torch.equal(wrap(radius)(x, y, r, batch, batch_y, k, keep=keep), expected)
        for loop in (False, True):
            actual = wrap(radius_graph)(x, r, None, loop, k, "target_to_source", keep=keep)
            assert torch.equal(actual, brute_edges(x, most, radius=r, loop=loop, keep=keep))


@pytest.mark.parametrize("seed", range(60))
def test_every_method_keeps_the_same_ball(isa, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    make, count = chance.choice(list(POINTS.values())), chance.randint(1, 1200)
    points = make(count + 90, chance.choice([1, 2, 3, 5, 13, 40]))
    points = points.to(chance.choice([torch.float32, torch.float64]))
    x, queries = points[:count], chance.choice([None, None, points[count:]])
    batch = query_batch = None
    if chance.random() < 0.3:
        batch = torch.randint(3, (count,))
        query_batch = None if queries is None else torch.randint(4, (90,))
    spread = (points[0] - points).double().norm(dim=1).quantile(chance.choice([0.01, 0.1, 0.9]))
    r = 2.0 ** round(spread.clamp(min=1e-9).log2().item())  # so that its square is exact
    k, loop = chance.choice([1, 5, 32, 64, 65, 150, 1200]), chance.random() < 0.5
    for keep in KEEPS:
        expected = brute_edges(
            x,
            k,
            queries=queries,
            batch=batch,
            query_batch=query_batch,
            radius=r,
            loop=loop,
            keep=keep,
        )
        for method in ("auto", "pca", "axes", "brute"):
            actual = native.neighbour_edges(
                x, queries, batch, query_batch, k, r, loop, False, False, method, keep
            )
            assert torch.equal(actual, expected), (keep, method)


@pytest.mark.parametrize("keep", KEEPS)
@pytest.mark.parametrize(
    ("dimensions", "r", "cap"), [(3, 0.0625, 20), (3, 0.125, 500), (24, 1.25, 20), (24, 1.5, 70)]
)
def test_a_radius_search_large_enough_for_every_automatic_path(keep, dimensions, r, cap):
    x = torch.rand(20_000, dimensions)
    edges = radius(x, x[:100], r, max_num_neighbors=cap, keep=keep)
    assert torch.equal(edges, brute_edges(x, cap, queries=x[:100], radius=r, keep=keep))
    whole = radius_graph(x, r, loop=True, max_num_neighbors=cap, keep=keep)
    assert torch.equal(whole.flip(0)[:, : edges.size(1)], edges)


def test_a_full_ball_keeps_the_lowest_indices():
    line, origin = torch.tensor([9, 8, 7, 1, 0.5]), torch.zeros(1)
    assert radius(line, origin, 8.5, max_num_neighbors=2)[1].tolist() == [1, 2]
    assert radius(line, origin, 8.5, max_num_neighbors=2, keep="nearest")[1].tolist() == [4, 3]
    assert radius_graph(line[:3], 9, None, True, 2)[0].tolist() == [0, 1, 0, 1, 0, 1]
    assert radius_graph(line[:3], 9, None, False, 2)[0].tolist() == [1, 2, 0, 2, 0, 1]


@pytest.mark.parametrize("dimensions", [3, 32])
def test_a_ball_that_holds_a_million_points(dimensions):
    """All pairs would take longer than any test may."""
    x = torch.rand(1_000_000, dimensions)
    assert (radius_graph(x, 9.0, None, True, 3)[0].view(-1, 3) == torch.arange(3)).all()


def test_a_table_too_large_to_try_first():
    x = torch.arange(1_100_000.0)
    target, source = radius_graph(x, 1.5, None, False, 64, "target_to_source")
    assert torch.equal(target, torch.arange(len(x)).repeat_interleave(2)[1:-1])
    assert torch.equal(
        source, (torch.arange(len(x))[:, None] + torch.tensor([-1, 1])).flatten()[1:-1]
    )


def test_a_program_saved_without_keep_gets_the_nearest():
    line, origin = torch.tensor([[9], [8], [7], [1], [0.5]]), torch.zeros(1, 1)
    saved = torch.jit.CompilationUnit("""
def search(x, y):
    return torch.ops.frontgi.neighbour_edges(x, y, None, None, 2, 8.5, True, False, False, "auto")
""")
    assert saved.search(line, origin)[1].tolist() == [4, 3]


@pytest.mark.parametrize("keep", KEEPS)
def test_keep_is_exported(keep):
    class Search(torch.nn.Module):
        def forward(self, x):
            return radius_graph(x, 1.0, max_num_neighbors=3, keep=keep)

    x = torch.randn(50, 2)
    assert torch.equal(torch.export.export(Search(), (x,)).module()(x), Search()(x))


def test_small_hard_cases():
    assert knn_graph(torch.ones(4, 2), 1).tolist() == [[1, 0, 0, 0], [0, 1, 2, 3]]
    line = torch.arange(4.0)
    assert knn_graph(line, 1, torch.tensor([0, 1, 0, 1])).tolist() == [[2, 3, 0, 1], [0, 1, 2, 3]]
    assert (
        knn_graph(line[:2], 3, torch.tensor([0, 2])).shape == knn_graph(line[:1], 3).shape == (2, 0)
    )
    assert radius_graph(line, 1).shape == radius_graph(line, 0, loop=True).shape == (2, 0)
    edges = knn_graph(torch.zeros(100_000, 3), 2)
    assert edges.size(1) == 200_000
    assert (edges[0] != edges[1]).all()


def test_bad_arguments():
    x = torch.ones(3, 2)
    for call, text in [
        (lambda: knn_graph(x, 1, flow="both"), "flow is 'both'"),
        (lambda: radius_graph(x, 1, keep="first"), "keep is 'first'"),
        (lambda: radius_graph(x, -1), "r must not be negative"),
        (lambda: radius(x, x, torch.nan), "r must not be negative or NaN"),
        (lambda: radius(x, x, 1, max_num_neighbors=0), "max_num_neighbors"),
        (lambda: radius_graph(torch.full((20_000, 5), torch.nan), 1), "row 0 of x"),
        (lambda: KNNGraph()(Data(x=x)), "data.pos"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


def test_transforms():
    data = Data(pos=torch.randn(60, 3), edge_attr=torch.ones(5), batch=torch.arange(60) // 30)
    made = KNNGraph(4, loop=True, cosine=True)(data)
    assert torch.equal(made.edge_index, knn_graph(data.pos, 4, data.batch, True, cosine=True))
    assert made.edge_attr is None
    assert data.edge_index is None
    assert is_undirected(KNNGraph(4, force_undirected=True)(data).edge_index)
    for options in ({}, {"keep": "nearest"}):
        assert torch.equal(
            RadiusGraph(1.5, max_num_neighbors=3, **options)(data).edge_index,
            radius_graph(data.pos, 1.5, data.batch, False, 3, **options),
        )


def test_a_transform_pickled_without_keep_gets_the_nearest():
    old = RadiusGraph(1.5)
    del old.keep
    assert pickle.loads(pickle.dumps(old)).keep == "nearest"


@pytest.mark.cpu_only
def test_as_a_transform_in_forked_workers():
    clouds = [Data(pos=torch.randn(5000, 3)) for _ in range(4)]
    expected = [knn_graph(cloud.pos, 6) for cloud in clouds]  # the parent has used its threads

    class Clouds(list):
        def __getitem__(self, index):
            return KNNGraph(6)(clouds[index])

    loader = DataLoader(Clouds(clouds), num_workers=2, timeout=60, multiprocessing_context="fork")
    torch.testing.assert_close([batch.edge_index for batch in loader], expected)


@pytest.mark.cpu_only
def test_one_dense_clump_does_not_widen_every_row():
    code = """
import torch, frontgi_torch
from benchmarks.measure import timed_with_peak
x = torch.rand(40_000, 3)
x[:1100] = 0.5 + 1e-4 * torch.rand(1100, 3)
_, edges, peak = timed_with_peak(lambda: frontgi_torch.radius_graph(x, 0.02, max_num_neighbors=10**6), "cpu")
print(peak / edges.nbytes)
"""
    assert float(run_python(code)) < 8
