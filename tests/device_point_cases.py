"""The cases of ``device_cases`` for searches and point clouds."""

from functools import partial

import pytest
import torch
from brute_force import POINTS
from device_agreement import assert_same, on_gpu, with_gradients

import frontgi_torch
from frontgi_torch import ops
from frontgi_torch.ops.core.library import native


def searches(on_device, method):
    def search(x, k, **options):
        assert_same(on_device, lambda: frontgi_torch.select_knn(x, k, method=method, **options), 0)

    for index, make in enumerate(POINTS.values()):
        search(make(97, [2, 3, 4, 5, 1, 7, 18][index % 7]), 6)
    for points in (0, 1, 33):
        search(torch.randn(points, 3, dtype=torch.bfloat16), 3, cosine=True)
        search(torch.randn(points, 2), 2, queries=torch.randn(3, 2))
    x, queries = torch.randn(1100, 3, dtype=torch.float64), torch.randn(21, 3, dtype=torch.float64)
    search(
        x, 40, queries=queries, can_query=torch.rand(21) < 0.8, can_be_found=torch.rand(1100) < 0.5
    )
    search(
        x, 5, queries=queries, batch=torch.randint(4, (1100,)), query_batch=torch.randint(5, (21,))
    )
    search(x.float()[:150], 9, row_splits=torch.tensor([0, 0, 5, 80, 150]))
    search(x, 1000, queries=queries[:2])


def pruned_search(on_device):
    searches(on_device, "pca")
    x = torch.randn(200, 20)
    assert_same(on_device, lambda: frontgi_torch.select_knn(x, 4, method="axes"), 0)


def brute_search(on_device):
    searches(on_device, "brute")


def filtered_search(on_device):
    """A real GPU filters only where there are enough queries to fill it."""
    spread = torch.randn(260, 19)
    far_apart = spread + 1000 * (torch.arange(260) % 2)[:, None]  # beyond what TF32 can tell
    ties = torch.randint(2, (260, 16)).float()
    for x in (spread, far_apart, ties, spread * 1e-22, spread * 1e16, spread.bfloat16()):
        queries = x.repeat(60 if on_device is on_gpu else 1, 1)[5:-80]
        options = {"queries": queries, "method": "brute"}
        assert_same(on_device, lambda: frontgi_torch.select_knn(x, 7, **options), 0)
    masks = {"can_query": torch.rand(260) < 0.8, "can_be_found": torch.rand(260) < 0.8}
    options = masks | {"batch": (torch.arange(260) % 20 == 0).long(), "method": "brute"}
    assert_same(on_device, lambda: frontgi_torch.select_knn(spread, 20, **options), 0)
    arguments = (spread, None, None, None, 9, 4.5, False, False, True, "brute", "nearest")
    assert_same(on_device, lambda: native.neighbour_edges(*arguments))


def tabled_search(on_device):
    x, batch = torch.randint(3, (61, 40)).float(), torch.randint(3, (61,))
    masks = {"can_query": torch.rand(61) < 0.8, "can_be_found": torch.rand(61) < 0.8}
    for points in (x, torch.randn(61, 17).half(), x[:30].double()):
        for options in ({}, {"cosine": True}, {"queries": points[3:20] + 1}):
            assert_same(on_device, partial(frontgi_torch.select_knn, points, 35, **options), 0)
    assert_same(on_device, partial(frontgi_torch.select_knn, x, 7, batch=batch, **masks), 0)
    assert_same(on_device, partial(frontgi_torch.radius_graph, x, 7.0, batch, False, 5))


def edge_lists(on_device):
    x, batch = torch.randint(9, (150, 2)).float(), torch.randint(3, (150,))
    assert_same(
        on_device,
        lambda: [frontgi_torch.knn_graph(x, 60, batch), frontgi_torch.knn_graph(x, 3, loop=True)],
    )
    assert_same(
        on_device,
        lambda: [
            frontgi_torch.radius_graph(x, 2, batch),
            frontgi_torch.radius(x, x[:9], 7, max_num_neighbors=99),
        ],
    )
    assert_same(
        on_device,
        lambda: native.neighbour_edges(x, None, batch, None, 8, 2.0, True, False, True, "axes"),
    )


def full_balls(on_device):
    for x, radius in [(torch.rand(150, 2), 0.3), (torch.rand(90, 7, dtype=torch.float64), 1.0)]:
        for method, loop in [("pca", True), ("axes", False), ("brute", True)]:
            arguments = (x, None, None, None, 5, radius, loop, False, True, method, "lowest")
            assert_same(on_device, lambda: native.neighbour_edges(*arguments))
    x = torch.rand(1100, 3)
    for method in ("pca", "brute"):
        arguments = (x, x[:9], None, None, 6, 0.4, True, False, False, method, "lowest")
        assert_same(on_device, lambda: native.neighbour_edges(*arguments))


