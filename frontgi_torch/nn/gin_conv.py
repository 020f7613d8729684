from typing import Any, Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import Size

from frontgi_torch import functional
from frontgi_torch.drop_ins import running
from frontgi_torch.graph import Graph
from frontgi_torch.nn import sparse_tensors
from frontgi_torch.nn.arguments import Adjacency, Features, pyg_form
from frontgi_torch.nn.drop_in import DropIn


class GINConv(DropIn, pyg.GINConv):
    """:class:`torch_geometric.nn.GINConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: OptPairTensor)
    _weights = {"eps": (1,)}
    _takes_pairs = _sends_rows = _compiles_whole = True

    def _network_parts(self) -> dict[str, Any]:
        return {"nn": self.nn}

    def _why_not_sparse_tensor(self, adj_t: Any, factor: Optional[Tensor]) -> str:
        return super()._why_not_sparse_tensor(adj_t, None)  # its factor is eps, and no edge_weight

    def _read_sparse_tensor(self, adj_t: Any) -> Graph:
        return sparse_tensors.as_edge_list(adj_t)

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, self.eps):
                return self._peer_forward(x, pyg_form(edge_index), size)

        source, root, edges = self._neighbourhood(x, edge_index, None, size)
        root_scale = None if root is None else self.eps.add(1)
        if not torch.jit.is_scripting():
            return running.aggregate_into(self._steps_for(source), source, edges, root_scale, root)
        layers = self._scripted_dense_layers()
        if len(layers) > 0 and source.dim() == 2:
            return functional.gin(source, edges, layers, root_scale, root)
        return self.nn(functional.gin(source, edges, layers[:0], root_scale, root))
