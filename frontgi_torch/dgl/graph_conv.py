from typing import Callable, Optional

import torch
from dgl import DGLError
from torch import Tensor
from torch.nn import Parameter

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.layer import Layer
from frontgi_torch.dgl.structure import Features
from frontgi_torch.functional import Dense
from frontgi_torch.graph import GraphLike
from frontgi_torch.ops.edges import real_dtype


class GraphConv(Layer):
    """:class:`dgl.nn.GraphConv` on the fused operator."""

    _activation_name = "_activation"

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Optional[Callable[[Tensor], Tensor]] = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        if norm not in ("none", "both", "right", "left"):
            raise DGLError(f"norm is '{norm}'; expected 'none', 'both', 'right' or 'left'")
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self._activation, self._allow_zero_in_degree = activation, allow_zero_in_degree
        self.weight: Optional[Parameter]
        self.bias: Optional[Parameter]
        self.register_parameter(
            "weight", Parameter(torch.empty(in_feats, out_feats)) if weight else None
        )
        self.register_parameter("bias", Parameter(torch.empty(out_feats)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"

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
        if weight is None:
            weight = self.weight
        elif self.weight is not None:
            raise DGLError(
                "weight is given, but the layer has its own; construct it with weight=False"
            )
        x, root = structure.split_features(feat)
        scales_sources = self._norm in ["both", "left"]
        made = structure.read_graph(graph, x, root, edge_weight is not None, scales_sources)
        in_degrees = made.rowptr.diff()
        if not self._allow_zero_in_degree:
            structure.require_in_edges(in_degrees)
        source_scale = self._scale(structure.out_degrees(made), x) if scales_sources else None
        target_scale = self._scale(in_degrees, x) if self._norm in ["both", "right"] else None
        edges = messages.edges_of(
            made, "sum", structure.in_csr_order(made, edge_weight), source_scale, target_scale
        )

        bias, fused = self.bias, self._fusable_parts()[1]
        if messages.is_fusable(x, edges) and weight is None:
            out = functional.propagate(x, edges, None, None, bias, fused)
        elif messages.is_fusable(x, edges) and weight is not None and weight.dim() == 2:
            out = functional.gcn(x, edges, Dense(weight.t(), bias, fused))
        else:
            # Which side the weight is on decides the width that vector edge weights must have.
            first = self._in_feats > self._out_feats
            out = messages.reduce_neighbours(
                x @ weight if weight is not None and first else x, edges
            )
            out = out @ weight if weight is not None and not first else out
            out, fused = out if bias is None else out + bias, "none"
        out = messages.promoted(out, None if target_scale is None else x, bias)
        return self._activated(out) if fused == "none" else out

    def _activated(self, out: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return out if self._activation is None else self._activation(out)
        return self._activation(out) if self._scripts_activation else out  # type: ignore[misc]
