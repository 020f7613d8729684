"""What the layers that call PyG's ``gcn_norm`` share."""

from typing import Any, ClassVar, Optional

import torch
from torch import Tensor
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.typing import OptTensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import caches
from frontgi_torch.functional import Edges
from frontgi_torch.graph import (
    Graph,
    GraphLike,
    coalesced,
    is_matrix,
    original_form,
    plain_tensor,
    with_transpose,
)
from frontgi_torch.nn import arguments, sparse_tensors
from frontgi_torch.nn.arguments import Adjacency
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops.core.tracing import records_gradients
from frontgi_torch.ops.edges import EdgesTuple

#: The reductions that commute with a weight, and with a sum of hops.
LINEAR = ("sum", "mean")


class Normalising(DropIn):
    _sends_rows = True

    _functions: ClassVar[tuple[str, ...]] = ("gcn_norm",)

    @property
    def _improves(self) -> bool:
        return getattr(self, "improved", False)

    def _read_sparse_tensor(self, adj_t: Any) -> Graph:
        loops = getattr(self, "add_self_loops", False) and getattr(self, "normalize", True)
        if loops and (adj_t.has_value() or self._improves):
            return sparse_tensors.as_matrix(adj_t, without_diagonal=True)
        return super()._read_sparse_tensor(adj_t)

    def _why_not_sparse_tensor(self, adj_t: Any, factor: OptTensor) -> str:
        if self._reduce != "sum" and (adj_t.has_value() or self._improves):
            return "its SparseTensor may repeat an entry"
        return super()._why_not_sparse_tensor(adj_t, factor)

    def _normalised(
        self, graph: Graph, edge_weight: OptTensor, loops: bool, improved: bool, like: Tensor
    ) -> Edges:
        graph = coalesced(graph) if loops and self._reduce != "sum" else graph
        return functional.gcn_edges(graph, edge_weight, loops, improved, self._reduce, like.dtype)

    def _for_hops(
        self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor, normalize: bool, loops: bool
    ) -> Edges:
        """One conversion, one transpose and one normalisation, for any number of hops."""
        graph = self._graph(edge_index, x.size(-2), x.size(-2), edge_weight is not None)
        graph = with_transpose(graph) if records_gradients() else graph
        if not normalize:
            return self._plain_edges(graph, edge_weight)
        return self._normalised(graph, edge_weight, loops, False, x)


class Caching(Normalising):
    """For a layer with ``normalize``, ``add_self_loops`` and ``cached``, whose cache is of the graph."""

    _cached_edges: Optional[EdgesTuple]

    def _cached_sparse_tensor(self, x: Tensor, adj_t: Any) -> Edges:
        """PyG keeps a normalised SparseTensor apart from a normalised edge list."""
        cache: Any = getattr(self, "_cached_adj_t", None)
        if cache is None:
            options = (self._improves, self.add_self_loops, self.flow, x.dtype)
            self._cached_adj_t = cache = gcn_conv.gcn_norm(adj_t, None, x.size(-2), *options)
        graph = self._graph(sparse_tensors.as_matrix(cache), x.size(-2), None, False)
        return functional.plain_edges(graph, self._reduce)

    def _forget_stale_edges(self) -> None:
        """PyG's cache is the one that counts. Whoever changes it, or how it is read, ours is made again."""
        made_from: Any = self.__dict__.get("_cached_from", (None,) * 4)
        theirs = self._cached_edge_index or (False, False)
        is_same = made_from[0] is theirs[0] and made_from[1] is theirs[1]
        if not (is_same and made_from[2:] == (self._reduce, self.flow)):
            self._cached_edges = None

    def __prepare_scriptable__(self) -> "Caching":
        self._forget_stale_edges()
        return self

    def _edges_for_hops(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor) -> Edges:
        is_sparse_tensor = arguments.is_sparse_tensor(edge_index)
        if self.normalize and (
            self.cached or self._cached_edge_index is not None or is_sparse_tensor
        ):
            return self._edges(x, edge_index, edge_weight)
        return self._for_hops(x, edge_index, edge_weight, self.normalize, self.add_self_loops)

    def _edges(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor) -> Edges:
        nodes, weighted = x.size(-2), edge_weight is not None
        if not self.normalize:
            return self._plain_edges(self._graph(edge_index, nodes, None, weighted), edge_weight)

        if not torch.jit.is_scripting():
            if arguments.is_sparse_tensor(edge_index):
                if self.cached or self._cached_adj_t is not None:
                    return self._cached_sparse_tensor(x, edge_index)
                graph = self._graph(edge_index, nodes, nodes, False)
                return self._normalised(graph, None, self.add_self_loops, self._improves, x)

        cache: Optional[EdgesTuple] = None
        normalised = self._cached_edge_index
        if torch.jit.is_scripting():
            cache = self._cached_edges
        elif normalised is not None:
            self._forget_stale_edges()
            cache = self._cached_edges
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
            edges = self._normalised(graph, edge_weight, self.add_self_loops, self._improves, x)
            if not self.cached:
                return edges
            if not torch.jit.is_scripting():
                self._fill_pyg_cache(x, graph if is_matrix(graph) else edge_index, edge_weight)
        edges = caches.copied(edges)
        self._cached_edges = edges
        if not torch.jit.is_scripting():
            self._cached_from = (*self._cached_edge_index, self._reduce, self.flow)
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
            self._improves,
            self.add_self_loops,
            self.flow,
            x.dtype,
        )
