"""Weighted sums of differences along edges: the gradient of squared distances."""

from typing import NamedTuple

import torch
from torch import Tensor

from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.edges import Edges
from frontgi_torch.ops.rules import register_decomposition, register_shapes


def difference_sum(at_target: Tensor, at_source: Tensor, edges: Edges) -> Tensor:
    """The sum of ``edge_weight * (at_target[i] - at_source[j])`` over each target's edges."""
    return torch.ops.frontgi.difference_sum(
        at_target, at_source, edges.rowptr, edges.col, edges.edge_weight
    )


class _DifferenceSum(NamedTuple):
    at_target: Tensor
    at_source: Tensor
    rowptr: Tensor
    col: Tensor
    edge_weight: Tensor


def _decompose(call: _DifferenceSum, value: Tensor) -> Tensor:
    """Keeps the kernel's value, which suffers no cancellation, with the expanded form's derivatives."""
    edges = Edges(call.rowptr, call.col, edge_weight=call.edge_weight)
    weights = aggregate(call.at_source.new_ones(call.at_source.size(0), 1), edges)
    expanded = call.at_target * weights - aggregate(call.at_source, edges)
    return value + (expanded - expanded.detach())


register_shapes("difference_sum", lambda at_target, *_: at_target.new_empty(at_target.shape))
register_decomposition("difference_sum", _DifferenceSum, _decompose)
