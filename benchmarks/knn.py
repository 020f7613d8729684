"""Exact kNN beside kd-trees and brute force, PCA and build included."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks import points, report
from benchmarks.measure import compare
from benchmarks.searchers import Found, peers_for
from frontgi_torch import select_knn
from frontgi_torch.ops.core.library import native


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--no-peers", action="store_true", help="time our methods alone")


def each_cloud(search: Callable[[Tensor, int], Found], x: Tensor, k: int) -> Tensor:
    if len(x) == 1 or x.is_cuda:
        return search(x[0] if len(x) == 1 else x, k)[0].view(-1, k)
    return torch.cat([search(cloud, k)[0] for cloud in x])


def run_case(clouds: points.Clouds, options: Namespace) -> dict[str, Any]:
    (count, size, dimensions), k, x = clouds.x.shape, clouds.k, clouds.x.flatten(0, 1)
    splits = torch.arange(count + 1, device=x.device) * size if count > 1 else None
    methods = ["auto"] if clouds.family == "scale" else ["auto", "pca", "axes"]
    methods += ["brute"] * (count * size**2 <= (1e11 if x.is_cuda else 4e9))
    sides = {
        method: partial(lambda method: select_knn(x, k, splits, method=method)[1], method)
        for method in methods
    }
    peers = {} if options.no_peers or clouds.family == "scale" else peers_for(clouds.x)
    sides |= {name: partial(each_cloud, search, clouds.x, k) for name, search in peers.items()}
    # Distances, since the peers break ties as they please. Those that use a GEMM are not exact.
    measured = compare(
        sides, lambda distance: distance[::7].clone(), options.seconds, options.device, 1e-2
    )

    ms = {name: result.ms for name, result in measured.items()}
    candidates, chosen = native._search_statistics(x, splits, k, "auto")
    row = {
        "family": clouds.family,
        "points": len(x),
        "dimensions": dimensions,
        "k": k,
        "chosen": chosen,
    }
    row |= {"candidates": candidates / len(x), "auto MiB": measured["auto"].peak_bytes / 2**20}
    row |= {f"{name} ms": time for name, time in ms.items()}
    if len(methods) > 1:
        row["auto / best forced"] = ms["auto"] / min(ms[method] for method in methods[1:])
    return row | ({"speed-up": min(ms[name] for name in peers) / ms["auto"]} if peers else {})


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    for name, make in (progress := tqdm(points.selected(options).items(), unit="case")):
        progress.set_description(name)
        yield {"input": name} | run_case(make(), options)


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups(rows, ["family"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["input"], "family", [])
