from typing import Any, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import OptPairTensor, SparseTensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.graph import (
    GraphLike,
    as_graph,
    is_matrix,
    original_form,
    plain_tensor,
    with_transpose,
)
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Adjacency, DropIn

_Optional = Optional[Tensor]
# The fields of Edges: a NamedTuple attribute does not survive saving and loading a scripted module.
_CachedEdges = Tuple[
    Tensor, Tensor, _Optional, _Optional, _Optional, str, _Optional, _Optional, _Optional, _Optional
]


class GCNConv(DropIn, pyg.GCNConv):
    """:class:`torch_geometric.nn.GCNConv` on the fused operator."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_edge_index: Optional[OptPairTensor]
    _cached_adj_t: Optional[SparseTensor]
    _cached_edges: Optional[_CachedEdges]

    _message_passing = drop_in.renamed(pyg.GCNConv.forward, "_message_passing")
    _takes_sparse_features = True

    def __setattr__(self, name: str, value: Any) -> None:
        # PyG's cache is the one that counts. Whoever changes it, ours is made again from it.
        if name == "_cached_edge_index":
            super().__setattr__("_cached_edges", None)
        super().__setattr__(name, value)

    def _finish_conversion(self) -> None:
        super()._finish_conversion()
        self._cached_edges = None

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        reduce, plain = self._scripted_reduce, self._scripted_plain_linears
        if not torch.jit.is_scripting():
            reduce = self._reduce_for(x, edge_index, edge_weight)
            plain = self._has_plain_linears()
        if not torch.jit.is_scripting() or self._scripts_parent:
            if drop_in.is_sparse_tensor(edge_index) or reduce == "":
                return self._message_passing(x, drop_in.pyg_form(edge_index), edge_weight)

        edges = self._edges(x, drop_in.native_form(edge_index), edge_weight, reduce)
        bias = self.bias
        if plain and x.layout == torch.strided:
            out = functional.gcn(x, edges, Dense(self.lin.weight, bias))
        else:
            out = functional.propagate(self.lin(x), edges, bias=bias)

        # Under autocast, PyG's weights and bias promote the product.
        dtype = out.dtype if bias is None else torch.promote_types(out.dtype, bias.dtype)
        if edge_weight is not None:
            dtype = torch.promote_types(dtype, edge_weight.dtype)
        elif self.normalize:
            dtype = torch.promote_types(dtype, x.dtype)
        return out if dtype == out.dtype else out.to(dtype)

    def _edges(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Optional[Tensor], reduce: str
    ) -> Edges:
        nodes, reverse = x.size(-2), self.flow == "target_to_source"
        if not self.normalize:
            graph = as_graph(edge_index, nodes, None, edge_weight is not None, reverse)
            if edge_weight is not None and not torch.jit.is_tracing() and edge_weight.numel() == 1:
                edge_weight = edge_weight.flatten().expand_as(graph.col)
            return functional.plain_edges(graph, reduce, edge_weight)

        cache, normalised = self._cached_edges, self._cached_edge_index
        if cache is not None:
            functional.require_cached_nodes(cache[0].size(0) - 1, nodes)
            return Edges(*cache)
        if normalised is not None:
            graph = with_transpose(as_graph(normalised[0], nodes, nodes, True, reverse))
            edges = functional.plain_edges(graph, reduce, normalised[1])
            self._cached_edges = edges
            return edges

        graph = as_graph(edge_index, nodes, nodes, edge_weight is not None, reverse)
        if self.cached:
            graph = with_transpose(graph)
        edges = functional.gcn_edges(
            graph, edge_weight, self.add_self_loops, self.improved, reduce, x.dtype
        )
        if self.cached:
            if not torch.jit.is_scripting():
                self._fill_pyg_cache(x, graph if is_matrix(graph) else edge_index, edge_weight)
            self._cached_edges = edges
        return edges

    def _fill_pyg_cache(self, x: Tensor, graph: GraphLike, edge_weight: Optional[Tensor]) -> None:
        """A later call that goes to the parent, for a hook or an explainer, must find the same graph."""
        adjacency = plain_tensor(original_form(graph))
        adjacency = adjacency.long() if adjacency.layout == torch.strided else adjacency
        weight = (
            None
            if edge_weight is None
            else edge_weight.flatten().to(torch.result_type(edge_weight, x))
        )
        self._cached_edge_index = gcn_norm(
            adjacency, weight, x.size(-2), self.improved, self.add_self_loops, self.flow, x.dtype
        )
