"""Writes results as JSON, a Markdown table and a plot."""

import json
import re
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

import frontgi_torch.__main__
from benchmarks.ceilings import ceilings

Rows = list[dict[str, Any]]


def machine(device: str) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu and cpu[1],
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "library": frontgi_torch.__main__.report().splitlines(),
        **ceilings(device)._asdict(),
    }


def write_json(out: Path, options: Namespace, rows: Rows) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine(options.device), "options": vars(options), "rows": rows}
    out.with_name(f"{out.name}.json").write_text(json.dumps(results, indent=1, default=str))


def read_json(out: Path) -> Rows:
    return json.loads(out.with_name(f"{out.name}.json").read_text())["rows"]


def write_table(out: Path, *tables: Rows) -> str:
    def cell(value: Any) -> Any:
        return (
            f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
            if isinstance(value, float)
            else value
        )

    def markdown(table: Rows) -> str:
        names = list(dict.fromkeys(name for row in table for name in row))
        lines = [names, *([str(cell(row.get(name, ""))) for name in names] for row in table)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

    text = "\n\n".join(map(markdown, filter(None, tables)))
    out.with_name(f"{out.name}.md").write_text(text + "\n")
    return text


def grouped(rows: Rows, keys: list[str]) -> dict[tuple[Any, ...], Rows]:
    """The rows that have a peer, by their values of ``keys``."""
    groups: dict[tuple[Any, ...], Rows] = {}
    for row in rows:
        if "speed-up" in row:
            groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def speed_ups(rows: Rows, keys: list[str]) -> Rows:
    summary = []
    for values, group in grouped(rows, keys).items():
        ratios = [row["speed-up"] for row in group]
        figures = {
            "cases": len(ratios),
            "geometric mean": statistics.geometric_mean(ratios),
            "least": min(ratios),
            "most": max(ratios),
        }
        summary.append(dict(zip(keys, values, strict=True)) | figures)
    return summary


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # which only plots need

    return Figure(figsize=(width, height), layout="constrained")


def plot_speed_ups(
    rows: Rows,
    path: Path,
    along: list[str],
    colour: str,
    panels: list[str],
    ratio: str = "times the fastest peer",
) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    groups = grouped(rows, panels) or {(): []}
    figure = new_figure(10, 1.4 + 2.8 * len(groups))
    places = {values: place for place, values in enumerate(grouped(rows, along))}
    for axes, (title, group) in zip(
        figure.subplots(len(groups), squeeze=False, sharex=True)[:, 0], groups.items(), strict=True
    ):
        for (label,), series in grouped(group, [colour]).items():
            positions = [places[tuple(row[key] for key in along)] for row in series]
            axes.plot(positions, [row["speed-up"] for row in series], "o", label=label, alpha=0.8)
            axes.legend(ncols=4)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=", ".join(map(str, title)), ylabel=ratio, yscale="log")
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 3, 5)),
            major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
            minor_formatter=NullFormatter(),
        )
        axes.grid(alpha=0.3)
        axes.set_xticks(
            list(places.values()),
            [" ".join(map(str, values)) for values in places],
            rotation=45,
            ha="right",
        )
    figure.savefig(path, dpi=90)


def plot_agreement(
    series: dict[str, list[tuple[float, float]]], path: Path, across: str, up: str
) -> None:
    figure = new_figure(5.5, 5)
    axes = figure.subplots()
    for label, points in series.items():
        axes.loglog(*zip(*points, strict=True), "o", label=label, alpha=0.7, markersize=4)
    axes.axline((1, 1), (10, 10), color="black", linewidth=0.8)
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)
