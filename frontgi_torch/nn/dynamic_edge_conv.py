import math
from typing import Any, Callable, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import PairTensor

from frontgi_torch import functional, ops
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Batch, DropIn


class DynamicEdgeConv(DropIn, pyg.DynamicEdgeConv):
    """:class:`torch_geometric.nn.DynamicEdgeConv` on the exact search."""

    # propagate_type: (x: PairTensor)

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        k: int,
        aggr: str = "max",
        num_workers: int = 1,
        **kwargs: Any,
    ) -> None:
        # The parent's constructor refuses to run without pyg-lib.
        MessagePassing.__init__(self, aggr=aggr, flow="source_to_target", **kwargs)
        self.nn, self.k, self.num_workers = nn, k, num_workers
        self.reset_parameters()

    def forward(self, x: Union[Tensor, PairTensor], batch: Batch = None) -> Tensor:
        reduce = self._scripted_reduce
        if not torch.jit.is_scripting():
            reduce = self._native_reduce()
        source, queries = drop_in.split_points(x)
        if source.dim() != 2:
            raise ValueError("Static graphs not supported in DynamicEdgeConv")
        source_batch, target_batch = drop_in.split_batch(batch)
        target = source if queries is None else queries
        edge_index = ops.neighbour_edges(
            source.detach(),
            None if queries is None else queries.detach(),
            source_batch,
            None if queries is None else target_batch,
            self.k,
            math.inf,
            True,
            False,
            True,
        )

        if not torch.jit.is_scripting() or self._scripts_parent:
            if reduce == "":
                return self.propagate(edge_index, x=(source, target), size=None)
        centre = functional.gather(target, edge_index[1])
        messages = self.nn(
            torch.cat([centre, functional.gather(source, edge_index[0]) - centre], 1)
        )
        return functional.scatter(messages, edge_index[1], target, reduce)
