from typing import List, Optional, Tuple

import dgl.nn
import torch
from torch import Tensor, nn

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.drop_in import DropIn
from frontgi_torch.dgl.structure import Features
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.standard import row_lengths


class SAGEConv(DropIn, dgl.nn.SAGEConv):
    """:class:`dgl.nn.SAGEConv`, which aggregates and multiplies in one pass."""

    _stages = ("_lstm_reducer",)
    _linears = {"fc_pool": True, "fc_neigh": False, "fc_self": True}
    _weights = {"bias": ("_out_feats",)}

    def _why_not_layer(self) -> str:
        if hasattr(self, "fc_pool") and not gate.is_relu_function(nn.functional.relu):
            return "relu is replaced"
        why = hasattr(self, "lstm") and gate.why_not_module(self.lstm, nn.LSTM)
        return f"its lstm {why}" if why else super()._why_not_layer()

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._hands_over(graph, feat, edge_weight=edge_weight):
                return self._call_peer(graph, feat, edge_weight=edge_weight)

        x, root = structure.split_features(feat)
        x = self._dropped(x)
        if root is not None:
            root = self._dropped(root)
        made = structure.read_graph(graph, x, root, edge_weight is not None)
        weights = structure.dgl_edge_weights(made, edge_weight)
        if hasattr(self, "fc_self"):
            out, fused = self._beside_self(made, x, structure.target_rows(made, x, root), weights)
        else:
            out, fused = self._with_self(made, x, root, weights)
        out = self._activated(out, fused)
        if self._has_norm:
            out = self.norm(out) if torch.jit.is_scripting() else self._run(self.norm, out)
        return out

    # Each of the next two also returns the activation that it has applied.

    def _with_self(
        self, graph: Graph, x: Tensor, root: Optional[Tensor], weights: Optional[Tensor]
    ) -> Tuple[Tensor, str]:
        """The 'gcn' aggregator: a mean over the neighbours and the node itself."""
        share = (row_lengths(graph.rowptr) + 1).to(real_dtype(x.dtype)).reciprocal_()
        edges = messages.edges_of(graph, "sum", weights, None, share)
        bias, first = self.bias, self._in_src_feats > self._out_feats
        if self._fuses_linears:
            if messages.is_fusable(x, edges):
                dense = Dense(self.fc_neigh.weight, bias, self._fused_activation)
                out = functional.gin(
                    x, edges, [dense], share, structure.target_rows(graph, x, root)
                )
                out = promoted(out, x if first else None)
                return promoted(out, bias), dense.activation
        if first:
            x, root = self.fc_neigh(x), None if root is None else self.fc_neigh(root)
        own = x[: share.size(0)] if root is None else root
        out = messages.reduce_neighbours(x, edges) + own * messages.per_node(share, own)
        out = out if first else self.fc_neigh(out)
        return out if bias is None else out + bias, "none"

    def _beside_self(
        self, graph: Graph, x: Tensor, root: Optional[Tensor], weights: Optional[Tensor]
    ) -> Tuple[Tensor, str]:
        edges = messages.edges_of(graph, "max" if self._aggre_type == "pool" else "mean", weights)
        own = x if root is None else root
        if hasattr(self, "fc_pool"):
            if self._fuses_linears:
                pooled = functional.linear(x, Dense(self.fc_pool.weight, self.fc_pool.bias, "relu"))
            else:
                pooled = self.fc_pool(x).relu()
            gathered = messages.reduce_neighbours(pooled, edges)
        elif hasattr(self, "lstm"):
            gathered = self._run_lstm(graph, x, edges)
        else:
            if self._fuses_linears:
                if messages.is_fusable(x, edges):
                    dense = Dense(self.fc_neigh.weight, self.fc_self.bias, self._fused_activation)
                    out = functional.sage(x, edges, dense, self.fc_self.weight, root)
                    return out, dense.activation
            if self._in_src_feats > self._out_feats:
                return messages.reduce_neighbours(self.fc_neigh(x), edges) + self.fc_self(
                    own
                ), "none"
            gathered = messages.reduce_neighbours(x, edges)
        if self._fuses_linears:
            dense = Dense(self.fc_neigh.weight, self.fc_self.bias, self._fused_activation)
            return functional.linear(gathered, dense, own, self.fc_self.weight), dense.activation
        else:
            return self.fc_neigh(gathered) + self.fc_self(own), "none"

    def _run_lstm(self, graph: Graph, x: Tensor, edges: Edges) -> Tensor:
        """Nodes of one degree are one batch, and their messages come in the order of the edge ids."""
        sent, in_degrees = messages.messages(x, edges), row_lengths(graph.rowptr).long()
        out = x.new_zeros(in_degrees.size(0), x.size(1))
        degrees: List[int] = torch.unique(in_degrees[in_degrees > 0]).tolist()
        for degree in degrees:
            nodes = (in_degrees == degree).nonzero()[:, 0]
            positions = graph.rowptr[nodes].unsqueeze(1) + torch.arange(degree, device=x.device)
            if graph.edge_id.numel() > 0:
                positions = positions.gather(1, graph.edge_id[positions].argsort(1))
            out[nodes] = self.lstm(sent[positions])[1][0][0].to(out.dtype)
        return out
