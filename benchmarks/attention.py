"""GAT, GATv2 and TransformerConv beside PyG and DGL: single layers, and models of two."""

import copy
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from tqdm import tqdm

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.architectures import TwoLayerAttention
from benchmarks.layer_sides import Forms
from benchmarks.measure import compare, free_bytes
from benchmarks.peers import has_dgl, import_dgl
from benchmarks.workloads import CLASSES, graph_named

LAYERS = {"GAT": pyg.GATConv, "GATv2": pyg.GATv2Conv, "Transformer": pyg.TransformerConv}
MODES = ["inference", "training", "model"]
GRAPHS = ["cora", "deezer_hu", "github", "power-law"]
INPUTS = 64

# DGL's name for each of PyG's weights.
DGL_NAMES = {
    "GAT": {"lin.weight": "fc.weight", "att_src": "attn_l", "att_dst": "attn_r", "bias": "bias"},
    "GATv2": {"att": "attn"}
    | {
        f"{ours}.{part}": f"{theirs}.{part}"
        for ours, theirs in (("lin_l", "fc_src"), ("lin_r", "fc_dst"))
        for part in ("weight", "bias")
    },
}


class Case(NamedTuple):
    shape: str  # heads x channels
    layer: str
    mode: str

    @property
    def sizes(self) -> tuple[int, int]:
        heads, channels = map(int, self.shape.split("x"))
        return heads, channels


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=["1x8", "1x64", "8x8", "4x32", "8x64"],
        help="heads x channels",
    )
    parser.add_argument("--layers", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--no-peers", action="store_true", help="time our side alone")


def layer_sides(case: Case, forms: Forms, x: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Each has its graph prepared. PyG's layers gain nothing from a sparse matrix."""
    heads, channels = case.sizes
    stock = LAYERS[case.layer](INPUTS, channels, heads).to(x.device)
    ours, grad = (
        frontgi_torch.convert(copy.deepcopy(stock)),
        x.new_empty(len(x), heads * channels).normal_(),
    )

    def step(layer: nn.Module, forward: Callable[[], Tensor]) -> Callable[[], Tensor]:
        if case.mode == "inference":
            return torch.no_grad()(forward)
        return lambda: torch.autograd.grad(forward(), [x, *layer.parameters()], grad)[0]

    graph = forms.graph
    sides = {
        "ours": step(ours, lambda: ours(x, graph)),
        "PyG": step(stock, lambda: stock(x, forms.edge_index)),
    }
    if case.layer in DGL_NAMES and has_dgl(x.device.type):
        twin = getattr(import_dgl().nn, f"{case.layer}Conv")(INPUTS, channels, heads)
        state, looped = stock.state_dict(), forms.dgl_with_loops
        twin.load_state_dict(
            {theirs: state[name] for name, theirs in DGL_NAMES[case.layer].items()}
        )
        sides["DGL"] = step(twin, lambda: twin(looped, x).flatten(1))
    return sides


def model_sides(case: Case, forms: Forms, x: Tensor) -> dict[str, Callable[[], Tensor]]:
    """A step of Adam from the plain edge_index. Without dropout, so that the sides can be compared."""
    stock = TwoLayerAttention(LAYERS[case.layer], INPUTS, *case.sizes, CLASSES, 0.0).to(x.device)
    labels = torch.arange(len(x), device=x.device) % CLASSES

    def step_of(model: nn.Module) -> Callable[[], Tensor]:
        optimiser = torch.optim.Adam(model.parameters())

        def step() -> Tensor:
            optimiser.zero_grad()
            F.cross_entropy(model(x, forms.edge_index), labels).backward()
            optimiser.step()
            return torch.cat([p.grad.flatten() for p in model.parameters()])

        return step

    return {"ours": step_of(frontgi_torch.convert(copy.deepcopy(stock))), "PyG": step_of(stock)}


def run_case(case: Case, forms: Forms, options: Namespace) -> dict[str, Any]:
    (heads, channels), edges = case.sizes, forms.edge_index.size(1)
    row: dict[str, Any] = case._asdict() | {"edges": edges}
    # The peers hold about this many tensors of edges by channels.
    if 9 * 4 * (edges + forms.nodes) * heads * channels > free_bytes(options.device):
        return row | {"PyG ms": "no memory"}
    x = torch.randn(
        forms.nodes, INPUTS, device=options.device, requires_grad=case.mode == "training"
    )
    sides = (model_sides if case.mode == "model" else layer_sides)(case, forms, x)
    sides = {"ours": sides["ours"]} if options.no_peers else sides
    # A leaky ReLU that rounds the other way changes a gradient by more than rounding.
    measured = compare(sides, lambda out: out[::7], options.seconds, options.device, 2e-3)

    row |= {f"{name} ms": result.ms for name, result in measured.items()}
    row |= {f"{name} MiB": result.peak_bytes / 2**20 for name, result in measured.items()}
    ours, *peers = (result.ms for result in measured.values())
    return row | ({"speed-up": min(peers) / ours} if peers else {})


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    cases = [Case(*parts) for parts in product(options.shapes, options.layers, options.modes)]
    names = options.only or GRAPHS
    with tqdm(total=len(names) * len(cases), unit="case") as progress:
        for name in names:
            generated = name == "power-law"
            graph = (
                graphs.power_law(int(30_000 * options.scale), 16)
                if generated
                else graph_named(name, options)
            )
            forms = Forms(graph, options.device)
            for case in cases:
                progress.set_description(" ".join((name, *case)))
                yield {"graph": name} | run_case(case, forms, options)
                progress.update()


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    table = report.speed_ups(rows, ["mode", "layer"]) + report.speed_ups(rows, ["mode"])
    models = [row for row in rows if row["mode"] == "model" and "speed-up" in row]
    large = [row["speed-up"] for row in models if row["edges"] >= 100_000]
    shares = [
        row["ours MiB"] / row["PyG MiB"]
        for row in models
        if row["graph"] == "power-law" and row["ours MiB"] > 0 < row["PyG MiB"]
    ]
    for line in table:
        if line["mode"] == "model" and not line.get("layer"):
            line["least from 100,000 edges"] = min(large, default=None)
            line["memory at degree 16"] = geometric_mean(shares) if shares else None
    return table


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["graph", "shape"], "layer", ["mode"])
