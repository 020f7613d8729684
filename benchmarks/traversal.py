"""BFS and PageRank beside SciPy and NetworKit, each on its own prepared graph."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from tqdm import tqdm

import frontgi_torch
from benchmarks import graphs, report
from benchmarks.measure import compare

DAMPING, TOLERANCE = 0.85, 1e-6

# Each side returns a function that gives its result in our form, which is not timed.
Sides = dict[str, Callable[[], Callable[[], Any]]]


def add_arguments(parser: ArgumentParser) -> None:
    pass


def hops_from_tree(order: np.ndarray, parents: np.ndarray) -> np.ndarray:
    hops = np.full(len(parents), -1)
    for node, parent in zip(order.tolist(), parents[order].tolist(), strict=True):
        hops[node] = 0 if parent < 0 else hops[parent] + 1
    return hops


def searches(graph: Any, matrix: Any, kit_graph: Any, kit: Any) -> Sides:
    source = graphs.hub_of(graph)

    def ours() -> Callable[[], Any]:
        return frontgi_torch.bfs(graph, source).numpy

    def with_scipy() -> Callable[[], Any]:
        tree = scipy.sparse.csgraph.breadth_first_order(matrix, source)  # its fastest search
        return lambda: hops_from_tree(*tree)

    def with_networkit() -> Callable[[], Any]:
        search = kit.distance.BFS(kit_graph, source, storePaths=False).run()
        return lambda: [hops if hops < 1e300 else -1 for hops in search.getDistances()]

    return {"ours": ours, "SciPy": with_scipy, "NetworKit": with_networkit}


def rankings(graph: Any, matrix: Any, kit_graph: Any, kit: Any) -> Sides:
    nodes, degree = graph.num_targets, np.diff(matrix.indptr)
    walk = scipy.sparse.csr_array(matrix * (DAMPING / np.maximum(degree, 1)))
    stranded = np.flatnonzero(degree == 0)

    def ours() -> Callable[[], Any]:
        return frontgi_torch.pagerank(graph, damping=DAMPING, tol=TOLERANCE).numpy

    def with_scipy() -> Callable[[], Any]:
        rank, change = np.full(nodes, 1 / nodes), 1.0
        while change > TOLERANCE:
            previous, rank = rank, walk @ rank
            rank += (1 - DAMPING + DAMPING * previous[stranded].sum()) / nodes
            previous -= rank
            change = np.abs(previous, out=previous).sum()
        return lambda: rank

    def with_networkit() -> Callable[[], Any]:
        ranking = kit.centrality.PageRank(kit_graph, DAMPING, TOLERANCE)
        ranking.norm = kit.centrality.Norm.L1_NORM
        ranking.run()
        return lambda: np.array(ranking.scores()) / sum(ranking.scores())

    return {"ours": ours, "SciPy": with_scipy, "NetworKit": with_networkit}


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    import networkit as kit

    kit.setNumberOfThreads(torch.get_num_threads())
    for name, make in tqdm(graphs.selected(options, every=True).items(), unit="graph"):
        edge_index, nodes = make()
        graph = frontgi_torch.Graph.from_edge_index(edge_index, nodes)
        csr = (np.ones(graph.num_edges), graph.col.numpy(), graph.rowptr.numpy())
        matrix = scipy.sparse.csr_array(csr, (nodes, nodes))
        kit_graph = kit.GraphFromCoo(
            tuple(edge_index[:, edge_index[0] < edge_index[1]].contiguous().numpy()), nodes
        )
        for task, sides in (("bfs", searches), ("pagerank", rankings)):
            measured = compare(
                sides(graph, matrix, kit_graph, kit),
                lambda result: torch.as_tensor(np.array(result())),
                options.seconds,
                "cpu",
                tolerance=0 if task == "bfs" else 1e-4,
            )
            ours, *peers = (result.ms for result in measured.values())
            times = {f"{side} ms": result.ms for side, result in measured.items()}
            yield {"graph": name, "task": task} | times | {"speed-up": min(peers) / ours}


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return report.speed_ups([row for row in rows if row["graph"] != "power-law"] or rows, ["task"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["graph"], "task", [])
