"""Sets the results in a folder beside the targets for an H100. Its argument is that folder."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple


class Target(NamedTuple):
    text: str
    suite: str
    rows: dict[str, str]  # the values that select them
    peer: str | None  # the column whose ratio to ours counts; without one, our time does
    goal: float
    combine: Callable[[list[float]], float] = geometric_mean


TARGETS = [
    Target("Layer inference, times cuSPARSE with cuBLAS", "layers", {"mode": "inference"}, "PyG CSR ms", 1.5),
    Target("Layer training, times the same", "layers", {"mode": "training"}, "PyG CSR ms", 1.5),
    Target("Steps on large graphs, times PyG", "models", {"input": "large"}, "edge_index ms", 3),
    Target("The worst step on molecules, times PyG", "models", {"input": "molecules"}, "edge_index ms", 1, min),
    Target("GATv2 steps, times PyG", "attention", {"layer": "GATv2", "mode": "model"}, "PyG ms", 3),
    Target("kNN of 5M x 8 of low rank, ms", "knn", {"input": "low-rank-5M"}, None, 1000),
    Target("kNN of 5M x 8 detector hits, ms", "knn", {"input": "hgcal-like-5M"}, None, 1000),
    Target("kNN of 1M x 3, ms", "knn", {"input": "uniform-3-k30"}, None, 20),
]  # fmt: skip


def figures(target: Target, rows: list[dict[str, Any]]) -> list[float]:
    chosen = [row for row in rows if target.rows.items() <= row.items()]
    if target.peer is None:
        return [row["auto ms"] for row in chosen]
    pairs = [(row.get(target.peer), row.get("ours ms")) for row in chosen]
    return [
        peer / ours for peer, ours in pairs if isinstance(peer, float) and isinstance(ours, float)
    ]


def verdict(target: Target, folder: Path) -> str:
    path = folder / f"{target.suite}.json"
    results = json.loads(path.read_text()) if path.exists() else {"rows": []}
    if not (found := figures(target, results["rows"])) or not results["machine"]["gpu"]:
        return "not measured"
    figure = target.combine(found)
    is_met = figure >= target.goal if target.peer else figure <= target.goal
    where = f"{len(found)} cases on {results['machine']['gpu']}"
    return f"{figure:.2f}, {'met' if is_met else 'MISSED'} ({where})"


if __name__ == "__main__":
    for each in TARGETS:
        print(f"{each.text:<45}target {each.goal:<6g}{verdict(each, Path(sys.argv[1]))}")
