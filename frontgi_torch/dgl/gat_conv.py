from typing import Any, Optional, Tuple

import dgl.nn
import torch
from torch import Tensor

from frontgi_torch.dgl import structure
from frontgi_torch.dgl.attending import Attending
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins.layer import overload
from frontgi_torch.functional import Dense, linear
from frontgi_torch.functional.attention import Attention
from frontgi_torch.graph import GraphLike

_VECTOR = (1, "_num_heads", "_out_feats")


class GATConv(Attending, dgl.nn.GATConv):
    """:class:`dgl.nn.GATConv`, which stores no message for each edge."""

    _linears = {"fc": False, "fc_src": False, "fc_dst": False}
    _weights = {"attn_l": _VECTOR, "attn_r": _VECTOR, "bias": ("_outputs",)}

    @overload
    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        edge_weight: Optional[Tensor] = None,
        get_attention: None = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        edge_weight: Optional[Tensor] = None,
        get_attention: bool = True,
    ) -> Tuple[Tensor, Tensor]:
        pass

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        edge_weight: Optional[Tensor] = None,
        get_attention: Optional[bool] = None,
    ) -> Any:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(
                    graph, feat, edge_weight=edge_weight, get_attention=get_attention
                )
            get_attention = get_attention or None
        elif get_attention is not None:  # a scripted call goes by the type
            assert get_attention, "in a scripted call, leave get_attention out in place of False"

        x, root, made = self._read(
            graph, feat, edge_weight is not None or get_attention is not None
        )
        key, query = self._project(x, root)
        slope = float(self.leaky_relu.negative_slope)
        attention = Attention("additive", self._num_heads, False, slope, [self.attn_l, self.attn_r])
        factors = structure.dgl_edge_weights(made, edge_weight)
        out, weights = self._attend(
            attention, made, query, key, self.bias, factors, get_attention is not None
        )
        own = self._of_targets(made, x, root)
        out = self._completed(out, own)
        if get_attention is not None:
            return out, weights
        else:
            return out

    def _project(self, x: Tensor, root: Optional[Tensor]) -> Tuple[Tensor, Tensor]:
        """The sources' rows and the targets'. Without ``root``, the sources' stand for both."""
        if hasattr(self, "fc_src"):
            assert root is not None, "feat must be a pair, as in_feats was"
            if self._fuses_linears:
                return linear(x, Dense(self.fc_src.weight)), linear(root, Dense(self.fc_dst.weight))
            else:
                return self.fc_src(x), self.fc_dst(root)
        elif self._fuses_linears:
            key = linear(x, Dense(self.fc.weight))
            return key, key if root is None else linear(root, Dense(self.fc.weight))
        else:
            key = self.fc(x)
            return key, key if root is None else self.fc(root)
