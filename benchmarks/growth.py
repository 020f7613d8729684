"""Time and memory at ten times the size, on usual and on awkward inputs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.measure import compare
from frontgi_torch.nn import GCNConv, SAGEConv

WIDTH, K = 32, 16


def both_ways(source: Tensor, target: Tensor) -> Tensor:
    return torch.stack([torch.cat([source, target]), torch.cat([target, source])])


GRAPHS: dict[str, Callable[[int], Tensor]] = {
    "power-law": lambda n: graphs.power_law(n, 6).edge_index,
    "star": lambda n: both_ways(torch.arange(1, n), torch.zeros(n - 1, dtype=torch.long)),
    "chain": lambda n: both_ways(torch.arange(1, n), torch.arange(n - 1)),
}
POINTS: dict[str, Callable[[int], Tensor]] = {
    "normal": lambda n: torch.randn(n, 3),
    "one point repeated": lambda n: torch.ones(n, 3),
    "100 points repeated": lambda n: torch.randn(100, 8)[torch.randint(100, (n,))],
    "line": lambda n: torch.arange(n)[:, None] * torch.randn(8),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--size", type=int, default=400_000, help="the smaller of the two")


def training_step(layer: torch.nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
    out = layer(x, edge_index)
    return torch.autograd.grad(out, x, out.detach())[0]


def jobs(name: str, size: int) -> dict[str, Callable[[], Tensor]]:
    if name in POINTS:
        x = POINTS[name](size)
        return {"select_knn": lambda: frontgi_torch.select_knn(x, K)[0]}
    edge_index, x = GRAPHS[name](size), torch.randn(size, WIDTH, requires_grad=True)
    return {
        "GCN step": partial(training_step, GCNConv(WIDTH, WIDTH), x, edge_index),
        "SAGE max step": partial(training_step, SAGEConv(WIDTH, WIDTH, "max"), x, edge_index),
        "bfs": partial(frontgi_torch.bfs, edge_index, int(edge_index[0, 0]), size),
        "pagerank": partial(frontgi_torch.pagerank, edge_index, size),
    }


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    size = int(options.size * options.scale)
    for name in tqdm(options.only or [*GRAPHS, *POINTS], unit="input"):
        small, large = jobs(name, size), jobs(name, 10 * size)
        for job in small:
            sides = {"small": small[job], "large": large[job]}
            measured = compare(sides, lambda out: torch.ones(1), options.seconds, "cpu")
            row: dict[str, Any] = {"input": name, "job": job}
            for side, result in measured.items():
                row |= {f"{side} ms": result.ms, f"{side} MiB": result.peak_bytes / 2**20}
            yield row | {"time ratio": row["large ms"] / row["small ms"]}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [max(rows, key=lambda row: row["time ratio"])]


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    series = {"jobs": [(10 * row["small ms"], row["large ms"]) for row in rows]}
    report.plot_agreement(series, path, "ten times the smaller job's ms", "the larger job's ms")
