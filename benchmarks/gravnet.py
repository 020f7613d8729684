"""A training step of GravNetConv layers beside PyG's own, which are given the fastest peer's search."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
import torch_geometric.typing
from torch import Tensor

from benchmarks import points, report
from benchmarks.measure import compare, timed
from benchmarks.searchers import TREES, Found, cdist_topk
from frontgi_torch.nn import GravNetConv

K = 40
SIZES = {"out_channels": 48, "space_dimensions": 4, "propagate_dimensions": 22}  # Qasim et al.'s


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--layers", type=int, default=1, help="how many follow each other")
    parser.add_argument("--no-peers", action="store_true", help="time our side alone")


def as_pyg_operator(
    search: Callable[[Tensor, int], Found], x: Tensor, _: Tensor, ptr: Tensor, *__: Any
) -> Tensor:
    index = torch.cat(
        [
            search(x[begin:end].detach(), K)[1].long() + begin
            for begin, end in pairwise(ptr.tolist())
        ]
    )
    return torch.stack(
        [torch.arange(len(x), device=x.device).repeat_interleave(K), index.flatten()]
    )


def stack_of(kind: type, inputs: int, layers: int) -> torch.nn.ModuleList:
    widths = [inputs] + [SIZES["out_channels"]] * (layers - 1)
    return torch.nn.ModuleList(kind(width, **SIZES, k=K) for width in widths)


def fastest_search(event: Tensor, device: str) -> tuple[str, Callable[[Tensor, int], Found]]:
    def seconds(search: Callable[[Tensor, int], Found]) -> float:
        return min(timed(partial(search, event, K), device)[0] for _ in range(2))

    searches = {"cdist": cdist_topk} if event.is_cuda else TREES
    return min(searches.items(), key=lambda named: seconds(named[1]))


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    hits, batch = (tensor.to(options.device) for tensor in points.hgcal(options))
    x = points.standardised(hits).requires_grad_()
    grad = torch.randn(len(x), SIZES["out_channels"], device=x.device)

    def step(layers: torch.nn.ModuleList) -> Tensor:
        out = first = layers[0](x, batch)
        for layer in layers[1:]:
            out = layer(out, batch)
        torch.autograd.grad(out, [x, *layers.parameters()], grad)
        return first.detach()  # in later layers, a swapped neighbour spreads to many points

    ours = stack_of(GravNetConv, x.size(1), options.layers).to(x.device)
    sides = {"ours": partial(step, ours)}
    row = {"input": "hgcal" if options.data else "generated", "points": len(x)}
    row["layers"] = options.layers
    if not options.no_peers:
        torch_geometric.typing.WITH_KNN = True
        theirs = stack_of(pyg.GravNetConv, x.size(1), options.layers).to(x.device)
        theirs.load_state_dict(ours.state_dict())
        event = ours[0].lin_s(x[batch == 0]).detach()
        row["PyG's search"], search = fastest_search(event, options.device)
        torch.ops.pyg.knn = partial(as_pyg_operator, search)
        sides["PyG"] = partial(step, theirs)

    # An inexact search may pick other neighbours at the edge of a neighbourhood.
    for name, result in compare(sides, torch.clone, options.seconds, options.device, 1e-2).items():
        row |= {f"{name} ms": result.ms, f"{name} MiB": result.peak_bytes / 2**20}
    yield row if options.no_peers else row | {"speed-up": row["PyG ms"] / row["ours ms"]}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["input"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["input"], "layers", [])
