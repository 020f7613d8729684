from typing import Any, Optional, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.typing import PairTensor

from frontgi_torch import functional, ops
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Dense
from frontgi_torch.functional.searching import learned_neighbours
from frontgi_torch.nn.aggregators import why_not_aggregator
from frontgi_torch.nn.arguments import Batch, split_batch, split_points
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops import standard


class GravNetConv(DropIn, pyg.GravNetConv):
    """:class:`torch_geometric.nn.GravNetConv`, with an exact search and without pyg-lib."""

    # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
    _reductions = ()
    _linears = {"lin_s": True, "lin_h": True, "lin_out1": False, "lin_out2": True}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        space_dimensions: int,
        propagate_dimensions: int,
        k: int,
        num_workers: Optional[int] = None,
        **kwargs: Any,
    ) -> None:
        # The parent's constructor refuses to run without pyg-lib.
        MessagePassing.__init__(self, aggr=["mean", "max"], flow="source_to_target", **kwargs)
        self.in_channels, self.out_channels, self.k = in_channels, out_channels, k
        self.lin_s = pyg.Linear(in_channels, space_dimensions)
        self.lin_h = pyg.Linear(in_channels, propagate_dimensions)
        self.lin_out1 = pyg.Linear(in_channels, out_channels, bias=False)
        self.lin_out2 = pyg.Linear(2 * propagate_dimensions, out_channels)
        self.reset_parameters()

    def _why_not_aggregator(self) -> str:
        both = self.aggr_module
        if why := why_not_aggregator(both, aggr.MultiAggregation):
            return why
        if both.mode != "cat" or len(both.aggrs) != 2 or gate.why_not_methods(both, ("combine",)):
            return "its aggregator is not the mean beside the max"
        mean, most = both.aggrs
        return why_not_aggregator(mean, aggr.MeanAggregation) or why_not_aggregator(
            most, aggr.MaxAggregation
        )

    def forward(
        self, x: Union[Tensor, PairTensor], batch: Batch = None, row_splits: Optional[Tensor] = None
    ) -> Tensor:
        """In place of ``batch``, ``row_splits`` may give the offsets at which the events begin and end."""
        source, target = split_points(x)
        if source.dim() != 2:
            raise ValueError("Static graphs not supported in 'GravNetConv'")
        source_batch, target_batch = split_batch(batch)
        root = source if target is None else target
        if row_splits is not None and (target is not None or source_batch is not None):
            raise ValueError("row_splits cannot be given with batch, or with a pair for x")

        if not torch.jit.is_scripting():
            if self._is_patched():
                events = (
                    batch if row_splits is None else standard.row_of_each(row_splits, len(source))
                )
                return self._call_peer(x, events)
            fused = not self._decide(self._why_not_features(source, None))
        else:
            fused = self._scripts_kernels
        if self._fuses_linears:
            if fused:
                h = functional.linear(source, Dense(self.lin_h.weight, self.lin_h.bias))
                to_space = Dense(self.lin_s.weight, self.lin_s.bias)
                queries = None if target is None else functional.linear(target, to_space)
                index, distance = learned_neighbours(
                    functional.linear(source, to_space),
                    self.k,
                    row_splits,
                    queries,
                    source_batch,
                    target_batch,
                )
                dense = Dense(self.lin_out2.weight, self.lin_out2.bias)
                gathered = ops.gravnet_reduce(h, index, distance)
                return functional.linear(gathered, dense, root, self.lin_out1.weight)

        h, space = self.lin_h(source), self.lin_s(source)
        index, distance = learned_neighbours(
            space,
            self.k,
            row_splits,
            None if target is None else self.lin_s(target),
            source_batch,
            target_batch,
        )
        if not torch.jit.is_scripting() or not self._scripts_kernels:
            if not fused:
                gathered = self._pass_messages(h, index, distance)
                return self.lin_out1(root) + self.lin_out2(gathered)
        return self.lin_out1(root) + self.lin_out2(ops.gravnet_reduce(h, index, distance))

    def _pass_messages(self, h: Tensor, index: Tensor, distance: Tensor) -> Tensor:
        found = index >= 0
        edge_index = torch.stack([index[found], found.nonzero()[:, 0]])
        edge_weight = torch.exp(-10.0 * distance[found]).to(h.dtype)
        return self.propagate(
            edge_index, x=(h, None), edge_weight=edge_weight, size=(h.size(0), index.size(0))
        )
