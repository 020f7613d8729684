"""PyG's signatures and transforms."""

import inspect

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
from frontgi_torch.transforms import KNNGraph, RadiusGraph


@pytest.mark.parametrize("name", ["knn", "knn_graph", "radius", "radius_graph"])
def test_signatures_are_pygs(name):
    def arguments(module):
        return [
            (each.name, each.default)
            for each in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert arguments(frontgi_torch) == arguments(frontgi_torch.nn) == arguments(pyg)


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
    assert torch.equal(
        wrap(radius)(x, y, r, batch, batch_y, k), brute_edges(x, most, radius=r, **pair)
    )
    for loop in (False, True):
        assert torch.equal(
            wrap(knn_graph)(x, k, batch, loop), brute_edges(x, most, batch=batch, loop=loop).flip(0)
        )
        expected = brute_edges(x, most, radius=r, loop=loop)
        assert torch.equal(wrap(radius_graph)(x, r, None, loop, k, "target_to_source"), expected)


def test_a_radius_search_through_the_tree():
    x = torch.rand(30_000, 3)
    edges = radius(x, x[:100], 0.05, max_num_neighbors=20)
    assert torch.equal(edges, brute_edges(x, 20, queries=x[:100], radius=0.05))
    assert torch.equal(
        radius_graph(x, 0.05, loop=True, max_num_neighbors=20).flip(0)[:, : edges.size(1)], edges
    )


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
    assert torch.equal(
        RadiusGraph(0.9, max_num_neighbors=3)(data).edge_index,
        radius_graph(data.pos, 0.9, data.batch, False, 3),
    )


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
