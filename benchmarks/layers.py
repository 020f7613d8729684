"""GCN, GraphSAGE, GIN and SGC beside DGL and PyG."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks import graphs, report
from benchmarks.ceilings import ceilings
from benchmarks.layer_sides import HOPS, MODELS, PRODUCTS, SIDES, Forms
from benchmarks.measure import compare, free_bytes
from benchmarks.peers import has_dgl

# Our side, then its peers.
INPUTS = {
    "prepared": ["ours", "DGL", "PyG CSR"],
    "edge_index": ["ours edge_index", "PyG edge_index"],
    "DGLGraph": ["ours DGLGraph", "DGL"],
    "bfloat16": ["ours bfloat16", "ours"],
}


class Case(NamedTuple):
    width: int
    model: str
    mode: str
    input: str


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 256, 1024])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--modes", nargs="+", choices=["inference", "training"], default=["inference", "training"]
    )
    parser.add_argument("--inputs", nargs="+", choices=list(INPUTS), default=list(INPUTS))
    parser.add_argument(
        "--small", action="store_true", help="graphs of a few thousand nodes instead"
    )
    parser.add_argument("--no-peers", action="store_true", help="time our side alone")


def step(
    side: str, case: Case, forms: Forms, x: Tensor, grad: Tensor | None
) -> Callable[[], Tensor]:
    layer, forward = SIDES[side](case.model, case.width, forms)
    layer.to(x.device).train(grad is not None)
    if side == "ours bfloat16":
        layer, x = layer.bfloat16(), x.bfloat16()
    if grad is None:
        return torch.no_grad()(lambda: forward(x))
    return lambda: torch.autograd.grad(forward(x), [x, *layer.parameters()], grad)[0]


def bytes_needed(side: str, case: Case, forms: Forms) -> int:
    """The most that any of the four models holds at once, inputs included."""
    training = case.mode == "training"
    messages = 2 + training if side == "PyG edge_index" else 0
    rows = (10 if training else 6) * forms.nodes + messages * (
        forms.edge_index.size(1) + forms.nodes
    )
    return 4 * case.width * rows


def floor_ms(case: Case, forms: Forms, device: str) -> float:
    """Each matrix that enters or leaves moves once; each edge is one multiply-add per column."""
    training = case.mode == "training"
    edges, walks = forms.edge_index.size(1), HOPS[case.model] * (1 + training)
    multiply_adds = case.width * (
        forms.nodes * case.width * PRODUCTS[case.model] * (3 if training else 1) + edges * walks
    )
    moved = 4 * (forms.nodes * case.width * (5 if training else 2) + (edges + forms.nodes) * walks)
    return ceilings(device).floor_ms(2 * multiply_adds, moved)


def run_case(case: Case, forms: Forms, options: Namespace) -> dict[str, Any]:
    device = options.device
    names = INPUTS[case.input][: 1 if options.no_peers else None]
    names = [name for name in names if name != "DGL" or has_dgl(device)]
    fitting = [name for name in names if bytes_needed(name, case, forms) < 0.9 * free_bytes(device)]
    row: dict[str, Any] = case._asdict() | {f"{name} ms": "no memory" for name in names}
    if len(fitting) < min(len(names), 2):
        return row

    # Repeated rows are as good as any for timing, and far quicker to make.
    x = torch.randn(1009, case.width, device=device)[
        torch.randint(1009, (forms.nodes,), device=device)
    ]
    grad = x.roll(1, 0) if case.mode == "training" else None
    x.requires_grad_(grad is not None)
    sample = torch.linspace(0, forms.nodes - 1, 2000, dtype=torch.float64, device=device).long()
    sides = {name: step(name, case, forms, x, grad) for name in fitting}
    # A ReLU that rounds the other way changes a gradient by more than rounding.
    tolerance = 2e-2 if case.input == "bfloat16" else 1e-4 if grad is None else 5e-3
    measured = compare(sides, lambda out: out[sample], options.seconds, device, tolerance)

    row |= {f"{name} ms": result.ms for name, result in measured.items()}
    row |= {f"{name} MiB": result.peak_bytes / 2**20 for name, result in measured.items()}
    ours, *peers = (result.ms for result in measured.values())
    if case.input != "bfloat16":
        floor = floor_ms(case, forms, device)
        row |= {"output MiB": x.nbytes / 2**20, "floor ms": floor, "share of floor": floor / ours}
    return row | ({"speed-up": min(peers) / ours} if peers else {})


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    chosen = graphs.selected(options, options.small)
    inputs = [name for name in options.inputs if name != "DGLGraph" or has_dgl(options.device)]
    cases = [
        Case(*parts) for parts in product(options.widths, options.models, options.modes, inputs)
    ]
    cases = [case for case in cases if (case.mode, case.input) != ("training", "bfloat16")]
    ceilings(options.device)
    with tqdm(total=len(chosen) * len(cases), unit="case") as progress:
        for name, make in chosen.items():
            forms = Forms(make(), options.device)
            for case in cases:
                progress.set_description(" ".join(map(str, (name, *case))))
                yield {"graph": name} | run_case(case, forms, options)
                progress.update()


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["mode", "input", "model"]) + report.speed_ups(
        rows, ["mode", "input"]
    )


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["graph", "width"], "model", ["mode", "input"])
