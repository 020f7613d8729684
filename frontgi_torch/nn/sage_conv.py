from typing import Optional, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, Size

from frontgi_torch import functional
from frontgi_torch.functional import Dense
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Adjacency, DropIn


class SAGEConv(DropIn, pyg.SAGEConv):
    """:class:`torch_geometric.nn.SAGEConv` on the fused operator."""

    # propagate_type: (x: OptPairTensor)
    _message_passing = drop_in.renamed(pyg.SAGEConv.forward, "_message_passing")
    _takes_pairs = True

    def forward(
        self, x: Union[Tensor, OptPairTensor], edge_index: Adjacency, size: Size = None
    ) -> Tensor:
        reduce, plain = self._scripted_reduce, self._scripted_plain_linears
        if not torch.jit.is_scripting():
            reduce, plain = self._reduce_for(x, edge_index), self._has_plain_linears()
        if not torch.jit.is_scripting() or self._scripts_parent:
            if drop_in.is_sparse_tensor(edge_index) or reduce == "":
                return self._message_passing(x, drop_in.pyg_form(edge_index), size)

        source, root = drop_in.split_pair(x)
        reverse = self.flow == "target_to_source"
        graph = drop_in.bipartite_graph(
            drop_in.native_form(edge_index), source, root, size, reverse
        )
        edges = functional.plain_edges(graph, reduce)
        if self.project and hasattr(self, "lin"):
            if plain:
                source = functional.linear(source, Dense(self.lin.weight, self.lin.bias, "relu"))
            else:
                source = self.lin(source).relu()

        if plain:
            root_weight: Optional[Tensor] = None
            if self.root_weight and root is not None and hasattr(self, "lin_r"):
                root_weight = self.lin_r.weight
            dense = Dense(self.lin_l.weight, self.lin_l.bias)
            out = functional.sage(
                source, edges, dense, root_weight, drop_in.distinct_root(source, root)
            )
        else:
            out = self.lin_l(functional.propagate(source, edges))
            if self.root_weight and root is not None and hasattr(self, "lin_r"):
                out = out + self.lin_r(root)
        return torch.nn.functional.normalize(out, p=2.0, dim=-1) if self.normalize else out
