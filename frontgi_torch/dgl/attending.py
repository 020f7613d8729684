"""What DGL's attention layers share: their dropouts, residual, activation and returned weights."""

from typing import Any, Optional, Tuple

import dgl
import torch
from torch import Tensor, nn

from frontgi_torch.dgl import structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Edges
from frontgi_torch.functional import attention as maths
from frontgi_torch.functional.attention import Attention, Dropout, Shown
from frontgi_torch.functional.by_row import promoted, reshaped
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.graph.checks import is_surely
from frontgi_torch.ops.standard import row_lengths, split_columns


class Attending(DropIn):
    _functions = ("edge_softmax",)

    @property
    def _outputs(self) -> int:
        return self._num_heads * self._out_feats

    def _why_not_layer(self) -> str:
        for name, cls in (("attn_drop", nn.Dropout), ("leaky_relu", nn.LeakyReLU)):
            if why := gate.why_not_module(getattr(self, name), cls):
                return f"its {name} {why}"
        return super()._why_not_layer()

    def _why_not_call(self, graph: Any, feat: Any, **weights: Any) -> str:
        if why := super()._why_not_call(graph, feat, **weights):
            return why
        if isinstance(graph, dgl.DGLGraph) and gate.replaced_in(type(graph), ("apply_edges",)):
            return "the graph has its own apply_edges"
        if any(part.dim() != 2 for part in (feat if isinstance(feat, tuple) else (feat,))):
            return "feat is not a matrix"
        if isinstance(graph, dgl.DGLGraph) and not (isinstance(feat, tuple) or graph.is_block):
            sources, targets = structure.node_counts(graph)
            if sources != targets:
                return "the graph is bipartite, but feat is not a pair"
        weight = weights.get("edge_weight")
        is_odd = weight is not None and (
            weight.dim() != 1 or (not torch.jit.is_tracing() and is_surely(weight.size(0), 1))
        )
        return "edge_weight is not one number for each edge" if is_odd else ""

    def _read(
        self, graph: GraphLike, feat: Features, needs_order: bool
    ) -> Tuple[Tensor, Optional[Tensor], Graph]:
        """The sources' features and the targets' after dropout, and the graph."""
        x, root = structure.split_features(feat)
        needs_order = needs_order or (self.attn_drop.training and self.attn_drop.p > 0)
        made = structure.read_graph(graph, x, root, needs_order)
        if not self._allow_zero_in_degree:
            structure.require_in_edges(row_lengths(made.rowptr))
        return self._dropped(x), None if root is None else self._dropped(root), made

    def _of_targets(self, graph: Graph, x: Tensor, root: Optional[Tensor]) -> Tensor:
        own = structure.target_rows(graph, x, root)
        return x if own is None else own

    def _attend(
        self,
        attention: Attention,
        graph: Graph,
        query: Tensor,
        key: Tensor,
        bias: Optional[Tensor],
        edge_weight: Optional[Tensor],
        returns: bool,
    ) -> Tuple[Tensor, Tensor]:
        """The heads side by side, and if it ``returns`` them, their weights in the edges' order."""
        edges = Edges(graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position)
        factors = None if edge_weight is None else edge_weight.unsqueeze(1)
        dropout: Optional[Dropout] = None
        if self.attn_drop.training and self.attn_drop.p > 0:
            dropout = Dropout(float(self.attn_drop.p), graph.edge_id, False, key.new_empty(0))
        shown: Optional[Shown] = None
        if returns:
            shown = Shown(maths.slots_in_order(edges, graph.edge_id, None), key.new_empty(0, 0, 0))
        out, weights = maths.attend(
            attention, edges, query, key, key, bias, factors, dropout, shown
        )
        return promoted(out, bias), weights

    def _completed(self, out: Tensor, own: Tensor) -> Tensor:
        """``[nodes, heads, channels]``, with the residual of ``own`` and the activation."""
        out = reshaped(out, [out.size(0), self._num_heads, self._out_feats])
        if self.res_fc is not None:
            residual = self.res_fc(own) if torch.jit.is_scripting() else self._run(self.res_fc, own)
            out = out + split_columns(residual, residual.size(1) // self._out_feats)
        return self._activated(out, "none")
