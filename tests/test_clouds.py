"""Sampling and interpolation against plain algorithms, and PyG's own functions under ``patch``."""

import copy
import io

import pytest
import torch
import torch_geometric.nn as pyg
import torch_geometric.typing
from brute_force import POINTS
from support import operators_run
from torch_geometric.data import Data
from torch_geometric.nn import radius_graph as imported_early
from torch_geometric.nn.models import SchNet, ViSNet
from torch_geometric.transforms import KNNGraph

import frontgi_torch
from frontgi_torch import convert, fps, knn_interpolate, nearest, patch
from frontgi_torch.nn import GravNetConv


def squared_distances(x, point):
    return sum((x[:, axis] - point[axis]).square() for axis in range(x.size(1)))


def plain_fps(x, ratio, first=0):
    picks, least = [first], torch.full_like(x[:, 0], torch.inf)
    for _ in range(int((torch.tensor(float(len(x))) * ratio).ceil()) - 1):
        least = least.minimum(squared_distances(x, x[picks[-1]]))
        picks.append(int((least == least.max()).nonzero()[0]))
    return torch.tensor(picks)


def reloaded(function):
    torch.jit.save(torch.jit.script(function), saved := io.BytesIO())
    return torch.jit.load(io.BytesIO(saved.getvalue()))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def exported(function, *arguments):
    """With a dynamic first axis wherever it is long."""
    shapes = tuple({0: torch.export.Dim.AUTO} if len(a) > 9 else None for a in arguments)
    return torch.export.export(Calling(function), arguments, dynamic_shapes=(shapes,)).module()


@pytest.mark.parametrize("kind", POINTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fps_makes_the_picks_of_the_plain_algorithm(kind, dtype, isa):
    for points, dimensions, ratio in [(1, 3, 0.5), (33, 2, 1.0), (700, 3, 0.3), (300, 20, 0.1)]:
        x = POINTS[kind](points, dimensions).to(dtype)
        assert torch.equal(fps(x, None, ratio, False), plain_fps(x, ratio))


def test_fps_of_an_unsorted_batch_with_gaps_and_random_starts():
    x, batch = torch.randn(900, 3), torch.randint(6, (900,)) ** 3
    torch.manual_seed(1)
    picks = fps(x, batch, 0.25)
    assert torch.equal(batch[picks], batch[picks].sort().values)
    for graph in batch.unique():
        rows, own = (batch == graph).nonzero()[:, 0], picks[batch[picks] == graph]
        assert torch.equal(own, rows[plain_fps(x[rows], 0.25, int((rows == own[0]).nonzero()))])
    torch.manual_seed(1)
    assert torch.equal(fps(x, batch, 0.25), picks)
    assert {int(fps(x[:4])[0]) for _ in range(100)} == {0, 1, 2, 3}


def test_fps_takes_points_in_any_dress():
    x = torch.randint(50, (200, 4))
    expected = plain_fps(x.double(), 0.5)
    for dressed in (x, x.half(), x.bfloat16(), x.float().t().contiguous().t(), x.view(-1, 2, 2)):
        assert torch.equal(fps(dressed, random_start=False), expected)
    assert fps(x[:0]).shape == fps(x[:0], x[:0, 0]).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((torch.ones(3, 2, device="cpu"), None, 0.0), "ratio"),
        ((torch.ones(3, 2, device="cpu"), None, 1.5), "ratio"),
        ((torch.full((3, 2), torch.nan, device="cpu"),), "row 0 of x"),
        ((torch.ones(3, 2, device="cpu"), torch.zeros(2, device="cpu").long()), "batch must"),
    ],
)
def test_fps_refuses(arguments, text):
    with pytest.raises((ValueError, RuntimeError), match=text):
        fps(*arguments)


def two_clouds(sources=40):
    batches = [torch.randint(3, (count,)).sort().values for count in (sources, 90)]
    return torch.randn(sources, 3).double(), torch.randn(90, 3).double(), *batches


