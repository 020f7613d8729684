"""Breadth-first search and PageRank. The CPU has kernels for them; CUDA composes aggregations."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph import Graph, as_graph, edge_weights
from frontgi_torch.graph.any_form import is_edge_index, node_ids, read_graph, square_size
from frontgi_torch.ops import Edges
from frontgi_torch.ops.core.library import native


class ConvergenceError(RuntimeError):
    """PageRank did not reach its tolerance within its iterations."""


class Adjacency(NamedTuple):
    """Each node's successors, and its predecessors if they come at no cost."""

    rowptr: Tensor
    col: Tensor
    t_rowptr: Optional[Tensor] = None
    t_col: Optional[Tensor] = None


def adjacency_of(graph: Any, num_nodes: Optional[int]) -> Adjacency:
    if is_edge_index(graph):
        nodes = square_size(graph, num_nodes)
        try:
            by_source = as_graph(graph, nodes, nodes, reverse=True)
        except (IndexError, ValueError):
            read_graph(graph, nodes)  # raises the same, with source and target the right way round
            raise
        return Adjacency(by_source.rowptr, by_source.col)
    made = read_graph(graph, num_nodes, wants_transpose=True)
    if made.t_rowptr.numel() > 0:
        return Adjacency(made.t_rowptr, made.t_col, made.rowptr, made.col)
    t_rowptr, t_col, _ = ops.transpose_csr(made.rowptr, made.col, made.sources, False)
    return Adjacency(t_rowptr, t_col, made.rowptr, made.col)


def bfs(
    graph: Any, source: Any, num_nodes: Optional[int] = None, max_depth: Optional[int] = None
) -> Tensor:
    """Each node's hop count from the nearest ``source``, along the edges' direction, as int64.

    ``source`` is a node, a list of nodes or a mask. A node that is not reached within ``max_depth``
    hops gets -1. Every stored edge counts, whatever its weight.
    """
    if max_depth is not None and not (isinstance(max_depth, Integral) and max_depth >= 0):
        raise ValueError(f"max_depth must be a count of hops, but it is {max_depth}")
    adjacency = adjacency_of(graph, num_nodes)
    starts = node_ids("source", source, adjacency.rowptr.size(0) - 1, adjacency.col.device)
    return search(adjacency, starts, max_depth)


def search(adjacency: Adjacency, starts: Tensor, max_depth: Optional[int]) -> Tensor:
    if adjacency.col.is_cpu:
        return native._bfs(*adjacency, starts, max_depth)
    return composed_search(adjacency, starts, max_depth)


def composed_search(adjacency: Adjacency, starts: Tensor, max_depth: Optional[int]) -> Tensor:
    hops = starts.new_full((adjacency.rowptr.size(0) - 1,), -1)
    inward = Edges(*ops.transpose_csr(adjacency.rowptr, adjacency.col, hops, False)[:2])
    frontier = torch.zeros_like(hops, dtype=torch.bool).index_fill_(0, starts, True)
    depth = 0
    while frontier.any():
        hops.masked_fill_(frontier, depth)
        if depth == max_depth:
            break
        frontier = (ops.aggregate(frontier[:, None].float(), inward)[:, 0] > 0) & (hops < 0)
        depth += 1
    return hops


@torch.no_grad()
def pagerank(
    graph: Any,
    num_nodes: Optional[int] = None,
    *,
    damping: float = 0.85,
    tol: float = 1e-6,
    max_iter: int = 1000,
    edge_weight: Optional[Tensor] = None,
    personalization: Any = None,
    dangling: Any = None,
) -> Tensor:
    """Each node's PageRank, in float64. The ranks sum to 1, and have no gradient.

    A walker restarts in proportion to ``personalization``, and leaves a node without outgoing weight
    in proportion to ``dangling``, which defaults to the same. Each is a value per node, or a dict by
    node. Iteration stops once the ranks change by at most ``tol`` in total; if they still do not after
    ``max_iter`` sweeps, it raises :class:`ConvergenceError`.
    """
    if not 0 <= damping <= 1:
        raise ValueError(f"damping must be between 0 and 1, but it is {damping}")
    if not 0 < tol < math.inf:
        raise ValueError(f"tol must be a positive number, but it is {tol}")
    if max_iter < 1:
        raise ValueError(f"max_iter must be at least 1, but it is {max_iter}")
    made = read_graph(graph, num_nodes)
    nodes = made.num_targets
    if nodes == 0:
        return made.col.new_empty(0, dtype=torch.float64)
    if edge_weight is not None:
        edge_weight = torch.as_tensor(edge_weight, device=made.device)
    weights = edge_weights(made, edge_weight)
    if weights is not None:
        weights = _non_negative("edge_weight", weights.double())
    restart = _distribution("personalization", personalization, made)
    jump = restart if dangling is None else _distribution("dangling", dangling, made)

    iterate = native._pagerank if made.col.is_cpu else composed_pagerank
    rank, _, change = iterate(made.rowptr, made.col, weights, restart, jump, damping, tol, max_iter)
    if math.isnan(change):
        raise ValueError("edge_weight is so small at some node that its sum has no reciprocal")
    if change > tol:
        raise ConvergenceError(
            f"the ranks still change by {change:.3g} after max_iter={max_iter} sweeps, and tol is {tol:g}"
        )
    return rank


def _non_negative(name: str, values: Tensor) -> Tensor:
    for extreme in map(float, values.aminmax()) if values.numel() else ():
        if not 0 <= extreme <= 1e290:  # so that no sum overflows
            raise ValueError(f"{name} must be from 0 to 1e290, but it holds {extreme}")
    return values


def _distribution(name: str, given: Any, graph: Graph) -> Tensor:
    """Shares that sum to 1 over the nodes. A single share stands for all."""
    nodes, like = graph.num_targets, {"dtype": torch.float64, "device": graph.device}
    if given is None:
        return torch.full((1,), 1 / nodes, **like)  # type: ignore[call-overload]
    values = list(given.values()) if isinstance(given, Mapping) else given
    shares = torch.as_tensor(values, **like)  # type: ignore[arg-type]
    if isinstance(given, Mapping):
        keys = node_ids(name, list(given), nodes, graph.device)
        shares = shares.new_zeros(nodes).index_put_((keys,), shares)
    if shares.shape != (nodes,):
        raise ValueError(f"{name} must have shape [{nodes}], but it has {list(shares.shape)}")
    total = _non_negative(name, shares).cumsum(0)[-1]  # unlike sum, whatever the thread count
    if total == 0:
        raise ValueError(f"{name} is zero for every node")
    return shares / total


def composed_pagerank(
    rowptr: Tensor,
    col: Tensor,
    weights: Optional[Tensor],
    restart: Tensor,
    jump: Tensor,
    damping: float,
    tol: float,
    max_iter: int,
) -> tuple[Tensor, int, float]:
    rank = restart.expand(rowptr.size(0) - 1)
    edges = Edges(rowptr, col, edge_weight=weights)
    outgoing = ops.aggregate(torch.ones_like(rank)[:, None], ops.adjoint(edges, rank))[:, 0]
    stranded = outgoing == 0
    edges = edges._replace(source_scale=outgoing.reciprocal().masked_fill_(stranded, 0))
    done, change = 0, math.inf
    while done < max_iter and change > tol:
        arriving = ops.aggregate(rank[:, None], edges)[:, 0] + (rank * stranded).sum() * jump
        previous, rank = rank, damping * arriving + (1 - damping) * restart
        done, change = done + 1, float((rank - previous).abs().sum())
    return rank, done, change
