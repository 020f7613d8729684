"""Fits the model's prices to this machine, on generated graphs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frontgi_torch.graph import Graph
from frontgi_torch.graph.traversal import bfs, pagerank
from frontgi_torch.ops.core.library import native
from frontgi_torch.planning.explain import explain, explain_bfs, explain_pagerank, layer_call
from frontgi_torch.planning.explanation import Explanation
from frontgi_torch.planning.machine import HEADINGS, Machine

# Nodes, mean degree, how far a neighbour may be, and the layers' widths. Between them they are small
# and large, near and scattered, and bound by rows, edges, memory and the GEMM.
_PROBES = [
    (200, 4, 200, [16, 256]),
    (2_000, 4, 2_000, [16, 128, 768]),
    (3_000, 60, 3_000, [8, 64, 256]),
    (16_000, 30, 16_000, [32, 128]),
    (30_000, 40, 30_000, [320]),
    (60_000, 12, 300, [16, 64, 192]),
    (300_000, 3, 30, [8, 64]),
    (200_000, 5, 200_000, [16, 64, 160]),
]

# A few searches cannot tell these prices apart, and their ratios choose each level's direction. So
# they move together.
_SEARCH_TERMS = (
    "frontier_node",
    "frontier_edge",
    "marking_node",
    "marked_edge",
    "scanned_node",
    "unvisited_node",
    "checked_edge",
)


def _generated(nodes: int, degree: int, reach: int) -> Graph:
    generator = torch.Generator().manual_seed(0)
    source = (
        torch.rand(nodes * degree // 2, generator=generator, device="cpu") ** 1.5 * (nodes - 1)
    ).int()
    target = (source + torch.randint_like(source, reach, generator=generator)) % nodes
    edge_index = torch.stack([torch.cat([source, target]), torch.cat([target, source])])
    return Graph.from_edge_index(edge_index, nodes)


def _ones(rows: int, width: int) -> Tensor:
    return torch.ones(rows, width, dtype=torch.float32, device="cpu")


def _probes() -> Iterator[tuple[Explanation, Callable[[], Any]]]:
    for nodes, degree, reach, widths in _PROBES:
        graph = _generated(nodes, degree, reach)
        for width in widths:
            # One that is mostly gather, and one that is mostly GEMM.
            for layer in ("sgc", "sage"):
                yield (
                    explain(graph, width, width, layer),
                    layer_call(layer, graph, _ones, width, width),
                )
        yield explain_bfs(graph, 0), partial(bfs, graph, 0)
        yield explain_bfs(graph, 0, max_depth=2), partial(bfs, graph, 0, max_depth=2)
        yield explain_pagerank(graph), partial(pagerank, graph)


def _nanoseconds(call: Callable[[], Any]) -> float:
    samples: list[int] = []
    while len(samples) < 3 or (len(samples) < 25 and sum(samples) < 4e7):
        start = time.perf_counter_ns()
        call()
        samples.append(time.perf_counter_ns() - start)
    return min(samples)  # whatever else runs on the machine only adds time


def fit_prices(
    counts: np.ndarray, measured: np.ndarray, prior: np.ndarray, groups: Sequence[int]
) -> np.ndarray:
    """Gauss-Newton on logarithms, so that errors are relative and prices stay positive.

    The prices of a group keep their ratios. One that the probes say little about stays near its prior.
    """
    members = np.equal.outer(groups, np.unique(groups))
    pull, change = 0.15, np.zeros(members.shape[1])
    for _ in range(50):
        parts = (counts * prior) @ members * np.exp(change)
        predicted = parts.sum(1)
        slopes = np.vstack([parts / predicted[:, None], pull * np.eye(len(change))])
        errors = np.concatenate([np.log(measured / predicted), -pull * change])
        change += 0.5 * np.linalg.lstsq(slopes, errors, rcond=None)[0]
    return prior * np.exp(members @ change)


def calibrate(machine: Machine | None = None) -> Machine:
    """Times a few seconds of work, and from then on plans and predicts with this machine's prices.

    It returns the machine. Given one from an earlier calibration, it adopts those prices without
    timing anything. Plans change no result's bits, so neither does this.
    """
    if machine is None:
        machine, counts, measured = Machine.this(), [], []
        with torch.autocast("cpu", enabled=False):
            for explanation, call in _probes():
                plans = [step.plan for step in explanation.steps]
                counts.append([sum(plan.counts[term] for plan in plans) for term in HEADINGS])
                measured.append(_nanoseconds(call))
        prior = np.array([machine.prices[term] for term in HEADINGS])
        groups = [-1 if term in _SEARCH_TERMS else index for index, term in enumerate(HEADINGS)]
        fitted = fit_prices(np.array(counts), np.array(measured), prior, groups)
        machine = replace(machine, prices=dict(zip(HEADINGS, fitted.tolist(), strict=True)))
    native._set_prices(machine.native_form()[1])
    return machine
