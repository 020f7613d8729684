from typing import Any, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from frontgi_torch.drop_ins.layer import overload
from frontgi_torch.functional import Dense, linear
from frontgi_torch.functional.attention import Attention
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, Features, pyg_form
from frontgi_torch.nn.attending import AddingLoops, Weights

_VECTOR = (1, "heads", "out_channels")


class GATConv(AddingLoops, pyg.GATConv):
    """:class:`torch_geometric.nn.GATConv`, which stores no message for each edge."""

    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    _linears = {"lin": False, "lin_src": False, "lin_dst": False, "res": False}
    _weights = {"att_src": _VECTOR, "att_dst": _VECTOR, "att_edge": _VECTOR, "bias": ("_outputs",)}

    def _why_not_edge_attr(self, edge_attr: Any, graph: Any) -> str:
        if self.lin_edge is None:  # PyG ignores it
            return ""
        return super()._why_not_edge_attr(edge_attr, graph)

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: None = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool = True,
    ) -> Tuple[Tensor, Weights]:
        pass

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: Optional[bool] = None,
    ) -> Any:
        returns = return_attention_weights
        if not torch.jit.is_scripting():
            if self._hands_call_over(x, edge_index, edge_attr, returns):
                return self._call_peer(x, pyg_form(edge_index), edge_attr, size, returns)
            returns = returns or None
        elif returns is not None:  # a scripted call goes by the type
            assert returns, (
                "in a scripted call, leave return_attention_weights out in place of False"
            )

        source, root = arguments.split_pair(x)
        targets = arguments.count_targets(arguments.native_form(edge_index), source, root, size)
        key, query, residual = self._project(source, root, arguments.is_pair(x))
        graph = self._graph_for(
            edge_index, key, targets, edge_attr is not None or returns is not None
        )
        slope, vectors = float(self.negative_slope), [self.att_src, self.att_dst]
        attention = Attention("additive", self.heads, self.add_self_loops, slope, vectors)
        if self.lin_edge is not None:
            if edge_attr is not None:
                attention.vectors.append(self.att_edge)
                attention = self._with_edges(attention, self._by_slot(graph, edge_attr))
        out, weights = self._attend(
            attention, graph, query, key, key, self.bias, self.att_src, returns is not None
        )
        out = out if residual is None else out + residual
        if returns is not None:
            return out, self._as_returned(edge_index, graph, self.add_self_loops, weights)
        else:
            return out

    def _project(
        self, x: Tensor, root: Optional[Tensor], is_pair: bool
    ) -> Tuple[Tensor, Optional[Tensor], Optional[Tensor]]:
        """The sources' rows, the targets', and the residual."""
        query: Optional[Tensor] = None
        residual: Optional[Tensor] = None
        if self._fuses_linears:
            if self.lin is not None:
                key = linear(x, Dense(self.lin.weight))
                if root is not None:
                    query = linear(root, Dense(self.lin.weight)) if is_pair else key
            else:
                key = linear(x, Dense(self.lin_src.weight))
                query = None if root is None else linear(root, Dense(self.lin_dst.weight))
            if self.res is not None:
                residual = None if root is None else linear(root, Dense(self.res.weight))
        else:
            if self.res is not None:
                residual = None if root is None else self.res(root)
            if self.lin is not None:
                key = self.lin(x)
                if root is not None:
                    query = self.lin(root) if is_pair else key
            else:
                key = self.lin_src(x)
                query = None if root is None else self.lin_dst(root)
        return key, query, residual