def test_nearest():
    y, x, batch_y, batch_x = two_clouds()
    distance = torch.cdist(x, y).where(batch_x[:, None] == batch_y, torch.inf)
    assert torch.equal(nearest(x, y, batch_x, batch_y), distance.argmin(1))
    with pytest.raises((ValueError, torch.jit.Error), match="y has no point"):
        nearest(x, y, batch_x + 1, batch_y)


@pytest.mark.parametrize("sources", [40, 2])
def test_knn_interpolate_is_pygs(sources):
    pos_x, pos_y, *batches = two_clouds(sources)
    pos_y[0], x = pos_x[0], torch.randn(sources, 5).double().requires_grad_()
    distance = torch.cdist(pos_y, pos_x).where(batches[1][:, None] == batches[0], torch.inf)
    near, index = distance.topk(min(3, sources), largest=False)
    weights = 1 / near.square().clamp(min=1e-16)
    expected = (x[index] * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)
    actual = knn_interpolate(x, pos_x, pos_y, *batches)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    if sources > 2:
        with patch():
            stock = pyg.knn_interpolate(x, pos_x, pos_y, *batches)
        found = [(out, torch.autograd.grad(out.sin().sum(), x)) for out in (actual, stock)]
        torch.testing.assert_close(*found)


def sampled_and_spread(x, pos, batch):
    picks = fps(pos, batch, 0.25, False)
    spread = knn_interpolate(x[picks], pos[picks], pos, batch[picks], batch)
    return spread, nearest(pos, pos[picks], batch, batch[picks])


def test_scripted_and_exported():
    def inputs(count):
        return torch.randn(count, 5), torch.randn(count, 3), torch.randint(3, (count,))

    other = inputs(77)
    for captured in (reloaded(sampled_and_spread), exported(sampled_and_spread, *inputs(50))):
        torch.testing.assert_close(captured(*other), sampled_and_spread(*other))


