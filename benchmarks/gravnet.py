"""A GravNetConv training step beside PyG's own layer, which is given each peer's search in turn."""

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
    pass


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


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    hits, batch = (tensor.to(options.device) for tensor in points.hgcal(options))
    x = points.standardised(hits).requires_grad_()
    torch_geometric.typing.WITH_KNN = True
    ours, theirs = (
        kind(x.size(1), **SIZES, k=K).to(x.device) for kind in (GravNetConv, pyg.GravNetConv)
    )
    theirs.load_state_dict(ours.state_dict())

    searches = {"cdist": cdist_topk} if x.is_cuda else TREES
    event = ours.lin_s(x[batch == 0]).detach()
    fastest = min(
        searches,
        key=lambda name: min(
            timed(partial(searches[name], event, K), options.device)[0] for _ in range(2)
        ),
    )
    torch.ops.pyg.knn = partial(as_pyg_operator, searches[fastest])
    grad = torch.randn(len(x), SIZES["out_channels"], device=x.device)

    def step(layer: torch.nn.Module) -> Tensor:
        out = layer(x, batch)
        torch.autograd.grad(out, [x, *layer.parameters()], grad)
        return out.detach()

    # An inexact search may pick other neighbours at the edge of a neighbourhood.
    measured = compare(
        {"ours": partial(step, ours), "PyG": partial(step, theirs)},
        torch.clone,
        options.seconds,
        options.device,
        1e-2,
    )
    row = {
        "input": "hgcal" if options.data else "generated",
        "points": len(x),
        "PyG's search": fastest,
    }
    for name, result in measured.items():
        row |= {f"{name} ms": result.ms, f"{name} MiB": result.peak_bytes / 2**20}
    yield row | {"speed-up": row["PyG ms"] / row["ours ms"]}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["input"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["input"], "PyG's search", [])
