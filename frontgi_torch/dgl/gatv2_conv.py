from typing import Any, Optional, Tuple

import dgl.nn
import torch
from torch import Tensor

from frontgi_torch.dgl.attending import Attending
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins.layer import overload
from frontgi_torch.functional import Dense, linear
from frontgi_torch.functional.attention import Attention
from frontgi_torch.graph import GraphLike


class GATv2Conv(Attending, dgl.nn.GATv2Conv):
    """:class:`dgl.nn.GATv2Conv`, which stores no message for each edge."""

    _linears = {"fc_src": True, "fc_dst": True}
    _weights = {"attn": (1, "_num_heads", "_out_feats")}

    @overload
    def forward(self, graph: GraphLike, feat: Features, get_attention: None = None) -> Tensor:
        pass

    @overload
    def forward(
        self, graph: GraphLike, feat: Features, get_attention: bool = True
    ) -> Tuple[Tensor, Tensor]:
        pass

    def forward(
        self, graph: GraphLike, feat: Features, get_attention: Optional[bool] = None
    ) -> Any:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat):
                return self._call_peer(graph, feat, get_attention=get_attention)
            get_attention = get_attention or None
        elif get_attention is not None:  # a scripted call goes by the type
            assert get_attention, "in a scripted call, leave get_attention out in place of False"

        x, root, made = self._read(graph, feat, get_attention is not None)
        own, is_shared = self._of_targets(made, x, root), root is None and self.share_weights
        if self._fuses_linears:
            key = linear(x, Dense(self.fc_src.weight, self.fc_src.bias))
            query = key if is_shared else linear(own, Dense(self.fc_dst.weight, self.fc_dst.bias))
        else:
            key = self.fc_src(x)
            query = key if is_shared else self.fc_dst(x if root is None else root)
        slope = float(self.leaky_relu.negative_slope)
        attention = Attention("gated", self._num_heads, False, slope, [self.attn])
        out, weights = self._attend(
            attention,
            made,
            self._of_targets(made, query, None if root is None else query),
            key,
            None,
            None,
            get_attention is not None,
        )
        out = self._completed(out, own)
        if get_attention is not None:
            return out, weights
        else:
            return out
