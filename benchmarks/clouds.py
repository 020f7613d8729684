"""Sampling, periodic lists, the condensation loss and edge networks, each beside its peer."""

import copy
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn

import frontgi_torch
from benchmarks import report
from benchmarks.measure import compare
from benchmarks.peers import is_installed


class Contest(NamedTuple):
    """Ours comes first. The sides' digests must agree."""

    sides: dict[str, Callable[[], Any]]
    digest: Callable[[Any], Tensor]
    tolerance: float = 1e-6


def add_arguments(parser: ArgumentParser) -> None:
    pass


def scaled(count: int, options: Namespace) -> int:
    return max(2, int(count * options.scale))


def for_each(function: Callable[[Any], Any], items: Any, threads: int) -> list[Any]:
    if threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def sampling(name: str, clouds: int, points: int, ratio: float, options: Namespace) -> Contest:
    """The peer's picks differ at ties, so their spread is compared."""
    if options.data and name:
        x = torch.from_numpy(np.load(options.data / f"{name}.npz")["x"][:, :3]).float().contiguous()
    else:
        x = F.normalize(torch.randn(clouds * max(2048, scaled(points, options)), 3), dim=1)
    parts = x.view(clouds, -1, 3)
    batch = torch.arange(clouds).repeat_interleave(parts.size(1)) if clouds > 1 else None
    picks, offsets = math.ceil(parts.size(1) * ratio), torch.arange(clouds)[:, None] * parts.size(1)

    def peer(method: Callable[..., Any], **arguments: int) -> Tensor:
        found = [method(part, picks, start_idx=0, **arguments) for part in parts.numpy()]
        return (torch.from_numpy(np.stack(found).astype("int64")) + offsets).flatten()

    def coverage(index: Tensor) -> Tensor:
        graphs = (None, None) if batch is None else (batch[index.cpu()], batch)
        return frontgi_torch.select_knn(x[index.cpu()], 1, None, x, None, *graphs)[1].mean()

    there = x.to(options.device), None if batch is None else batch.to(options.device)
    sides = {"ours": partial(frontgi_torch.fps, *there, ratio, False)}
    if not is_installed("fpsample"):
        return Contest(sides, coverage)
    import fpsample

    sides |= {
        f"fpsample h={h}": partial(peer, fpsample.bucket_fps_kdline_sampling, h=h)
        for h in (3, 5, 7, 9, 11)
        if 2**h * 8 <= parts.size(1) <= 2**h * 2048
    }
    sides["fpsample tree"] = partial(peer, fpsample.bucket_fps_kdtree_sampling)
    return Contest(sides, coverage, 0.05)


def periodic(systems: int, atoms: int, options: Namespace) -> Contest:
    """Triclinic cells at the density of water, with r = 5, which gives about 50 pairs an atom."""
    systems, atoms = (
        (1, scaled(atoms, options)) if systems == 1 else (scaled(systems, options), atoms)
    )
    cells = (torch.eye(3) + 0.3 * torch.rand(systems, 3, 3).tril(-1)).double() * (10 * atoms) ** (
        1 / 3
    )
    pos = torch.rand(systems, atoms, 3).double() @ cells
    batch = torch.arange(systems).repeat_interleave(atoms)
    there = [part.to(options.device) for part in (pos.flatten(0, 1), cells, batch)]

    def peer(inner: int, outer: int) -> list[Any]:
        import vesin

        def pairs(system: Any) -> Any:
            lists = vesin.NeighborList(cutoff=5.0, full_list=True, n_threads=inner)
            return lists.compute(*system, True, "ijS", copy=systems > 1), lists

        return for_each(pairs, [*zip(pos.numpy(), cells.numpy(), strict=True)], outer)

    def digest(found: Any) -> Tensor:
        if isinstance(found, tuple):
            return torch.tensor([len(found[1]), float(found[1].abs().sum())], dtype=torch.float64)
        shifts = torch.from_numpy(np.concatenate([lists[2] for lists, _ in found]))
        return torch.tensor([len(shifts), float(shifts.abs().sum())], dtype=torch.float64)

    threads = torch.get_num_threads()
    sides = {
        "ours": partial(
            frontgi_torch.periodic_radius_graph, there[0], 5.0, there[1], True, there[2]
        ),
    }
    peers = {
        "vesin": partial(peer, threads, 1),
        "vesin, a thread a system": partial(peer, 1, threads),
        "vesin, one thread": partial(peer, 1, 1),
    }
    return Contest(sides | peers if is_installed("vesin") else sides, digest, 1e-9)


