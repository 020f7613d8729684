"""Our DGL layers beside DGL's own, on the input block of a sampled mini-batch."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks import graphs, report
from benchmarks.layer_sides import Forms, dgl_style
from benchmarks.measure import compare
from benchmarks.peers import import_dgl, our_dgl_layers

SEEDS, FANOUTS = 1024, [15, 10]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 256])


def step(layer: torch.nn.Module, block: Any, x: Tensor) -> Tensor:
    with torch.set_grad_enabled(layer.training):
        out = layer(block, x)
    if layer.training:
        torch.autograd.grad(out, [x, *layer.parameters()], out.detach())
    return out.detach()


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    dgl = import_dgl()
    for name, make in tqdm(graphs.selected(options).items(), unit="graph"):
        forms = Forms(make(), "cpu")
        seeds = torch.randperm(forms.nodes, dtype=torch.int32)[:SEEDS]
        block = dgl.dataloading.NeighborSampler(FANOUTS).sample_blocks(forms.dgl_with_loops, seeds)[
            2
        ][0]
        block.create_formats_()
        for width, model, mode in product(
            options.widths, ["GCN", "SAGE", "GIN"], ["inference", "training"]
        ):
            x = torch.randn(block.num_src_nodes(), width, requires_grad=True)
            layers = {
                "ours": dgl_style(our_dgl_layers(), model, width),
                "DGL": dgl_style(dgl.nn, model, width),
            }
            sides = {
                side: partial(step, layer.train(mode == "training"), block, x)
                for side, layer in layers.items()
            }
            ours, theirs = (
                result.ms for result in compare(sides, torch.clone, options.seconds, "cpu").values()
            )
            case = {
                "graph": name,
                "sources": len(x),
                "targets": block.num_dst_nodes(),
                "width": width,
                "model": model,
                "mode": mode,
            }
            yield case | {"ours ms": ours, "DGL ms": theirs, "speed-up": theirs / ours}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["mode", "model"]) + report.speed_ups(rows, ["mode"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["graph", "width"], "model", ["mode"])
