from typing import Optional

import torch
from dgl import DGLGraph
from torch import Tensor
from torch.nn import Linear

from frontgi_torch import functional, ops
from frontgi_torch.drop_ins import gate
from frontgi_torch.drop_ins.layer import Layer
from frontgi_torch.functional import Dense
from frontgi_torch.functional.searching import learned_neighbours


class GravNetConv(Layer):
    """GravNet over the graphs of a DGL batch, whose edges it ignores. Its state_dict is PyG's."""

    _linears = {"lin_s": True, "lin_h": True, "lin_out1": False, "lin_out2": True}

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        space_dimensions: int,
        propagate_dimensions: int,
        k: int,
    ) -> None:
        super().__init__()
        self.k = k
        self.lin_s, self.lin_h = (
            Linear(in_feats, space_dimensions),
            Linear(in_feats, propagate_dimensions),
        )
        self.lin_out1, self.lin_out2 = (
            Linear(in_feats, out_feats, bias=False),
            Linear(2 * propagate_dimensions, out_feats),
        )

    def reset_parameters(self) -> None:
        for linear in (self.lin_s, self.lin_h, self.lin_out1, self.lin_out2):
            linear.reset_parameters()

    def forward(self, graph: Optional[Tensor], feat: Tensor) -> Tensor:
        """In place of a DGLGraph, ``graph`` may be each graph's node count, or None for one graph."""
        fused = True
        if not torch.jit.is_scripting():
            graph = graph.batch_num_nodes() if isinstance(graph, DGLGraph) else graph
            if not (graph is None or isinstance(graph, Tensor)):
                raise TypeError(
                    f"graph must be a DGLGraph, a tensor or None, but it is {type(graph).__name__}"
                )
            fused = not self._decide(gate.why_not_tensor(feat) and "feat is not a plain tensor")
        row_splits = None if graph is None else torch.cat([graph.new_zeros(1), graph]).cumsum(0)
        if self._fuses_linears:
            if fused:
                h = functional.linear(feat, Dense(self.lin_h.weight, self.lin_h.bias))
                space = functional.linear(feat, Dense(self.lin_s.weight, self.lin_s.bias))
                index, distance = learned_neighbours(space, self.k, row_splits)
                dense = Dense(self.lin_out2.weight, self.lin_out2.bias)
                gathered = ops.gravnet_reduce(h, index, distance)
                return functional.linear(gathered, dense, feat, self.lin_out1.weight)
        h = self.lin_h(feat)
        index, distance = learned_neighbours(self.lin_s(feat), self.k, row_splits)
        return self.lin_out1(feat) + self.lin_out2(ops.gravnet_reduce(h, index, distance))

    def _handed_over(self, why: str) -> str:
        return f"calls its linear layers, because {why}"  # DGL has no such layer to hand over to
