"""``aggregate`` on a prepared, weighted graph beside torch's sparse product, which on a GPU is cuSPARSE."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.measure import compare


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 47, 64, 128, 256])
    parser.add_argument("--dtypes", nargs="+", help="float32, and on a GPU bfloat16 too")


def matrix_of(graph: graphs.EdgeList, dtype: torch.dtype, device: str) -> torch.Tensor:
    """With 32-bit indices, which are cuSPARSE's fastest."""
    target, source = graph.edge_index.to(device)
    rowptr = torch.searchsorted(target, torch.arange(graph.nodes + 1, device=device))
    weights = torch.rand(len(source), device=device).to(dtype)
    return torch.sparse_csr_tensor(rowptr.int(), source.int(), weights, (graph.nodes,) * 2)


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    chosen = {
        name: make
        for name, make in graphs.selected(options).items()
        if name != "power-law" and not name.endswith("permuted")
    }
    for name in graphs.GPU_SIZED:
        if not options.only or name in options.only:
            chosen[name] = partial(graphs.gpu_sized, name, options)
    dtypes = options.dtypes or ["float32"] + ["bfloat16"] * (options.device == "cuda")
    for name, make in (progress := tqdm(chosen.items(), unit="graph")):
        progress.set_description(name)
        graph = make()
        for dtype, width in product(dtypes, options.widths):
            matrix = matrix_of(graph, getattr(torch, dtype), options.device)
            x = torch.randn(graph.nodes, width, device=options.device, dtype=matrix.dtype)
            prepared = frontgi_torch.Graph.from_adj_t(matrix, transpose=False)
            sides = {
                "ours": partial(frontgi_torch.aggregate, x, prepared),
                "torch": partial(torch.mm, matrix, x),
            }
            # In 16 bits, the peer rounds a long row's sum more than once.
            tolerance = 1e-4 if x.element_size() > 2 else 5e-2
            measured = compare(
                sides, lambda out: out[:5000], options.seconds, options.device, tolerance
            )
            ours, peer = (side.ms for side in measured.values())
            about = {"graph": name, "dtype": dtype, "width": width}
            yield about | {"ours ms": ours, "torch ms": peer, "speed-up": peer / ours}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["graph"]) + report.speed_ups(rows, [])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["graph"], "width", ["dtype"])
