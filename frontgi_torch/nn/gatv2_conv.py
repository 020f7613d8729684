from typing import Any, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from frontgi_torch.drop_ins.layer import overload
from frontgi_torch.functional import Dense, linear
from frontgi_torch.functional.attention import Attention
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, BothFeatures, pyg_form
from frontgi_torch.nn.attending import AddingLoops, Weights


class GATv2Conv(AddingLoops, pyg.GATv2Conv):
    """:class:`torch_geometric.nn.GATv2Conv`, which stores no message for each edge."""

    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    # propagate_type: (x: PairTensor, alpha: Tensor)
    _linears = {"lin_l": True, "lin_r": True, "res": False}
    _weights = {"att": (1, "heads", "out_channels"), "bias": ("_outputs",)}

    @overload
    def forward(
        self,
        x: BothFeatures,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        return_attention_weights: None = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        x: BothFeatures,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> Tuple[Tensor, Weights]:
        pass

    def forward(
        self,
        x: BothFeatures,
        edge_index: Adjacency,
        edge_attr: OptTensor = None,
        return_attention_weights: Optional[bool] = None,
    ) -> Any:
        returns = return_attention_weights
        if not torch.jit.is_scripting():
            if self._hands_call_over(x, edge_index, edge_attr, returns):
                return self._call_peer(x, pyg_form(edge_index), edge_attr, returns)
            returns = returns or None
        elif returns is not None:  # a scripted call goes by the type
            assert returns, (
                "in a scripted call, leave return_attention_weights out in place of False"
            )

        source, root = arguments.split_pair(x)
        assert root is not None, "x must have the targets' features too"
        is_shared = self.share_weights and not arguments.is_pair(x)
        key, query, residual = self._project(source, root, is_shared)
        graph = self._graph_for(
            edge_index, key, root.size(0), edge_attr is not None or returns is not None
        )
        slope = float(self.negative_slope)
        attention = Attention("gated", self.heads, self.add_self_loops, slope, [self.att])
        if edge_attr is not None:
            assert self.lin_edge is not None, "edge_attr needs an edge_dim"
            attention = self._with_edges(attention, self._by_slot(graph, edge_attr))
        out, weights = self._attend(
            attention, graph, query, key, key, self.bias, self.att, returns is not None
        )
        out = out if residual is None else out + residual
        if returns is not None:
            return out, self._as_returned(edge_index, graph, self.add_self_loops, weights)
        else:
            return out

    def _project(
        self, x: Tensor, root: Tensor, is_shared: bool
    ) -> Tuple[Tensor, Tensor, Optional[Tensor]]:
        """The sources' rows, the targets', and the residual."""
        residual: Optional[Tensor] = None
        if self._fuses_linears:
            key = linear(x, Dense(self.lin_l.weight, self.lin_l.bias))
            query = key if is_shared else linear(root, Dense(self.lin_r.weight, self.lin_r.bias))
            if self.res is not None:
                residual = linear(root, Dense(self.res.weight))
        else:
            if self.res is not None:
                residual = self.res(root)
            key = self.lin_l(x)
            query = key if is_shared else self.lin_r(root)
        return key, query, residual
