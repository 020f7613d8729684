"""Weighted sums of differences along edges: the gradient of squared distances."""

from typing import Any, Collection

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.core.autograd import Gradients
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, adjoint, edges_of_call


def difference_sum(at_target: Tensor, at_source: Tensor, edges: Edges) -> Tensor:
    """The sum of ``edge_weight * (at_target[i] - at_source[j])`` over each target's edges."""
    return torch.ops.frontgi.difference_sum(
        at_target, at_source, edges.rowptr, edges.col, edges.edge_weight
    )


def _decompose(call: Any) -> Tensor:
    source, target = standard.ends(call.rowptr, call.col)
    sent = (call.at_target[target] - call.at_source[source]) * call.edge_weight[:, None]
    return standard.sum_into(sent, target, call.at_target.size(0)).to(call.at_target.dtype)


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    edges, sources = edges_of_call(call), call.at_source

    def of_weight() -> Tensor:
        source, target = standard.ends(call.rowptr, call.col)
        return (grad[target] * (call.at_target[target] - sources[source])).sum(1)

    rules = {
        "at_target": lambda: grad * aggregate(sources.new_ones(sources.size(0), 1), edges),
        "at_source": lambda: -aggregate(grad, adjoint(edges, sources)),
        "edge_weight": of_weight,
    }
    return {name: rules[name]() for name in needs}


define(
    "difference_sum",
    fake=lambda call: call.at_target.new_empty(call.at_target.shape),
    decompose=_decompose,
    backward=_backward,
    unread=lambda call, needs: ("out", *("at_target", "at_source") * ("edge_weight" not in needs)),
)
