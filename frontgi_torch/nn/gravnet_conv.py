from typing import Any, Optional, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.typing import PairTensor

from frontgi_torch import functional, ops
from frontgi_torch.functional import Dense
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Batch, DropIn
from frontgi_torch.plain_modules import is_plain


class GravNetConv(DropIn, pyg.GravNetConv):
    """:class:`torch_geometric.nn.GravNetConv` on the exact search and one fused reduction."""

    # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)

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

    def _kernel_of(self, reduction: Any) -> str:
        parts = (
            reduction.aggrs
            if is_plain(reduction, aggr.MultiAggregation) and reduction.mode == "cat"
            else []
        )
        usual = (
            len(parts) == 2
            and is_plain(parts[0], aggr.MeanAggregation)
            and is_plain(parts[1], aggr.MaxAggregation)
        )
        return "mean and max" if usual else ""

    def forward(self, x: Union[Tensor, PairTensor], batch: Batch = None) -> Tensor:
        fused, plain = self._scripted_reduce != "", self._scripted_plain_linears
        if not torch.jit.is_scripting():
            fused, plain = self._native_reduce() != "", self._has_plain_linears()
        source, target = drop_in.split_points(x)
        if source.dim() != 2:
            raise ValueError("Static graphs not supported in 'GravNetConv'")
        source_batch, target_batch = drop_in.split_batch(batch)

        if plain:
            h = functional.linear(source, Dense(self.lin_h.weight, self.lin_h.bias))
            to_space = Dense(self.lin_s.weight, self.lin_s.bias)
            space = functional.linear(source, to_space)
            queries = None if target is None else functional.linear(target, to_space)
        else:
            h, space = self.lin_h(source), self.lin_s(source)
            queries = None if target is None else self.lin_s(target)
        index, distance = ops.select_knn(
            space,
            self.k,
            queries=queries,
            batch=source_batch,
            query_batch=None if queries is None else target_batch,
        )

        if not torch.jit.is_scripting() or self._scripts_parent:
            gathered = (
                ops.gravnet_reduce(h, index, distance)
                if fused
                else self._pass_messages(h, index, distance)
            )
        else:
            gathered = ops.gravnet_reduce(h, index, distance)
        root = source if target is None else target
        if plain:
            return functional.linear(
                gathered,
                Dense(self.lin_out2.weight, self.lin_out2.bias),
                root,
                self.lin_out1.weight,
            )
        return self.lin_out1(root) + self.lin_out2(gathered)

    def _pass_messages(self, h: Tensor, index: Tensor, distance: Tensor) -> Tensor:
        found = index >= 0
        edge_index = torch.stack([index[found], found.nonzero()[:, 0]])
        edge_weight = torch.exp(-10.0 * distance[found]).to(h.dtype)
        return self.propagate(
            edge_index, x=(h, None), edge_weight=edge_weight, size=(h.size(0), index.size(0))
        )
