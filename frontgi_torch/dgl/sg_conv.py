from typing import Optional

import dgl.nn
import torch
from dgl import DGLError
from torch import Tensor

from frontgi_torch import functional, ops
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.fusion import caches
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.ops.edges import real_dtype


def _inverse_root_of_sums(edges: Edges, sources: int, like: Tensor) -> Tensor:
    sums = functional.propagate(like.new_ones(sources, 1), edges)[:, 0]
    return sums.masked_fill(sums == 0, 1).rsqrt()


def _normalised(graph: Graph, weights: Optional[Tensor], dtype: torch.dtype) -> Edges:
    """Without weights, DGL uses in-degrees at both ends; with them, each end's own weighted degree."""
    if weights is None:
        scale = graph.rowptr.diff().clamp(min=1).to(real_dtype(dtype)).rsqrt_()
        return messages.edges_of(graph, "sum", None, scale, scale)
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


class SGConv(DropIn, dgl.nn.SGConv):
    """:class:`dgl.nn.SGConv` on the fused operator."""

    _cached_h: Optional[Tensor]
    _linears = {"fc": True}

    def forward(
        self, graph: GraphLike, feat: Tensor, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(graph, feat, edge_weight=edge_weight)

        made = structure.read_graph(graph, feat, feat, edge_weight is not None)
        if not self._allow_zero_in_degree:
            structure.require_in_edges(made.rowptr.diff())
        cache = self._cached_h
        if cache is not None:
            caches.require_nodes(cache.size(0), feat.size(0))
            feat = cache
            if caches.cannot_train(cache):
                feat = cache.clone()
                self._cached_h = feat
        else:
            edges = _normalised(made, structure.in_csr_order(made, edge_weight), feat.dtype)
            if self._fuses_linears:
                if feat.dim() == 2 and not self._has_norm and not self._cached:
                    return functional.sgc(feat, edges, Dense(self.fc.weight, self.fc.bias), self._k)
            for _ in range(self._k):
                feat = messages.reduce_neighbours(feat, edges)
            if self._has_norm:
                feat = self.norm(feat)
            if self._cached:
                self._cached_h = feat
        if self._fuses_linears:
            return functional.linear(feat, Dense(self.fc.weight, self.fc.bias))
        else:
            return self.fc(feat)