def test_searches_of_a_known_size_do_not_break_a_compiled_graph():
    def searches(x, batch):
        picks, layer_out = fps(x, None, 0.3, False), layer(x)
        return (
            *(frontgi_torch.knn_graph(x, k, loop=loop) for k in (4, 99) for loop in (False, True)),
            frontgi_torch.knn(x, x[picks], 3),
            frontgi_torch.select_knn(x, 3, batch=batch),
            knn_interpolate(x, x, x + 1, batch, batch),
            nearest(x, x + 1, batch, batch),
            frontgi_torch.condense(x[:, 0].sigmoid(), x),
            layer_out,
        )

    layer = frontgi_torch.nn.DynamicEdgeConv(pyg.MLP([6, 4, 4]), 5).eval()
    arguments, graphs = (torch.randn(50, 3), torch.arange(50) // 20), []
    compiled = torch.compile(searches, backend=lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(compiled(*arguments), searches(*arguments))
    assert len(graphs) == 1


def test_patch_routes_pygs_searches_until_it_is_undone():
    x, y, batch_x, batch_y = two_clouds()
    calls = {
        "knn": (x, y, 3, batch_x, batch_y),
        "knn_graph": (x, 4, batch_x),
        "radius": (x, y, 1.5, batch_x, batch_y, 5),
        "radius_graph": (x, 1.5, batch_x, False, 5),
        "fps": (x, batch_x, 0.5, False),
        "nearest": (y, x, batch_y, batch_x),
    }
    first, second = patch(), patch()
    first.undo()
    for name, arguments in calls.items():
        assert torch.equal(getattr(pyg, name)(*arguments), getattr(frontgi_torch, name)(*arguments))
    expected = frontgi_torch.radius_graph(x, 1.0, loop=True)
    assert torch.equal(imported_early(x, 1.0, loop=True), expected)
    second.undo()
    second.undo()
    assert not torch_geometric.typing.WITH_KNN and not hasattr(torch.ops.pyg, "fps")
    with pytest.raises(ImportError, match="pyg-lib"):
        imported_early(x, 1.0)


def test_patch_lets_pyg_build_its_layers_that_search():
    x, _, batch, _ = two_clouds()
    with patch():
        stock = pyg.GravNetConv(3, 4, 2, 5, 6).double()
        torch.testing.assert_close(convert(copy.deepcopy(stock))(x, batch), stock(x, batch))
        assert pyg.XConv(3, 8, 3, 2, 4).double()(x, x, batch).shape == (40, 8)


def test_gravnet_takes_row_splits():
    layer, x, batch = GravNetConv(3, 4, 2, 5, 6), torch.randn(50, 3), torch.arange(50) // 20
    splits = torch.tensor([0, 20, 40, 50])
    for form in (layer, reloaded(layer)):
        torch.testing.assert_close(form(x, row_splits=splits), layer(x, batch))
    with pytest.raises(ValueError, match="row_splits cannot"):
        layer(x, batch, splits)


@pytest.mark.parametrize(
    "make",
    [lambda: SchNet(8, 8, 2, 5, 2.0), lambda: ViSNet(num_heads=2, num_layers=2, hidden_channels=8)],
    ids=["SchNet", "ViSNet"],
)
def test_a_converted_molecular_model_needs_no_pyg_lib(make):
    stock, z, batch = make(), torch.randint(1, 9, (30,)), torch.arange(30) // 10
    pos = torch.randn(30, 3, requires_grad=True)

    def energy_and_forces(model):
        out = model(z, pos, batch)
        energy = out[0] if isinstance(out, tuple) else out
        return energy, torch.autograd.grad(energy.sum(), pos)

    with operators_run() as ran:
        actual = energy_and_forces(convert(copy.deepcopy(stock)))
    assert "frontgi::neighbour_edges" in ran
    with patch():
        torch.testing.assert_close(actual, energy_and_forces(stock), rtol=1e-3, atol=1e-4)


def test_fps_takes_a_ratio_for_each_cloud():
    x, batch = torch.rand(24, 3), torch.tensor([3] * 8 + [1] * 16)
    ratios = torch.tensor([1.0, 0.25, 1.0, 0.75])
    picks = [fps(x, batch, ratio, False) for ratio in (0.25, 0.75)]
    expected = torch.cat([picks[0][:4], picks[1][-6:]])
    for function in (fps, torch.jit.script(fps)):
        assert torch.equal(function(x, batch, ratios, False), expected)
    assert torch.equal(fps(x, batch, ratios[1], False), picks[0])
    assert torch.equal(fps(x, None, ratios[1:2], False), fps(x, None, 0.25, False))
    for bad in (ratios[:3], -ratios, ratios * torch.nan):
        with pytest.raises(ValueError, match="ratio"):
            fps(x, batch, bad)


@pytest.mark.cpu_only
def test_an_array_in_place_of_a_tensor_is_named():
    x, batch, f = torch.rand(9, 3), torch.zeros(9, dtype=torch.long), frontgi_torch
    for call, name in [
        (lambda: f.knn_graph(x.numpy(), 2), "x"),
        (lambda: f.radius_graph(x, 1.0, batch.numpy()), "batch"),
        (lambda: f.knn(x, x.numpy(), 2), "y"),
        (lambda: f.radius(x, x, 1.0, batch, batch.numpy()), "batch_y"),
        (lambda: f.fps(x.numpy()), "x"),
        (lambda: f.nearest(x, x.numpy()), "y"),
        (lambda: f.knn_interpolate(x, x.numpy(), x), "pos_x"),
        (lambda: f.condense(x[:, 0].numpy(), x), "beta"),
        (lambda: f.condensation_loss(x[:, 0], x, batch.numpy()), "object_id"),
        (lambda: f.aggregate(x.numpy(), batch.expand(2, -1)), "x"),
    ]:
        with pytest.raises(TypeError, match=rf"pass torch.from_numpy\({name}\)"):
            call()


@pytest.mark.cpu_only
def test_patch_reaches_workers_that_are_not_forked():
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": KNNGraph(2)}
    with patch():
        (cloud,) = torch.utils.data.DataLoader([Data(pos=torch.rand(9, 3))], None, **options)
    assert cloud.edge_index.shape == (2, 18)
