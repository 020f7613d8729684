from typing import Any, Optional

import dgl.nn
import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Dense, relations
from frontgi_torch.ops.core.tracing import is_plain_call


class RelGraphConv(DropIn, dgl.nn.RelGraphConv):
    """:class:`dgl.nn.RelGraphConv`, whose time and memory follow the edges. It is for eager calls."""

    _stages = ("message",)

    def _can_be_captured(self) -> bool:
        return False

    def _why_not_layer(self) -> str:
        typed = self.linear_r
        if why := gate.why_not_module(typed, dgl.nn.TypedLinear) or gate.why_not_tensor(typed.W):
            return f"its linear_r {why}"
        if why := super()._why_not_layer():
            return why
        why = gate.why_not_tensor(self.loop_weight) if self.self_loop else ""
        return why and f"its loop_weight {why}"

    def _why_not_call(self, graph: Any, feat: Any, **weights: Any) -> str:
        if why := super()._why_not_call(graph, feat, **weights):
            return why
        norm = weights["norm"]
        if isinstance(graph, dgl.DGLGraph) and norm is None and "norm" in graph.edata:
            return "the graph holds a norm"
        if feat.dim() != 2 or (norm is not None and norm.shape[1:] != (1,)):
            return "feat is not a matrix, or norm is not a column"
        if not is_plain_call():
            return "it is being captured"
        is_known = relations.are_types(weights["etypes"], self.linear_r.num_types)
        return "" if is_known else "etypes is not a known relation for each edge"

    def forward(
        self,
        g: Any,
        feat: Tensor,
        etypes: Tensor,
        norm: Optional[Tensor] = None,
        *,
        presorted: bool = False,
    ) -> Tensor:
        if self._hands_over(g, feat, etypes=etypes, norm=norm):
            return self._call_peer(g, feat, etypes, norm, presorted=presorted)

        graph, typed = structure.read_graph(g, feat, None, True), self.linear_r
        scale = None if norm is None else norm[:, 0].to(torch.result_type(norm, feat))
        pairs = relations.pairs_of(graph, etypes, typed.num_types, "sum", scale)
        weight = typed.get_weight()
        if typed.regularizer == "bdd":
            weight = weight.view(typed.num_types, -1, typed.submat_in, typed.submat_out)
        out = relations.multiplied(feat, graph, pairs, weight)
        out = self._run(self.layer_norm_weight, out) if self.layer_norm else out
        out = out + self.h_bias if self.bias else out
        if self.self_loop:
            out = out + functional.linear(feat[: len(out)], Dense(self.loop_weight.t()))
        return self._run(self.dropout, self._activated(out, "none"))
