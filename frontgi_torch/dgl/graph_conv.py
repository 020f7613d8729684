from typing import Optional

import dgl.nn
import torch
from dgl import DGLError
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.dgl.structure import Features
from frontgi_torch.functional import Dense
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph import GraphLike
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.standard import row_lengths


class GraphConv(DropIn, dgl.nn.GraphConv):
    """:class:`dgl.nn.GraphConv`, which aggregates and multiplies in one pass."""

    _weights = {"weight": ("_in_feats", "_out_feats"), "bias": ("_out_feats",)}
    _activation_name = "_activation"

    def _scale(self, degrees: Tensor, x: Tensor) -> Tensor:
        counts = degrees.clamp(min=1).to(real_dtype(x.dtype))
        return counts.rsqrt_() if self._norm == "both" else counts.reciprocal_()

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        weight: Optional[Tensor] = None,
        edge_weight: Optional[Tensor] = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, weight=weight, edge_weight=edge_weight):
                return self._call_peer(graph, feat, weight=weight, edge_weight=edge_weight)

        if weight is None:
            weight = self.weight
        elif self.weight is not None:
            raise DGLError(
                "weight is given, but the layer has its own; construct it with weight=False"
            )
        x, root = structure.split_features(feat)
        scales_sources = self._norm in ["both", "left"]
        made = structure.read_graph(graph, x, root, edge_weight is not None, scales_sources)
        in_degrees = row_lengths(made.rowptr)
        if not self._allow_zero_in_degree:
            structure.require_in_edges(in_degrees)
        source_scale = self._scale(structure.out_degrees(made), x) if scales_sources else None
        target_scale = self._scale(in_degrees, x) if self._norm in ["both", "right"] else None
        edges = messages.edges_of(
            made, "sum", structure.dgl_edge_weights(made, edge_weight), source_scale, target_scale
        )

        bias, fused = self.bias, self._fused_activation
        # Which side the weight is on decides the width that vector edge weights must have.
        first = self._in_feats > self._out_feats
        if messages.is_fusable(x, edges) and weight is None:
            out = functional.propagate(x, edges, None, None, bias, fused)
        elif messages.is_fusable(x, edges) and weight is not None and weight.dim() == 2:
            dense = Dense(weight.t(), bias, fused)
            if first:
                out = functional.gcn(x, edges, dense, spare_x=scales_sources)
            else:
                out = functional.sgc(x, edges, dense, 1)
        else:
            out = messages.reduce_neighbours(
                x @ weight if weight is not None and first else x, edges
            )
            out = out @ weight if weight is not None and not first else out
            out, fused = out if bias is None else out + bias, "none"
        out = promoted(promoted(out, None if target_scale is None else x), bias)
        if self._has_activation:
            if fused == "none":
                out = (
                    self._activation(out)
                    if torch.jit.is_scripting()
                    else self._run(self._activation, out)
                )
        return out
