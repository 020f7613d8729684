import math
from typing import Any, Callable, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import PairTensor

from frontgi_torch import functional, ops
from frontgi_torch.fusion import scope
from frontgi_torch.nn.arguments import Batch, split_batch, split_points
from frontgi_torch.nn.drop_in import DropIn


class DynamicEdgeConv(DropIn, pyg.DynamicEdgeConv):
    """:class:`torch_geometric.nn.DynamicEdgeConv` on the exact search."""

    # propagate_type: (x: PairTensor)
    _reductions = ()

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
        if not torch.jit.is_scripting():
            if self._is_patched():
                return self._call_peer(x, batch)
        source, queries = split_points(x)
        if source.dim() != 2:
            raise ValueError("Static graphs not supported in DynamicEdgeConv")
        source_batch, target_batch = split_batch(batch)
        target = source if queries is None else queries
        # The messages are made from x itself, and so pass on whatever is not finite.
        edge_index = ops.neighbour_edges(
            functional.searchable(source.detach()),
            None if queries is None else functional.searchable(queries.detach()),
            source_batch,
            None if queries is None else target_batch,
            self.k,
            math.inf,
            True,
            False,
            True,
        )

        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(source, edge_index):
                return self.propagate(edge_index, x=(source, target), size=None)
        centre = functional.gather(target, edge_index[1])
        offset = functional.gather(source, edge_index[0]) - centre
        pairs = torch.cat([centre, offset], 1)
        messages = self.nn(pairs) if torch.jit.is_scripting() else scope.resumed(self.nn, pairs)
        return functional.scatter(messages, edge_index[1], target, self._reduce)
