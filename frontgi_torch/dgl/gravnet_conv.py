from typing import Optional

import torch
from dgl import DGLGraph
from torch import Tensor
from torch.nn import Linear

from frontgi_torch import functional, ops
from frontgi_torch.dgl.layer import Layer
from frontgi_torch.functional import Dense


class GravNetConv(Layer):
    """GravNet over the graphs of a DGL batch, whose edges it ignores. Its state_dict is PyG's."""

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
        if not torch.jit.is_scripting():
            graph = graph.batch_num_nodes() if isinstance(graph, DGLGraph) else graph
        row_splits = None if graph is None else torch.cat([graph.new_zeros(1), graph]).cumsum(0)
        if not self._fusable_parts()[0]:
            index, distance = ops.select_knn(self.lin_s(feat), self.k, row_splits)
            return self.lin_out1(feat) + self.lin_out2(
                ops.gravnet_reduce(self.lin_h(feat), index, distance)
            )
        index, distance = ops.select_knn(
            functional.linear(feat, Dense(self.lin_s.weight, self.lin_s.bias)), self.k, row_splits
        )
        gathered = ops.gravnet_reduce(
            functional.linear(feat, Dense(self.lin_h.weight, self.lin_h.bias)), index, distance
        )
        return functional.linear(
            gathered, Dense(self.lin_out2.weight, self.lin_out2.bias), feat, self.lin_out1.weight
        )
