"""Memory, time and traffic of ``infer`` on a file four times its budget, over one or more ranks."""

import logging.handlers
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.measure import timed_with_peak

CLASSES = 64


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--width", type=int, default=256)


def measure_rank(rank: int, ranks: int, threads: int, folder: Path, budget: int) -> None:
    torch.set_num_threads(max(threads // ranks, 1))
    dist.init_process_group("gloo", f"file://{folder}/meeting{ranks}", rank=rank, world_size=ranks)
    model, graph = torch.load(folder / "job.pt", weights_only=False)
    log = logging.handlers.BufferingHandler(10)
    logging.basicConfig(handlers=[log], level=logging.INFO, force=True)
    # torch imports more of itself on first use.
    frontgi_torch.infer(model, torch.ones(2, model.in_channels), torch.eye(2, dtype=torch.long))

    def call() -> torch.Tensor:
        files = {"x": folder / "x.npy", "out": folder / "out.npy"}
        return frontgi_torch.infer(
            model, graph=graph, memory_budget=budget, group=dist.group.WORLD, **files
        )

    seconds, _, peak = timed_with_peak(call, "cpu")
    sent = log.buffer[-1].args[-1] if ranks > 1 else 0
    torch.save((seconds, peak / 2**20, sent / 2**20), folder / f"rank{rank}.pt")
    dist.destroy_process_group()


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    graph = frontgi_torch.Graph.from_edge_index(
        *graphs.power_law(int(1e6 * options.scale), 10), transpose=False
    )
    model = frontgi_torch.convert(pyg.GCN(options.width, options.width, 2, CLASSES)).eval()
    x = torch.randn(graph.num_targets, options.width)
    seconds, expected, peak = timed_with_peak(torch.no_grad()(lambda: model(x, graph)), "cpu")
    sizes = {"features MiB": x.nbytes / 2**20}
    yield {
        "ranks": "plain forward",
        **sizes,
        "seconds": seconds,
        "peak MiB": (x.nbytes + peak) / 2**20,
    }

    with tempfile.TemporaryDirectory() as name:
        folder, budget = Path(name), x.nbytes // 4
        np.save(folder / "x.npy", x.numpy())
        torch.save((model, graph), folder / "job.pt")
        for ranks in options.ranks:
            arguments = (ranks, torch.get_num_threads(), folder, budget)
            torch.multiprocessing.spawn(measure_rank, arguments, ranks)
            torch.testing.assert_close(torch.from_numpy(np.load(folder / "out.npy")), expected)
            figures = [torch.load(folder / f"rank{rank}.pt") for rank in range(ranks)]
            worst = map(max, zip(*figures, strict=True))
            yield (
                {"ranks": ranks, **sizes}
                | dict(zip(["seconds", "peak MiB", "sent MiB"], worst, strict=True))
                | {"budget MiB": budget / 2**20}
            )


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"most of the budget used": max(r["peak MiB"] / r["budget MiB"] for r in rows[1:])}]


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    figure = report.new_figure(6, 4)
    axes = figure.subplots()
    axes.bar([str(row["ranks"]) for row in rows], [row["peak MiB"] for row in rows])
    axes.axhline(rows[-1]["budget MiB"], color="black")
    axes.set(xlabel="ranks", ylabel="peak MiB per rank (line: the budget)")
    figure.savefig(path)
