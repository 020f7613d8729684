"""The sum of each target's neighbours, with a weight for each edge and head."""

from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core.autograd import Gradients, total
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges
from frontgi_torch.ops.slots import SpelledOut, by_head, transpose_of_call
from frontgi_torch.ops.update import column_sums


def head_sum(
    x: Tensor, weights: Tensor, edges: Edges, loops: bool = False, bias: Optional[Tensor] = None
) -> Tensor:
    """``weights`` is ``[slots, heads]``, and a row of ``x`` is as many runs of channels."""
    return torch.ops.frontgi.head_sum(x, weights, *edges[:5], loops, None, bias)


def head_sum_by_source(call: Any, rows: Tensor, weights: Tensor, sources: Tensor) -> Tensor:
    """The same against the edges of ``call``, for ``rows`` of its targets."""
    t_rowptr, t_col, t_position = transpose_of_call(call, sources)
    return native.head_sum(
        rows, weights, t_rowptr, t_col, None, None, None, call.loops, t_position, None
    )


def _decompose(call: Any) -> Tensor:
    slots = SpelledOut.of(call, call.x)
    out = slots.summed(by_head(slots.read(call.weights), slots.at_sources(call.x)))
    return total(out, call.bias).to(call.x.dtype)


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    rules = {
        "x": lambda: head_sum_by_source(call, grad, call.weights, call.x),
        "weights": lambda: native.edge_scores(
            grad, call.x, *call[2:8], call.weights.size(1), None, 1.0, None, None
        ),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


define(
    "head_sum",
    fake=lambda call: call.x.new_empty(call.rowptr.size(0) - 1, call.x.size(1)),
    decompose=_decompose,
    backward=_backward,
    unread=lambda call, needs: ("out", "bias", *("x",) * ("weights" not in needs)),
    # Only backward gives positions, so that is a higher derivative.
    split=lambda call: None if call.position is None else _decompose(call),
)
