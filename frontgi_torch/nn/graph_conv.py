import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from frontgi_torch import functional
from frontgi_torch.functional import Dense
from frontgi_torch.nn.arguments import Adjacency, Features, pyg_form
from frontgi_torch.nn.drop_in import DropIn


class GraphConv(DropIn, pyg.GraphConv):
    """:class:`torch_geometric.nn.GraphConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
    _linears = {"lin_rel": True, "lin_root": False}
    _takes_pairs = _sends_rows = _compiles_whole = True

    def forward(
        self, x: Features, edge_index: Adjacency, edge_weight: OptTensor = None, size: Size = None
    ) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight, size)

        source, root, edges = self._neighbourhood(x, edge_index, edge_weight, size)
        if self._fuses_linears:
            dense = Dense(self.lin_rel.weight, self.lin_rel.bias)
            root_weight = None if root is None else self.lin_root.weight
            return functional.sage(source, edges, dense, root_weight, root)
        else:
            out = self.lin_rel(functional.propagate(source, edges))
            return out if root is None else out + self.lin_root(root)
