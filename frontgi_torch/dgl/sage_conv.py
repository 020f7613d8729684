from typing import Callable, List, Optional, Tuple, Union

import torch
from dgl import DGLError
from torch import Tensor, nn

from frontgi_torch import functional
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.layer import Layer
from frontgi_torch.dgl.structure import Features
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.graph import Graph, GraphLike
from frontgi_torch.ops.edges import real_dtype


class SAGEConv(Layer):
    """:class:`dgl.nn.SAGEConv` on the fused operator."""

    def __init__(
        self,
        in_feats: Union[int, Tuple[int, int]],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Optional[Callable[[Tensor], Tensor]] = None,
        activation: Optional[Callable[[Tensor], Tensor]] = None,
    ) -> None:
        super().__init__()
        if aggregator_type not in ("mean", "gcn", "pool", "lstm"):
            raise DGLError(
                f"aggregator_type is '{aggregator_type}'; expected 'mean', 'gcn', 'pool' or 'lstm'"
            )
        sources, targets = in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)
        self._in_src_feats, self._in_dst_feats, self._out_feats, self._aggre_type = (
            sources,
            targets,
            out_feats,
            aggregator_type,
        )
        # In DGL's order, so that a seed gives the same weights and an optimiser's state lines up.
        self.norm, self.feat_drop, self.activation = norm, nn.Dropout(feat_drop), activation
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(sources, sources)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(sources, sources, batch_first=True)
        self.fc_neigh = nn.Linear(sources, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.register_parameter("bias", nn.Parameter(torch.zeros(out_feats)) if bias else None)
        else:
            self.fc_self = nn.Linear(targets, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in ("fc_pool", "lstm", "fc_self", "fc_neigh"):
            part = getattr(self, name, None)
            if isinstance(part, nn.LSTM):
                part.reset_parameters()
            elif part is not None:
                nn.init.xavier_uniform_(part.weight, nn.init.calculate_gain("relu"))

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        x, root = structure.split_features(feat)
        x = self.feat_drop(x)
        if root is not None:
            root = self.feat_drop(root)
        made = structure.read_graph(graph, x, root, edge_weight is not None)
        root, weights = (
            structure.target_rows(made, x, root),
            structure.in_csr_order(made, edge_weight),
        )
        plain, fused = self._fusable_parts()
        if hasattr(self, "fc_self"):
            out, fused = self._beside_self(made, x, root, weights, plain, fused)
        else:
            out, fused = self._with_self(made, x, root, weights, plain, fused)
        return self._normed(self._activated(out) if fused == "none" else out)

    # Each of the next two also returns the activation that it has applied.

    def _with_self(
        self,
        graph: Graph,
        x: Tensor,
        root: Optional[Tensor],
        weights: Optional[Tensor],
        plain: bool,
        fused: str,
    ) -> Tuple[Tensor, str]:
        """The 'gcn' aggregator: a mean over the neighbours and the node itself."""
        share = (graph.rowptr.diff() + 1).to(real_dtype(x.dtype)).reciprocal_()
        edges = messages.edges_of(graph, "sum", weights, None, share)
        bias: Optional[Tensor] = self.bias  # type: ignore[assignment]
        first = self._in_src_feats > self._out_feats
        if plain and messages.is_fusable(x, edges):
            out = functional.gin(x, edges, [Dense(self.fc_neigh.weight, bias, fused)], share, root)
            return messages.promoted(out, x if first else None, bias), fused
        if first:
            x, root = self.fc_neigh(x), None if root is None else self.fc_neigh(root)
        own = x if root is None else root
        out = messages.reduce_neighbours(x, edges) + own * messages.per_node(share, own)
        out = out if first else self.fc_neigh(out)
        return out if bias is None else out + bias, "none"

    def _beside_self(
        self,
        graph: Graph,
        x: Tensor,
        root: Optional[Tensor],
        weights: Optional[Tensor],
        plain: bool,
        fused: str,
    ) -> Tuple[Tensor, str]:
        edges = messages.edges_of(graph, "max" if self._aggre_type == "pool" else "mean", weights)
        own = x if root is None else root
        if hasattr(self, "fc_pool"):
            pooled = (
                functional.linear(x, Dense(self.fc_pool.weight, self.fc_pool.bias, "relu"))
                if plain
                else self.fc_pool(x).relu()
            )
            gathered = messages.reduce_neighbours(pooled, edges)
        elif hasattr(self, "lstm"):
            gathered = self._run_lstm(graph, x, edges)
        else:
            if plain and messages.is_fusable(x, edges):
                dense = Dense(self.fc_neigh.weight, self.fc_self.bias, fused)
                return functional.sage(x, edges, dense, self.fc_self.weight, root), fused
            if self._in_src_feats > self._out_feats:
                return self.fc_self(own) + messages.reduce_neighbours(
                    self.fc_neigh(x), edges
                ), "none"
            gathered = messages.reduce_neighbours(x, edges)
        if plain:
            return functional.linear(
                gathered,
                Dense(self.fc_neigh.weight, self.fc_self.bias, fused),
                own,
                self.fc_self.weight,
            ), fused
        return self.fc_self(own) + self.fc_neigh(gathered), "none"

    def _run_lstm(self, graph: Graph, x: Tensor, edges: Edges) -> Tensor:
        """Nodes of one degree are one batch, and their messages come in the order of the edge ids."""
        sent, in_degrees = messages.messages(x, edges), graph.rowptr.diff().long()
        out = x.new_zeros(in_degrees.size(0), x.size(1))
        degrees: List[int] = torch.unique(in_degrees[in_degrees > 0]).tolist()
        for degree in degrees:
            nodes = (in_degrees == degree).nonzero()[:, 0]
            positions = graph.rowptr[nodes].unsqueeze(1) + torch.arange(degree, device=x.device)
            if graph.edge_id.numel() > 0:
                positions = positions.gather(1, graph.edge_id[positions].argsort(1))
            out[nodes] = self.lstm(sent[positions])[1][0][0].to(out.dtype)
        return out