def integer_points(on_device):
    x = torch.randint(50, (70, 2)) + 2**62
    assert_same(
        on_device, lambda: [frontgi_torch.select_knn(x, 4), frontgi_torch.radius_graph(x, 9)], 0
    )
    x[0] += 2**40
    message = ""
    with on_device():
        try:
            frontgi_torch.knn_graph(x, 1)
        except ValueError as error:
            message = str(error)
    assert "cannot be exact" in message


def counted_rows(on_device):
    x = torch.cat([torch.rand(30, 2), torch.rand(70, 2) / 100, torch.rand(30, 2)])
    for method, k, loop, keep in [
        ("axes", 999, False, "nearest"),
        ("brute", 66, True, "nearest"),
        ("pca", 66, False, "lowest"),
        ("brute", 999, True, "lowest"),
    ]:
        arguments = (x, None, None, None, k, 0.1, loop, False, True, method, keep)
        assert_same(on_device, lambda: native.neighbour_edges(*arguments))
    x, batch = torch.rand(300, 2), (torch.arange(300) % 10 > 0).long()
    assert_same(on_device, lambda: frontgi_torch.knn(x, x[:12], 290, batch, batch[:12]))


def gravnet(on_device):
    batch = (torch.arange(160) > 3).long()

    def layer(space, h):
        return ops.gravnet_reduce(h, *frontgi_torch.select_knn(space, 6, batch=batch))

    assert_same(on_device, with_gradients(layer, torch.rand(160, 4), torch.randn(160, 7)), 256)


def point_clouds(on_device):
    batch, ids = torch.randint(3, (300,)), torch.randint(-1, 9, (300,))
    for x in (torch.randn(300, 5), torch.randint(4, (300, 2)).double()):
        beta = torch.rand(300, dtype=x.dtype)
        for graphs in (None, batch):
            assert_same(on_device, partial(frontgi_torch.fps, x, graphs, 0.05, False))
            assert_same(
                on_device, partial(frontgi_torch.condense, beta, x, graphs, beta_threshold=0.9)
            )
        loss = with_gradients(
            lambda beta, x: torch.stack(frontgi_torch.condensation_loss(beta, x / 3, ids, batch)),
            beta,
            x,
        )
        assert_same(on_device, loss, 512)
    assert_same(on_device, partial(frontgi_torch.fps, torch.randn(5000, 3), None, 0.0005, False))

    pos = torch.randint(-9, 9, (300, 3)) / 2
    cells = torch.stack([torch.eye(3) * 6, torch.eye(3) * 0.9, torch.eye(3) * 4 + torch.rand(3, 3)])
    pbc = torch.tensor([[1, 1, 1], [1, 0, 0], [0, 1, 1]])
    search = frontgi_torch.periodic_radius_graph
    assert_same(on_device, partial(search, pos, 1.5, cells, pbc, batch), 0)
    assert_same(on_device, partial(search, pos[:3].double(), 2.0, cells[1].double()), 0)
    assert_same(on_device, partial(search, pos[:0], 2.0, cells[0]), 0)
    for text, call in {
        "singular": partial(search, pos, 1.0, cells[0] * 0),
        "of pos": partial(search, pos / 0, 1.0, cells[0]),
        r"batch\[": partial(search, pos, 1.0, cells[:2], True, batch),
        "of x": partial(frontgi_torch.fps, pos / 0),
        "row_splits": partial(ops.farthest_points, pos, torch.tensor([0, 999, 300]), 0.5, None),
    }.items():
        with on_device(), pytest.raises(ValueError, match=text):
            call()


def large_clouds(on_device):
    """Enough points for a tree, with ties, and with clouds of very different sizes."""
    count = 9000 if on_device is on_gpu else 2600
    batch = (torch.arange(count) > 2).long() + (torch.arange(count) > count - 200)
    for x in (torch.randn(count, 3), torch.randint(20, (count, 2)).double()):
        beta = (torch.rand(count) * 50).round().to(x.dtype) / 50
        for graphs in (None, batch):
            assert_same(on_device, partial(frontgi_torch.fps, x, graphs, 0.01, False))
            assert_same(on_device, partial(frontgi_torch.condense, beta, x, graphs, 0.7, 1.5))


POINT_CASES = [
    pruned_search,
    brute_search,
    filtered_search,
    tabled_search,
    edge_lists,
    full_balls,
    integer_points,
    counted_rows,
    gravnet,
    point_clouds,
    large_clouds,
]
