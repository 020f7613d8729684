from typing import Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, SparseTensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, layers
from frontgi_torch.functional.by_row import multiplies_in_float16, promoted
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.normalising import Caching
from frontgi_torch.ops.edges import EdgesTuple


class GCNConv(Caching, pyg.GCNConv):
    """:class:`torch_geometric.nn.GCNConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_edge_index: Optional[OptPairTensor]
    _cached_adj_t: Optional[SparseTensor]
    _cached_edges: Optional[EdgesTuple]

    _linears = {"lin": False}
    _weights = {"bias": ("out_channels",)}
    _takes_sparse_features = True

    def _needs_square(self) -> bool:
        return self.normalize

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges, bias = self._edges(x, edge_index, edge_weight), self.bias
        # Under autocast, PyG's edge weights and bias promote the product.
        factor = x if edge_weight is None and self.normalize else edge_weight
        if self._fuses_linears:
            if x.layout == torch.strided and not multiplies_in_float16(x):
                dense = Dense(self.lin.weight, bias)
                if self.normalize and edge_weight is None:
                    return promoted(layers.promoted_gcn(x, edges, dense), bias)
                out = functional.gcn(x, edges, dense)
                return promoted(promoted(out, factor), bias)
        out = promoted(self.lin(x), factor)
        return promoted(functional.propagate(out, edges, bias=bias), bias)
