from typing import Any

import dgl.nn
import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch.dgl import structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins import gate, running
from frontgi_torch.functional import messaging
from frontgi_torch.graph import GraphLike


class GINEConv(DropIn, dgl.nn.GINEConv):
    """:class:`dgl.nn.GINEConv`, which stores no message."""

    _stages = ("message",)
    _weights = {"eps": (1,)}

    @property
    def _has_function(self) -> bool:
        return self.apply_func is not None

    def _network_parts(self) -> dict[str, Any]:
        return {"apply_func": self.apply_func}

    def _why_not_call(self, graph: Any, feat: Any, **weights: Any) -> str:
        if why := super()._why_not_call(graph, feat, **weights):
            return why
        x, edge_feat = structure.split_features(feat)[0], weights["edge_feat"]
        if gate.why_not_tensor(edge_feat) or x.dim() != 2 or edge_feat.shape[1:] != x.shape[1:]:
            return "node_feat and edge_feat are not matrices of one width"
        return "" if gate.is_relu_function(F.relu) else "relu is replaced"

    def forward(self, graph: GraphLike, node_feat: Features, edge_feat: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, node_feat, edge_feat=edge_feat):
                return self._call_peer(graph, node_feat, edge_feat)

        x, root = structure.split_features(node_feat)
        made = structure.read_graph(graph, x, root, True)
        own = structure.target_rows(made, x, root)
        out = messaging.gine(x, made, edge_feat, None, "sum")
        out = torch.addcmul(out, 1 + self.eps, x if own is None else own)
        if not torch.jit.is_scripting():
            out = running.run(self._steps_for(out), out)
        elif self._has_function:
            out = self.apply_func(out)
        return out
