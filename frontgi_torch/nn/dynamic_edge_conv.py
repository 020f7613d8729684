"""PyG's layers whose message is a dense network of ``[x_i, x_j - x_i]``."""

import math
from typing import Any, Callable, Optional, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import PairTensor

from frontgi_torch import functional, ops
from frontgi_torch.drop_ins import edge_networks, running
from frontgi_torch.drop_ins.edge_networks import Ends
from frontgi_torch.functional import Dense
from frontgi_torch.functional.searching import searchable
from frontgi_torch.graph import plain_tensor
from frontgi_torch.nn import arguments
from frontgi_torch.nn.arguments import Adjacency, Batch, BothFeatures, split_batch, split_points
from frontgi_torch.nn.drop_in import DropIn
from frontgi_torch.ops.spared import without_unread

#: So few channels are cheaper on every edge than a gathered product is.
_MOST_ON_EDGES = 8


class OverDifferences(DropIn):
    _takes_pairs = True
    _takes_only_edge_lists = True

    def _network_parts(self) -> dict[str, Any]:
        return {"nn": self.nn}

    def _can_be_captured(self) -> bool:
        return not edge_networks.keeps_statistics(self._read_network())

    def _reduced(self, source: Tensor, target: Tensor, edge_index: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            out = self._reduced_per_node(source, target, edge_index)
            if out is not None:
                return out
        centre = functional.gather(target, edge_index[1])
        offset = functional.gather(source, edge_index[0]) - centre
        pairs = torch.cat([centre, offset], 1)
        messages = self.nn(pairs) if torch.jit.is_scripting() else running.run(self._steps(), pairs)
        return functional.scatter(messages, edge_index[1], target, self._reduce)

    def _reduced_per_node(
        self, source: Tensor, target: Tensor, edge_index: Tensor
    ) -> Optional[Tensor]:
        """``A x_i + B (x_j - x_i)`` is ``(A - B) x_i + B x_j``, and otherwise ``A x_i`` is per node."""
        steps, width = running.active(self._steps()), source.size(1)
        first = edge_networks.first_linear(steps, source, 2 * width)
        if first is None or target.size(1) != width:
            return None
        rest, count, (senders, receivers) = steps[1:], edge_index.size(1), edge_index.unbind()
        collapses = edge_networks.collapses(rest, source, count, self._reduce, len(first.weight))
        if width <= _MOST_ON_EDGES and not collapses:
            return None

        graph = self._graph(edge_index, source.size(0), target.size(0), False)
        if collapses:
            of_centre, of_offset = first.weight.double().split(width, 1)
            at_target = edge_networks.in_float64(target, receivers, of_centre - of_offset)
            ends = Ends(
                edge_networks.in_float64(source, senders, of_offset),
                at_target if first.bias is None else at_target + first.bias,
            )
            dtype = edge_networks.product_dtype(source)
            return edge_networks.per_node(rest, ends, graph, self._reduce, dtype)
        of_centre, of_offset = first.weight.split(width, 1)
        centre = functional.linear(without_unread(target, receivers), Dense(of_centre, first.bias))
        offset = edge_networks.differences(source, target, edge_index)
        rows = functional.gather(centre, receivers, functional.linear(offset, Dense(of_offset)))
        return functional.scatter(running.run(rest, rows), receivers, target, self._reduce)


class EdgeConv(OverDifferences, pyg.EdgeConv):
    """:class:`torch_geometric.nn.EdgeConv`, with its first linear layer applied per node."""

    # propagate_type: (x: PairTensor)

    def forward(self, x: BothFeatures, edge_index: Adjacency) -> Tensor:
        source, queries = split_points(x)
        target = source if queries is None else queries
        if not torch.jit.is_scripting():
            if self._hands_over(x, edge_index):
                return self._peer_forward(x, arguments.pyg_form(edge_index))
        elif not (self._scripts_kernels and self._is_plain_edge_call(source, edge_index)):
            return self._peer_forward(x, arguments.pyg_form(edge_index))
        return self._reduced(source, target, plain_tensor(arguments.tensor_form(edge_index)))


class DynamicEdgeConv(OverDifferences, pyg.DynamicEdgeConv):
    """:class:`torch_geometric.nn.DynamicEdgeConv`, with an exact search and without pyg-lib."""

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
            searchable(source.detach()),
            None if queries is None else searchable(queries.detach()),
            source_batch,
            None if queries is None else target_batch,
            self.k,
            math.inf,
            True,
            False,
            True,
        )

        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over((source, target), edge_index):
                return self.propagate(edge_index, x=(source, target), size=None)
        return self._reduced(source, target, edge_index)
