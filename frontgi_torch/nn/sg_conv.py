from typing import Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import caches
from frontgi_torch.functional import Dense
from frontgi_torch.graph import with_transpose
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.normalising import Normalising


class SGConv(Normalising, pyg.SGConv):
    """:class:`torch_geometric.nn.SGConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_x: Optional[Tensor]
    _linears = {"lin": True}

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        cache, nodes = self._cached_x, x.size(-2)
        if cache is not None:
            caches.require_nodes(cache.size(-2), nodes)
            if caches.cannot_train(cache):
                cache = cache.clone()
                self._cached_x = cache
            x = cache.detach()
        else:
            graph = self._graph(edge_index, nodes, nodes, edge_weight is not None)
            # A trace must be the same with and without gradients.
            training = torch.is_grad_enabled() and not torch.jit.is_tracing()
            if self.K > 1 and training and (x.requires_grad or self.out_channels < x.size(-1)):
                graph = with_transpose(graph)  # once, rather than in the backward of each hop
            edges = self._normalised(graph, edge_weight, self.add_self_loops, False, x)
            if edge_weight is not None and x.dtype == torch.float16:  # PyG's hops have more range
                x = x.to(torch.promote_types(x.dtype, edge_weight.dtype))
            if self._fuses_linears:
                if not self.cached:
                    return functional.sgc(x, edges, Dense(self.lin.weight, self.lin.bias), self.K)
            for _ in range(self.K):
                x = functional.propagate(x, edges)
            if self.cached and self.K > 0:
                self._cached_x = x
        if self._fuses_linears:
            return functional.linear(x, Dense(self.lin.weight, self.lin.bias))
        else:
            return self.lin(x)
