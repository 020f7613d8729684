"""Max and min that record which edge won each element, for their derivatives."""

from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core.autograd import Gradients, total
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edge_dot import edge_dot, row_dot
from frontgi_torch.ops.edges import Edges, edges_of_call
from frontgi_torch.ops.messages import LOOP_WINNER, standard_winners
from frontgi_torch.ops.route import route_back


def pick_winners(x: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
    """The unscaled max or min, and the CSR position of each element's edge."""
    return native.pick_winners(x, *edges[:7], edges.loop_weight)


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    winner, grad = out[1], grads[0]
    edges = edges_of_call(call)._replace(loop_weight=None)

    def along_loops() -> Optional[Tensor]:
        if call.loop_weight is None:
            return None
        return (grad * call.loop_weight[:, None]).to(grad.dtype).where(winner == LOOP_WINNER, 0)

    rules = {
        "x": lambda: total(route_back(grad, winner, edges, call.x), along_loops()),
        "edge_weight": lambda: edge_dot(grad, call.x, edges, winner),
        "loop_weight": lambda: row_dot(grad.where(winner == LOOP_WINNER, 0), call.x),
    }
    return {name: rules[name]() for name in needs}


def _decompose(call: Any) -> tuple[Tensor, Tensor]:
    out, winner = standard_winners(call.x, edges_of_call(call))
    return out.to(call.x.dtype), winner


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    shape = (call.rowptr.size(0) - 1, call.x.size(1))
    return call.x.new_empty(shape), call.x.new_empty(shape, dtype=torch.int32)


define(
    "pick_winners",
    fake=_fake,
    decompose=_decompose,
    backward=_backward,
    unread=lambda call, needs: ("out", "x") if needs == {"x"} else ("out",),
)
