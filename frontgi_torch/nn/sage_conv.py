from typing import Any, Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import Size

from frontgi_torch import functional
from frontgi_torch.functional import Dense
from frontgi_torch.graph import Graph
from frontgi_torch.nn import arguments, sparse_tensors
from frontgi_torch.nn.arguments import Adjacency, Features, pyg_form
from frontgi_torch.nn.drop_in import DropIn


class SAGEConv(DropIn, pyg.SAGEConv):
    """:class:`torch_geometric.nn.SAGEConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: OptPairTensor)
    _linears = {"lin": True, "lin_l": True, "lin_r": False}
    _takes_pairs = _sends_rows = _compiles_whole = True

    def _read_sparse_tensor(self, adj_t: Any) -> Graph:
        return sparse_tensors.as_edge_list(adj_t)

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index):
                return self._peer_forward(x, pyg_form(edge_index), size)

        if not torch.jit.is_scripting():
            if not self.root_weight and arguments.has_values(edge_index):
                x = (arguments.split_pair(x)[0], None)  # the matrix counts the targets
        source, root, edges = self._neighbourhood(x, edge_index, None, size)
        if self._fuses_linears:
            if self.project and hasattr(self, "lin"):
                source = functional.linear(source, Dense(self.lin.weight, self.lin.bias, "relu"))
            root_weight: Optional[Tensor] = None
            if self.root_weight and root is not None and hasattr(self, "lin_r"):
                root_weight = self.lin_r.weight
            dense = Dense(self.lin_l.weight, self.lin_l.bias)
            out = functional.sage(source, edges, dense, root_weight, root)
        else:
            if self.project and hasattr(self, "lin"):
                source = self.lin(source).relu()
            out = self.lin_l(functional.propagate(source, edges))
            if self.root_weight and root is not None and hasattr(self, "lin_r"):
                out = out + self.lin_r(root)
        return torch.nn.functional.normalize(out, p=2.0, dim=-1) if self.normalize else out
