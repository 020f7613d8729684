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
    rows: dict[str, Any]  # the values that select them
    column: str  # a speed-up must reach the goal, and a time must stay within it
    goal: float
    combine: Callable[[list[float]], float] = geometric_mean


def large_steps(precision: str) -> dict[str, str]:
    return {"input": "GPU-sized", "mode": "training", "precision": precision}


TARGETS = [
    Target("The gather, times cuSPARSE", "gather", {}, "speed-up", 2),
    Target("  its worst case", "gather", {}, "speed-up", 1, min),
    Target("Large steps, times PyG's best", "models", large_steps("float32"), "speed-up", 1.8),
    Target("  the worst of them", "models", large_steps("float32"), "speed-up", 1.2, min),
    Target("  with TF32", "models", large_steps("tf32"), "speed-up", 2.2),
    Target("  under autocast", "models", large_steps("autocast"), "speed-up", 4),
    Target("GAT steps, times PyG's best", "attention", {"case": "arxiv-gat"}, "speed-up", 7),
    Target("GATv2 steps", "attention", {"case": "arxiv-gatv2"}, "speed-up", 4),
    Target("Transformer steps", "attention", {"case": "arxiv-transformer"}, "speed-up", 1.8),
    Target("kNN of 64 events of 3,000 x 4, ms", "knn", {"input": "small-events"}, "auto ms", 2.5),
    Target("kNN of 1M x 3, ms", "knn", {"input": "uniform-3-k30"}, "auto ms", 5.5),
    Target("kNN of 5M x 8 of low rank, ms", "knn", {"input": "low-rank-5M"}, "auto ms", 1000),
    Target("kNN of 5M x 8 detector hits, ms", "knn", {"input": "hgcal-like-5M"}, "auto ms", 1000),
    Target("A step of four GravNet layers, ms", "gravnet", {"layers": 4}, "ours ms", 20),
    Target("fps of 4,080 from 120,000, ms", "clouds", {"case": "fps-few"}, "ours ms", 12),
    Target("condense of 200,000 hits, ms", "clouds", {"job": "condense"}, "ours ms", 30, max),
]  # fmt: skip


def figures(target: Target, rows: list[dict[str, Any]]) -> list[float]:
    return [row[target.column] for row in rows if target.rows.items() <= row.items()]


def verdict(target: Target, folder: Path) -> str:
    path = folder / f"{target.suite}.json"
    results = json.loads(path.read_text()) if path.exists() else {"rows": []}
    if not (found := figures(target, results["rows"])) or not results["machine"]["gpu"]:
        return "not measured"
    figure = target.combine(found)
    is_met = figure >= target.goal if target.column == "speed-up" else figure <= target.goal
    where = f"{len(found)} cases on {results['machine']['gpu']}"
    return f"{figure:.2f}, {'met' if is_met else 'MISSED'} ({where})"


if __name__ == "__main__":
    for each in TARGETS:
        print(f"{each.text:<45}target {each.goal:<6g}{verdict(each, Path(sys.argv[1]))}")
