from typing import Any, List, Optional, Tuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from frontgi_torch.drop_ins.layer import overload
from frontgi_torch.functional import Dense, linear
from frontgi_torch.functional.attention import Attention
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, BothFeatures, pyg_form
from frontgi_torch.nn.attending import Attending, Weights


def _only_features(result: Any) -> Tensor:
    """The features from PyG's scripted ``forward``, which was not asked for the weights."""
    assert isinstance(result, Tensor)
    return result


def _with_weights(result: Any) -> Tuple[Tensor, Weights]:
    assert torch.jit.isinstance(result, Tuple[Tensor, Tuple[Tensor, Tensor]])
    return result


class TransformerConv(Attending, pyg.TransformerConv):
    """:class:`torch_geometric.nn.TransformerConv`, which stores no message for each edge."""

    # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)
    _alpha: OptTensor

    _functions = ("softmax",)
    _linears = dict.fromkeys(["lin_query", "lin_key", "lin_value", "lin_skip", "lin_beta"], True)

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
            if self._hands_call_over(x, edge_index, edge_attr, returns is not None):
                return self._call_peer(x, pyg_form(edge_index), edge_attr, returns)
            returns = True if isinstance(returns, bool) else None  # as in PyG, False asks too
        elif self._scripts_peer:
            if self._hands_over(x, edge_index):
                if returns is not None:
                    return _with_weights(
                        self._peer_forward(x, pyg_form(edge_index), edge_attr, True)
                    )
                else:
                    return _only_features(self._peer_forward(x, pyg_form(edge_index), edge_attr))

        source, root = arguments.split_pair(x)
        assert root is not None, "x must have the targets' features too"
        query, key, value, skip = self._project(source, root)
        graph = self._graph_for(
            edge_index, key, root.size(0), edge_attr is not None or returns is not None
        )
        attention = Attention("dot", self.heads, False, 1.0, torch.jit.annotate(List[Tensor], []))
        if self.lin_edge is not None:
            assert edge_attr is not None, "a layer with an edge_dim needs edge_attr"
            attention = self._with_edges(attention, self._in_csr_order(graph, edge_attr))
        else:
            assert edge_attr is None, "edge_attr needs an edge_dim"
        like = value.new_empty(0).exp()  # a GPU's autocast takes PyG's softmax in float32
        out, weights = self._attend(
            attention, graph, query, key, value, None, like, returns is not None
        )

        if skip is not None:
            if self.lin_beta is not None:
                beta = self._beta(out, skip).sigmoid()
                out = beta * skip + (1 - beta) * out
            else:
                out = out + skip
        if returns is not None:
            return out, self._as_returned(edge_index, graph, False, weights)
        else:
            return out

    def _beta(self, out: Tensor, skip: Tensor) -> Tensor:
        if self._fuses_linears:
            of_out, of_skip, of_difference = self.lin_beta.weight.chunk(3, 1)
            own = linear(out, Dense(of_out, self.lin_beta.bias), skip, of_skip)
            return own + linear(out - skip, Dense(of_difference))
        else:
            return self.lin_beta(torch.cat([out, skip, out - skip], -1))

    def _project(self, x: Tensor, root: Tensor) -> Tuple[Tensor, Tensor, Tensor, Optional[Tensor]]:
        """The query, key and value, and the targets' own part."""
        skip: Optional[Tensor] = None
        if self._fuses_linears:
            query = linear(root, Dense(self.lin_query.weight, self.lin_query.bias))
            key = linear(x, Dense(self.lin_key.weight, self.lin_key.bias))
            value = linear(x, Dense(self.lin_value.weight, self.lin_value.bias))
            if self.root_weight:
                skip = linear(root, Dense(self.lin_skip.weight, self.lin_skip.bias))
        else:
            query, key, value = self.lin_query(root), self.lin_key(x), self.lin_value(x)
            if self.root_weight:
                skip = self.lin_skip(root)
        return query, key, value, skip
