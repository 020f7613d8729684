from typing import Any, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.typing import OptPairTensor, OptTensor, SparseTensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.fusion import caches
from frontgi_torch.graph import GraphLike, is_matrix, original_form, plain_tensor, with_transpose
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.drop_in import DropIn

# The fields of Edges: a NamedTuple attribute does not survive saving and loading a scripted module.
_CachedEdges = Tuple[
    Tensor, Tensor, OptTensor, OptTensor, OptTensor, str, OptTensor, OptTensor, OptTensor, OptTensor
]


class GCNConv(DropIn, pyg.GCNConv):
    """:class:`torch_geometric.nn.GCNConv` on the fused operator."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_edge_index: Optional[OptPairTensor]
    _cached_adj_t: Optional[SparseTensor]
    _cached_edges: Optional[_CachedEdges]

    _linears = {"lin": False}
    _weights = {"bias": ("out_channels",)}
    _functions = ("gcn_norm",)
    _takes_sparse_features = True

    def __setattr__(self, name: str, value: Any) -> None:
        # PyG's cache is the one that counts. Whoever changes it, or how it is read, ours is made again.
        if name in ("_cached_edge_index", "aggr_module", "flow"):
            self._cached_edges = None
        super().__setattr__(name, value)

    def _finish_conversion(self) -> None:
        super()._finish_conversion()
        self._cached_edges = None

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges, bias = self._edges(x, edge_index, edge_weight), self.bias
        # Under autocast, PyG's edge weights and bias promote the product.
        factor = x if edge_weight is None and self.normalize else edge_weight
        if self._fuses_linears:
            if x.layout == torch.strided and not functional.multiplies_in_float16(x):
                out = functional.gcn(x, edges, Dense(self.lin.weight, bias))
                return functional.promoted(functional.promoted(out, factor), bias)
        out = functional.promoted(self.lin(x), factor)
        return functional.promoted(functional.propagate(out, edges, bias=bias), bias)

    def _edges(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor) -> Edges:
        nodes, weighted = x.size(-2), edge_weight is not None
        if not self.normalize:
            return self._plain_edges(self._graph(edge_index, nodes, None, weighted), edge_weight)

        cache, normalised = self._cached_edges, self._cached_edge_index
        if cache is not None:
            caches.require_nodes(cache[0].size(0) - 1, nodes)
            if not caches.cannot_train(cache[0]):
                return Edges(*cache)
            edges = Edges(*cache)
        elif normalised is not None:
            graph = with_transpose(self._graph(normalised[0], nodes, nodes, True))
            edges = functional.plain_edges(graph, self._reduce, normalised[1])
        else:
            graph = self._graph(edge_index, nodes, nodes, weighted)
            graph = with_transpose(graph) if self.cached else graph
            edges = functional.gcn_edges(
                graph, edge_weight, self.add_self_loops, self.improved, self._reduce, x.dtype
            )
            if not self.cached:
                return edges
            if not torch.jit.is_scripting():
                self._fill_pyg_cache(x, graph if is_matrix(graph) else edge_index, edge_weight)
        edges = caches.copied(edges)
        self._cached_edges = edges
        return edges

    def _fill_pyg_cache(self, x: Tensor, graph: GraphLike, edge_weight: OptTensor) -> None:
        """A later call that goes to PyG, for a hook or an explainer, must find the same graph."""
        adjacency = plain_tensor(original_form(graph))
        adjacency = adjacency.long() if adjacency.layout == torch.strided else adjacency
        if edge_weight is not None:
            edge_weight = edge_weight.flatten().to(torch.result_type(edge_weight, x))
        self._cached_edge_index = gcn_conv.gcn_norm(
            adjacency,
            edge_weight,
            x.size(-2),
            self.improved,
            self.add_self_loops,
            self.flow,
            x.dtype,
        )
