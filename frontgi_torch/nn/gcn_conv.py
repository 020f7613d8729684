from typing import Any, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, SparseTensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.graph import GraphLike, as_graph, with_transpose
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

    def __setattr__(self, name: str, value: Any) -> None:
        # However PyG's cache is cleared, by the constructor, a reset or a user, ours goes with it.
        if name == "_cached_edge_index" and value is None:
            super().__setattr__("_cached_edges", None)
        super().__setattr__(name, value)

    def _finish_conversion(self) -> None:
        super()._finish_conversion()
        self._cached_edges = None

    def _native_reduce(self) -> str:
        # A graph that the parent has cached is the one that counts.
        return super()._native_reduce() if self._cached_edge_index is None else ""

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
        cache = self._cached_edges
        if self.normalize and cache is not None:
            functional.require_cached_nodes(cache[0].size(0) - 1, x.size(-2))
            return Edges(*cache)
        reverse = self.flow == "target_to_source"
        if not self.normalize:
            graph = as_graph(edge_index, x.size(-2), None, edge_weight is not None, reverse)
            return functional.plain_edges(graph, reduce, edge_weight)

        graph = as_graph(edge_index, x.size(-2), x.size(-2), edge_weight is not None, reverse)
        if self.cached:
            graph = with_transpose(graph)
        edges = functional.gcn_edges(
            graph, edge_weight, self.add_self_loops, self.improved, reduce, x.dtype
        )
        if self.cached:
            self._cached_edges = edges
        return edges
