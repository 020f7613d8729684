"""DGL's edges and their normalisation, and the unfused path for features of more than two axes."""

from typing import Optional

import torch
from dgl import DGLError
from torch import Tensor

from frontgi_torch import functional, ops
from frontgi_torch.dgl import structure
from frontgi_torch.functional import Edges
from frontgi_torch.functional.by_row import reshaped
from frontgi_torch.graph import Graph
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.standard import row_lengths


def edges_of(
    graph: Graph,
    reduce: str,
    weights: Optional[Tensor],
    source_scale: Optional[Tensor] = None,
    target_scale: Optional[Tensor] = None,
) -> Edges:
    return Edges(
        graph.rowptr,
        graph.col,
        graph.t_rowptr,
        graph.t_col,
        graph.t_position,
        reduce,
        weights,
        source_scale,
        target_scale,
    )


def is_fusable(x: Tensor, edges: Edges) -> bool:
    weights = edges.edge_weight
    return x.dim() == 2 and edges.reduce != "max" and (weights is None or weights.dim() == 1)


def per_node(values: Tensor, like: Tensor) -> Tensor:
    return values.view([-1] + [1] * (like.dim() - 1)).to(like.dtype)


def messages(x: Tensor, edges: Edges) -> Tensor:
    """``[edges, ...]``. Weights broadcast against the trailing axes."""
    scale, weights = edges.source_scale, edges.edge_weight
    if scale is not None:
        x = x * per_node(scale, x)
    out = functional.gather(x.unsqueeze(-1).flatten(1), edges.col).view(
        [edges.col.size(0)] + list(x.shape[1:])
    )
    if weights is None:
        return out
    while weights.dim() < out.dim():
        weights = weights.unsqueeze(1)
    while out.dim() < weights.dim():
        out = out.unsqueeze(1)
    return out * weights


def reduce_neighbours(x: Tensor, edges: Edges) -> Tensor:
    """For ``[nodes, ...]`` features. As in DGL, an infinite maximum becomes 0."""
    weights = edges.edge_weight
    if weights is not None and weights.dim() > 1:
        x = messages(x, edges)
        each = torch.arange(x.size(0), dtype=torch.int32, device=x.device)
        edges = Edges(
            edges.rowptr, each, None, None, None, edges.reduce, None, None, edges.target_scale
        )
    out = functional.propagate(x.unsqueeze(-1).flatten(1), edges)
    out = reshaped(out, [out.size(0)] + list(x.shape[1:]))
    return out.masked_fill(out.isinf(), 0) if edges.reduce == "max" else out


def _inverse_root_of_sums(edges: Edges, sources: int, like: Tensor) -> Tensor:
    sums = functional.propagate(like.new_ones(sources, 1), edges)[:, 0]
    return sums.masked_fill(sums == 0, 1).rsqrt()


def normalised(graph: Graph, weights: Optional[Tensor], dtype: torch.dtype) -> Edges:
    """Without weights, DGL uses in-degrees at both ends; with them, each end's own weighted degree."""
    if weights is None:
        scale = row_lengths(graph.rowptr).clamp(min=1).to(real_dtype(dtype)).rsqrt_()
        return edges_of(graph, "sum", None, scale, scale)
    if weights.dim() != 1:
        raise DGLError("edge_weight must hold one number per edge")
    structure.require_all(weights > 0, "edge_weight must be positive, as its square root is taken")
    weights, nodes = weights.to(real_dtype(dtype)), graph.sources.size(0)
    t_rowptr, t_col, t_position = ops.transpose_csr(graph.rowptr, graph.col, graph.sources, True)
    inward = Edges(graph.rowptr, graph.col, t_rowptr, t_col, t_position, "sum", weights)
    outward = Edges(t_rowptr, t_col, None, None, None, "sum", weights.index_select(0, t_position))
    source_scale, target_scale = (
        _inverse_root_of_sums(outward, nodes, weights),
        _inverse_root_of_sums(inward, nodes, weights),
    )
    return Edges(
        graph.rowptr,
        graph.col,
        t_rowptr,
        t_col,
        t_position,
        "sum",
        weights,
        source_scale,
        target_scale,
    )
