"""Simulated last-level cache misses of each schedule on a chiplet CPU, beside the model's."""

import ctypes
import statistics
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks import graphs, report
from benchmarks.compiler import compiled
from frontgi_torch import Graph, Machine, explain

SOURCES = Path(__file__).parents[1] / "csrc"
SCHEDULES = ["static", "dynamic", "nodes", "features", "model nodes", "model features"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[1024])
    parser.add_argument("--domains", type=int, default=16)
    parser.add_argument("--cores", type=int, default=8, help="in each domain")
    parser.add_argument("--cache-mib", type=float, default=16, help="of each domain")


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    runtime = SOURCES.glob("runtime/*.cpp")
    simulate = compiled(
        Path(__file__).with_suffix(".cpp"), *runtime, "-O1", f"-I{SOURCES}"
    ).simulate
    pointer, long, short = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
    simulate.argtypes = [pointer, pointer, long, long, short, short, long, pointer]
    machine = Machine(options.domains, options.cores, options.cache_mib)
    sizes = (options.domains, options.cores, int(options.cache_mib * 2**20))

    for name, make in tqdm(graphs.selected(options).items(), unit="graph"):
        graph = Graph.from_edge_index(*make())
        for width in options.widths:
            result = (ctypes.c_double * 7)()
            simulate(
                graph.rowptr.data_ptr(),
                graph.col.data_ptr(),
                graph.num_targets,
                width,
                *sizes,
                result,
            )
            *lines, slice_width = result
            misses = dict(zip(SCHEDULES, lines, strict=True))
            chosen = explain(graph, width, width, machine=machine).steps[-1].plan.strategy
            yield (
                {"graph": name, "width": width, "slice": int(slice_width), "chosen": chosen}
                | {f"{schedule} M": count / 1e6 for schedule, count in misses.items()}
                | {"fewer than dynamic %": 100 * (1 - misses[chosen] / misses["dynamic"])}
            )


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ratios = [row[f"model {plan} M"] / row[f"{plan} M"] for row in rows for plan in SCHEDULES[2:4]]
    savings = [row["fewer than dynamic %"] for row in rows]
    return [
        {
            "simulated": "millions of lines missed",
            "least saving %": min(savings),
            "most saving %": max(savings),
            "model's median error %": 100 * statistics.median(abs(ratio - 1) for ratio in ratios),
        }
    ]


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    series = {
        f"by {plan}": [(row[f"{plan} M"], row[f"model {plan} M"]) for row in rows]
        for plan in SCHEDULES[2:4]
    }
    report.plot_agreement(series, path, "simulated misses, millions", "modelled misses, millions")
