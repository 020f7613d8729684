"""DGL's layers that repeat a weighted sum over one graph."""

from typing import Any, Optional

import dgl.nn
import torch
from torch import Tensor, nn

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Edges, hops
from frontgi_torch.graph import GraphLike, in_csr_order
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.spared import spared
from frontgi_torch.ops.standard import row_lengths


class Hopping(DropIn):
    def _why_not_call(self, graph: Any, feat: Any, **weights: Any) -> str:
        if why := super()._why_not_call(graph, feat, **weights):
            return why
        if isinstance(graph, dgl.DGLGraph) and not graph.is_homogeneous:
            return "the graph is not homogeneous"
        return "" if isinstance(feat, Tensor) and feat.dim() == 2 else "feat is not a matrix"


class APPNPConv(Hopping, dgl.nn.APPNPConv):
    """:class:`dgl.nn.APPNPConv`, with the teleport term inside the kernel."""

    _numbers = ("_alpha",)

    def _why_not_layer(self) -> str:
        why = gate.why_not_module(self.edge_drop, nn.Dropout)
        return f"its edge_drop {why}" if why else super()._why_not_layer()

    def forward(
        self, graph: GraphLike, feat: Tensor, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(graph, feat, edge_weight=edge_weight)

        drops, alpha = self.edge_drop.training and self.edge_drop.p > 0, float(self._alpha)
        made = structure.read_graph(graph, feat, feat, edge_weight is not None or drops, True)
        weights = structure.dgl_edge_weights(made, edge_weight)
        if weights is not None:
            edges = messages.normalised(made, weights, feat.dtype)
        else:
            outward, inward = structure.out_degrees(made), row_lengths(made.rowptr)
            scales = [d.clamp(min=1).to(real_dtype(feat.dtype)).rsqrt() for d in [outward, inward]]
            edges = messages.edges_of(made, "sum", None, scales[0], scales[1])
        if not drops:
            return hops.teleporting(feat, edges, self._k, alpha)

        out, edges = feat, hops.times(edges, 1 - alpha, feat)
        ones = feat.new_ones(made.col.size(0), dtype=real_dtype(feat.dtype))
        for _ in range(self._k):
            drawn = (
                self.edge_drop(ones)
                if torch.jit.is_scripting()
                else self._run(self.edge_drop, ones)
            )
            kept = in_csr_order(made, drawn)
            kept = kept if weights is None else kept * weights
            out = hops.hop(
                out, Edges(*edges[:6], kept, edges.source_scale, edges.target_scale), feat, alpha
            )
        return out


class TAGConv(Hopping, dgl.nn.TAGConv):
    """:class:`dgl.nn.TAGConv`, which hops on the narrower side of its weight."""

    _linears = {"lin": True}
    _activation_name = "_activation"

    def forward(
        self, graph: GraphLike, feat: Tensor, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(graph, feat, edge_weight=edge_weight)

        made = structure.read_graph(graph, feat, feat, edge_weight is not None)
        edges = messages.normalised(made, structure.dgl_edge_weights(made, edge_weight), feat.dtype)
        if self._fuses_linears:
            # DGL keeps only its concatenated copy of the features for backward.
            weights = list(self.lin.weight.chunk(self._k + 1, 1))
            out = hops.polynomial(spared(feat), edges, weights, self.lin.bias)
        else:
            stack = [feat]
            for _ in range(self._k):
                stack.append(functional.propagate(stack[-1], edges))
            out = self.lin(torch.cat(stack, 1))
        if self._has_activation:
            out = (
                self._activation(out)
                if torch.jit.is_scripting()
                else self._run(self._activation, out)
            )
        return out
