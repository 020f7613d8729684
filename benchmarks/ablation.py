"""How much slower a GCN layer or a search is without each of its tricks."""

import contextlib
import ctypes
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from benchmarks import graphs, points, report
from benchmarks.measure import compare, switched
from frontgi_torch import Graph, functional, select_knn

PR_SET_THP_DISABLE = 41


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 256])
    parser.add_argument(
        "--points", type=Path, help="a folder of point sets, as --data is of graphs"
    )


@contextlib.contextmanager
def small_pages() -> Iterator[None]:
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


def layer_sides(graph: Graph, width: int) -> dict[str, Any]:
    x = torch.randn(1009, width)[torch.randint(1009, (graph.num_targets,))]
    edges, dense = functional.gcn_edges(graph), functional.Dense(torch.randn(width, width))
    layer = partial(functional.gcn, x, edges, dense)
    return {
        "whole": layer,
        "fusion": lambda: functional.linear(functional.propagate(x, edges), dense),
        "prefetch": switched(prefetch=0)(layer),
        "slicing": switched(strategy="nodes")(layer),
        "huge pages": small_pages()(layer),
    }


def nearest(x: torch.Tensor, k: int, method: str) -> torch.Tensor:
    return select_knn(x, k, method=method)[0]


def cases(options: Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, make in graphs.selected(options).items():
        graph = Graph.from_edge_index(*make())
        for width in options.widths:
            yield f"{name} {width}", layer_sides(graph, width)
    only = Namespace(**vars(options) | {"data": options.points, "only": options.only or ["main"]})
    for name, make in points.selected(only).items():
        _, clouds, k = make()
        search = partial(nearest, clouds[0], k)
        yield name, {"whole": partial(search, "auto"), "PCA": partial(search, "axes")}


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    for name, sides in tqdm(cases(options), unit="case"):
        measured = compare(sides, lambda out: out[::97], options.seconds, "cpu", tolerance=0)
        whole = measured.pop("whole").ms
        for trick, without in measured.items():
            yield {"case": name, "trick": trick, "ms": whole, "speed-up": without.ms / whole}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["trick"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["case"], "trick", [], "times as fast as without")
