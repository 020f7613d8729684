"""The cost model's predictions against the clock, and its plan against every forced one."""

import statistics
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.measure import compare, switched
from frontgi_torch import Graph, Machine
from frontgi_torch.planning.explain import LAYERS, layer_call


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[32, 128, 512])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=["gcn", "sage"])
    parser.add_argument("--longest-ms", type=float, default=400, help="leaves out longer cases")


def forced_plans(width: int) -> dict[str, Any]:
    plans = {"nodes": switched(strategy="nodes"), "one thread": switched(1, strategy="nodes")}
    slices = [columns for columns in (16, 32, 64, 128, 256) if columns <= width]
    return plans | {f"slices of {n}": switched(strategy="features", slice=n) for n in slices}


def matrix(rows: int, width: int) -> torch.Tensor:
    return torch.randn(101, width)[torch.randint(101, (rows,))]


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    built_in = Machine.this()
    machines = {"built-in ms": built_in, "calibrated ms": frontgi_torch.calibrate()}
    frontgi_torch.calibrate(built_in)  # the plans under test are those that need no set-up

    def timed_beside(predict: Callable[..., Any], sides: dict[str, Any]) -> dict[str, Any]:
        measured = compare(sides, lambda out: out[::97], options.seconds, "cpu", tolerance=0)
        times = {name: result.ms for name, result in measured.items()}
        row = {name: predict(machine=machine).ms for name, machine in machines.items()}
        row |= {"measured ms": times.pop("chosen")}
        if not times:
            return row
        best = min(times, key=times.__getitem__)
        plan = str(predict().steps[-1].plan)
        return row | {
            "plan": plan,
            "best forced": best,
            "over best": row["measured ms"] / times[best],
        }

    for name, make in tqdm(graphs.selected(options, every=True).items(), unit="graph"):
        graph = Graph.from_edge_index(*make())
        for width, layer in product(options.widths, options.layers):
            predict = partial(frontgi_torch.explain, graph, width, width, layer)
            if predict().ms > options.longest_ms:
                continue
            call = layer_call(layer, graph, matrix, width, width)
            sides = {"chosen": switched()(call)}
            sides |= {plan: forcing(call) for plan, forcing in forced_plans(width).items()}
            yield {"graph": name, "task": layer, "width": width} | timed_beside(predict, sides)
        for task, arguments in {"bfs": [graphs.hub_of(graph)], "pagerank": []}.items():
            predict = partial(getattr(frontgi_torch, f"explain_{task}"), graph, *arguments)
            sides = {"chosen": partial(getattr(frontgi_torch, task), graph, *arguments)}
            yield {"graph": name, "task": task} | timed_beside(predict, sides)


def by_kind(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    kinds: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        kinds.setdefault("layers" if "width" in row else row["task"], []).append(row)
    return kinds


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    table = []
    for kind, group in (by_kind(rows) | {"all": rows}).items():
        line = {"kind": kind, "cases": len(group)}
        for prices in ("built-in", "calibrated"):
            errors = [abs(row[f"{prices} ms"] / row["measured ms"] - 1) for row in group]
            line[f"median error %, {prices}"] = 100 * statistics.median(errors)
        if kind == "layers":
            line["within 10% of the best plan"] = sum(row["over best"] <= 1.1 for row in group)
        table.append(line)
    return table


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    series = {
        kind: [(row["measured ms"], row["calibrated ms"]) for row in group]
        for kind, group in by_kind(rows).items()
    }
    report.plot_agreement(series, path, "measured ms", "predicted ms, calibrated")