def condensation(spread: float, options: Namespace) -> Contest:
    """Forward and backward, for 40,000 hits of 700 objects in three dimensions."""
    with torch.device(options.device):
        hits, objects = scaled(40_000, options), scaled(700, options)
        ids = torch.randint(-objects // 10, objects, (hits,)).clamp(min=-1)
        x = spread * (torch.randn(objects, 3)[ids] + 0.05 * torch.randn(hits, 3))
        leaves = (0.99 * torch.rand(hits)).requires_grad_(), x.requires_grad_()

    def step(terms: Callable[[], Any]) -> Tensor:
        loss = torch.stack([*terms()][:4])
        torch.autograd.grad(loss.sum(), leaves)
        return loss.detach()

    def peer(loss: Callable[..., dict[str, Tensor]]) -> Any:
        return loss(
            beta=leaves[0], x=leaves[1], object_id=ids, q_min=0.1, noise_threshold=-1
        ).values()

    sides = {"ours": partial(step, partial(frontgi_torch.condensation_loss, *leaves, ids))}
    if is_installed("object_condensation"):
        from object_condensation.pytorch import losses

        sides["dense"] = partial(step, partial(peer, losses.condensation_loss))
        sides["masked"] = partial(step, partial(peer, losses.condensation_loss_tiger))
    return Contest(sides, torch.clone, 1e-3)


def clustering(spread: float, options: Namespace) -> Contest:
    """``condense`` of 200,000 hits of 3,500 objects. On a GPU, the other side is our CPU kernel."""
    hits, objects = scaled(200_000, options), scaled(3500, options)
    centres = spread * torch.randn(objects, 3)
    here = torch.rand(hits), centres[torch.randint(objects, (hits,))] + 0.2 * torch.randn(hits, 3)
    sides = {"ours": partial(frontgi_torch.condense, *(part.to(options.device) for part in here))}
    if options.device != "cpu":
        sides["ours on the CPU"] = partial(frontgi_torch.condense, *here)
    return Contest(sides, torch.clone, 0)


def block(inputs: int, outputs: int) -> nn.Module:
    parts = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2)
    return nn.Sequential(*parts)


class DGCNN(nn.Module):
    """Each layer is given its graph, so that the sides differ only in the rest."""

    def __init__(self, networks: list[nn.Module], joined: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(map(pyg.EdgeConv, networks))
        self.embed, self.classify = block(joined, 1024), nn.Linear(1024, 40)

    def forward(self, x: Tensor, edge_index: Tensor, clouds: int) -> Tensor:
        outs = [x := conv(x, edge_index) for conv in self.convs]
        return self.classify(self.embed(torch.cat(outs, 1)).view(clouds, -1, 1024).amax(1))


def dgcnn(make: Callable[[], nn.Module], options: Namespace) -> Contest:
    """A step of Adam on 16 clouds of 1,024 points, with k = 20."""
    with torch.device(options.device):
        clouds, stock = scaled(16, options), make()
        x, labels = F.normalize(torch.randn(clouds * 1024, 3), dim=1), torch.arange(clouds)
        edge_index = frontgi_torch.knn_graph(x, 20, labels.repeat_interleave(1024), loop=True)

    def step_of(model: nn.Module) -> Callable[[], Tensor]:
        optimiser = torch.optim.Adam(model.parameters())

        def step() -> Tensor:
            optimiser.zero_grad()
            F.cross_entropy(model(x, edge_index, clouds), labels).backward()
            optimiser.step()
            return torch.cat([p.grad.flatten() for p in model.parameters()])

        return step

    sides = {"ours": step_of(frontgi_torch.convert(copy.deepcopy(stock))), "PyG": step_of(stock)}
    # A max that rounds the other way changes a gradient by more than rounding.
    return Contest(sides, torch.clone, 2e-2)


def as_in_the_paper() -> nn.Module:
    return DGCNN([block(6, 64), block(128, 64), block(128, 128), block(256, 256)], 512)


def as_in_pygs_example() -> nn.Module:
    return DGCNN([pyg.MLP([6, 64, 64, 64]), pyg.MLP([128, 128])], 192)


CASES: dict[str, Callable[[Namespace], Contest]] = {
    "fps-kitti": partial(sampling, "kitti", 1, 120_000, 0.25),
    "fps-few": partial(sampling, "kitti", 1, 120_000, 0.034),
    "fps-bunny": partial(sampling, "bunny", 1, 36_000, 0.25),
    "fps-batch": partial(sampling, "", 32, 2048, 0.25),
    "periodic-large": partial(periodic, 1, 100_000),
    "periodic-small": partial(periodic, 1000, 32),
    "loss-spread": partial(condensation, 3.0),
    "loss-close": partial(condensation, 0.05),
    "condense-clustered": partial(clustering, 3.0),
    "condense-scattered": partial(clustering, 20.0),
    "dgcnn-paper": partial(dgcnn, as_in_the_paper),
    "dgcnn-example": partial(dgcnn, as_in_pygs_example),
}


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    for name in options.only or CASES:
        sides, digest, tolerance = CASES[name](options)
        measured = compare(sides, digest, options.seconds, options.device, tolerance)
        ours = measured.pop("ours")
        row = {"job": name.partition("-")[0], "case": name}
        row |= {"ours ms": ours.ms, "ours MiB": ours.peak_bytes / 2**20}
        if measured:
            fastest, peer = min(measured.items(), key=lambda side: side[1].ms)
            row |= {"fastest peer": fastest, "peer ms": peer.ms}
            row |= {"peer MiB": peer.peak_bytes / 2**20, "speed-up": peer.ms / ours.ms}
        yield row


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["job"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["case"], "job", [])
