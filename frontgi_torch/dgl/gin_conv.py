from typing import Any, Optional

import dgl.nn
import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins import running
from frontgi_torch.graph import GraphLike


class GINConv(DropIn, dgl.nn.GINConv):
    """:class:`dgl.nn.GINConv`, which aggregates and multiplies in one pass."""

    _weights = {"eps": (1,)}

    @property
    def _has_function(self) -> bool:
        return self.apply_func is not None

    def _network_parts(self) -> dict[str, Any]:
        fused = self.activation if self._fused_activation != "none" else None
        return {"apply_func": self.apply_func, "activation": fused}

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(graph, feat, edge_weight=edge_weight)

        x, root = structure.split_features(feat)
        made = structure.read_graph(graph, x, root, edge_weight is not None)
        root, root_scale = structure.target_rows(made, x, root), self.eps.add(1)
        edges = messages.edges_of(
            made, self._aggregator_type, structure.dgl_edge_weights(made, edge_weight)
        )

        fused = "none"
        if not messages.is_fusable(x, edges) or root_scale.element_size() > x.element_size():
            own = root_scale * (x if root is None else root)
            out = self._applied(messages.reduce_neighbours(x, edges) + own)
        elif not torch.jit.is_scripting():
            out = running.aggregate_into(self._steps_for(x), x, edges, root_scale, root)
            fused = self._fused_activation
        else:
            layers = self._scripted_dense_layers()
            out = functional.gin(x, edges, layers, root_scale, root)
            if len(layers) > 0:
                fused = self._fused_activation
            else:
                out = self._applied(out)
        return self._activated(out, fused)

    def _applied(self, out: Tensor) -> Tensor:
        if self._has_function:
            out = (
                self.apply_func(out)
                if torch.jit.is_scripting()
                else self._run(self.apply_func, out)
            )
        return out
