"""A GCN layer over thread counts, pinned to cache domains and not."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from benchmarks import graphs, report
from benchmarks.layer_sides import Forms, ours
from benchmarks.measure import compare, switched


def add_arguments(parser: ArgumentParser) -> None:
    most = torch.get_num_threads()
    counts = sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
    parser.add_argument("--threads", nargs="+", type=int, default=counts)
    parser.add_argument("--widths", nargs="+", type=int, default=[256])


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    for name, make in tqdm(graphs.selected(options).items(), unit="graph"):
        forms = Forms(make(), "cpu")
        for width in options.widths:
            forward = partial(ours("GCN", width, forms)[1], torch.randn(forms.nodes, width))
            sides = {
                f"{threads} {pin}": switched(threads, pin=pin)(torch.no_grad()(forward))
                for threads, pin in product(options.threads, "10")
            }
            measured = compare(sides, lambda out: out[::97], options.seconds, "cpu", tolerance=0)
            for threads in options.threads:
                pinned, unpinned = measured[f"{threads} 1"].ms, measured[f"{threads} 0"].ms
                scaling = measured[f"{options.threads[0]} 1"].ms / pinned
                yield {
                    "graph": name,
                    "width": width,
                    "threads": threads,
                    "pinned ms": pinned,
                    "unpinned ms": unpinned,
                    "scaling": scaling,
                }


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if row["threads"] == rows[-1]["threads"]]


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    figure = report.new_figure(8, 5)
    axes = figure.subplots()
    for graph, width in dict.fromkeys((row["graph"], row["width"]) for row in rows):
        series = [row for row in rows if (row["graph"], row["width"]) == (graph, width)]
        threads = [row["threads"] for row in series]
        (line,) = axes.loglog(
            threads, [row["pinned ms"] for row in series], "o-", label=f"{graph} {width}"
        )
        axes.loglog(threads, [row["unpinned ms"] for row in series], ":", color=line.get_color())
    axes.set(xlabel="threads", ylabel="ms (dotted: unpinned)")
    axes.legend()
    figure.savefig(path)
