from typing import Optional

import dgl.nn
import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.drop_ins import caches
from frontgi_torch.functional import Dense
from frontgi_torch.graph import GraphLike
from frontgi_torch.ops.standard import row_lengths


class SGConv(DropIn, dgl.nn.SGConv):
    """:class:`dgl.nn.SGConv`, which aggregates and multiplies in one pass."""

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
            structure.require_in_edges(row_lengths(made.rowptr))
        cache = self._cached_h
        if cache is not None:
            caches.require_nodes(cache.size(0), feat.size(0))
            feat = cache
            if caches.cannot_train(cache):
                feat = cache.clone()
                self._cached_h = feat
        else:
            edges = messages.normalised(
                made, structure.dgl_edge_weights(made, edge_weight), feat.dtype
            )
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
