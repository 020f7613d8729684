"""The unfused path, for all that DGL allows beyond a matrix of features and a number per edge."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional import Edges
from frontgi_torch.graph import Graph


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
    out = out.view([out.size(0)] + list(x.shape[1:]))
    return out.masked_fill(out.isinf(), 0) if edges.reduce == "max" else out
