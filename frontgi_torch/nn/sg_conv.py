from typing import Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense
from frontgi_torch.graph import as_graph, with_transpose
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Adjacency, DropIn


class SGConv(DropIn, pyg.SGConv):
    """:class:`torch_geometric.nn.SGConv` on the fused operator."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_x: Optional[Tensor]

    _message_passing = drop_in.renamed(pyg.SGConv.forward, "_message_passing")

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        reduce, plain = self._scripted_reduce, self._scripted_plain_linears
        if not torch.jit.is_scripting():
            reduce, plain = self._reduce_for(x, edge_index, edge_weight), self._has_plain_linears()
        if not torch.jit.is_scripting() or self._scripts_parent:
            if drop_in.is_sparse_tensor(edge_index) or reduce == "":
                return self._message_passing(x, drop_in.pyg_form(edge_index), edge_weight)

        cache = self._cached_x
        if cache is not None:
            functional.require_cached_nodes(cache.size(-2), x.size(-2))
            x = cache.detach()
        else:
            nodes = x.size(-2)
            graph = as_graph(
                drop_in.native_form(edge_index),
                nodes,
                nodes,
                edge_weight is not None,
                self.flow == "target_to_source",
            )
            # A trace must be the same with and without gradients.
            training = torch.is_grad_enabled() and not torch.jit.is_tracing()
            if self.K > 1 and training and (x.requires_grad or self.out_channels < x.size(-1)):
                graph = with_transpose(graph)  # once, rather than in the backward of each hop
            edges = functional.gcn_edges(
                graph, edge_weight, self.add_self_loops, False, reduce, x.dtype
            )
            if plain and not self.cached:
                return functional.sgc(x, edges, Dense(self.lin.weight, self.lin.bias), self.K)
            for _ in range(self.K):
                x = functional.propagate(x, edges)
            if self.cached and self.K > 0:
                self._cached_x = x
        return functional.linear(x, Dense(self.lin.weight, self.lin.bias)) if plain else self.lin(x)
