"""Reduces messages that have a vector from each edge, without storing them."""

from typing import Any, Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.activations import activated, activation_named
from frontgi_torch.ops.core.autograd import Gradients, total, varies
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, real_dtype
from frontgi_torch.ops.messages import NO_WINNER, scale_rows
from frontgi_torch.ops.slots import SpelledOut, transpose_of_call


class Message(NamedTuple):
    """The edge in CSR position ``e``, from ``j``, brings ``scale[e] * activation(z, alpha)``.

    ``z`` is ``x[j]`` plus ``edge[edge_id[e]]``, or times it, and plus ``edge_attr[e] @ edge_weight``.
    So ``edge``, which may be large, stays in the order in which the user has it.
    """

    edge: Optional[Tensor] = None
    edge_id: Optional[Tensor] = None
    multiplies: bool = False
    edge_attr: Optional[Tensor] = None
    edge_weight: Optional[Tensor] = None
    activation: str = "none"
    alpha: float = 0.0
    scale: Optional[Tensor] = None


def reduce_messages(
    x: Tensor, edges: Edges, message: Message, statistics: bool, shift: Optional[Tensor] = None
) -> Tensor:
    """Each target's sum. With ``statistics``, its sum, sum of squares, max and min, side by side.

    For those, each message may gain its target's row of ``shift``.
    """
    return torch.ops.frontgi.reduce_messages(x, *edges[:5], *message, statistics, shift)[0]


def _edge_rows(call: Any, slots: SpelledOut, dtype: torch.dtype) -> Optional[Tensor]:
    if call.edge is None:
        return None
    rows = call.edge if call.edge_id is None else call.edge.index_select(0, call.edge_id.long())
    return slots.read(rows).to(dtype)


def _before_activation(call: Any, slots: SpelledOut, sent: Tensor) -> Tensor:
    if (edge := _edge_rows(call, slots, sent.dtype)) is not None:
        sent = sent * edge if call.multiplies else sent + edge
    if call.edge_attr is None:
        return sent
    return sent + slots.read(call.edge_attr).to(sent.dtype) @ call.edge_weight.to(sent.dtype)


def _scaled(call: Any, slots: SpelledOut, rows: Tensor) -> Tensor:
    return scale_rows(rows, None if call.scale is None else slots.read(call.scale).to(rows.dtype))


def _decompose(call: Any) -> tuple[Tensor, Tensor]:
    slots = SpelledOut.of(call, call.x)
    before = _before_activation(call, slots, slots.at_sources(call.x))
    sent = _scaled(call, slots, activated(before, call.activation, call.alpha))
    if not call.statistics:
        return slots.summed(sent).to(call.x.dtype), call.col.new_empty(slots.targets, 0).int()
    sent = sent if call.shift is None else sent + slots.at_targets(call.shift)
    most, least = (standard.first_maxima(s, slots.target, slots.targets) for s in (sent, -sent))
    places = torch.cat([most[1], least[1]], 1)
    out = torch.cat([slots.summed(sent), slots.summed(sent * sent), most[0], -least[0]], 1)
    return out, places.where(places < call.col.size(0), NO_WINNER).int()


def _split(call: Any) -> Any:
    """What ``_backward`` leaves out."""
    plain_relu = call.activation == "relu" and not call.statistics and call.edge is None
    projects = varies(call.edge_attr, call.edge_weight)
    return _decompose(call) if varies(call.scale) or (projects and not plain_relu) else None


def _shifts_gradient(call: Any, out: Tensor, grad: Tensor) -> Tensor:
    of_sum, of_squares, of_max, of_min = grad.chunk(4, 1)
    count = standard.row_lengths(call.rowptr)[:, None]
    sums = out[:, : call.x.size(1)]
    along_squares = 2 * of_squares * sums.where(sums.isfinite() | (of_squares != 0), 0)
    return (of_sum * count + along_squares + of_max + of_min).where(count > 0, 0)


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    grad, x, found = grads[0], call.x, {}
    if {"x", "edge"} & {*needs}:
        winner, message = out[1] if call.statistics else None, call[6:-2]
        found["x"], found["edge"] = native.reduce_messages_backward(
            grad, winner, x, *transpose_of_call(call, x), *message, "edge" in needs, call.shift
        )
    if "shift" in needs:
        found["shift"] = _shifts_gradient(call, out[0], grad)
    if {"edge_attr", "edge_weight"} & {*needs}:
        # A ReLU is the gate of attention, with a slope of 0 and nothing from the target.
        nothing = x.new_zeros(1, x.size(1)).expand_as(grad)
        scale = (
            x.new_ones(1, 1).expand(call.col.size(0), 1)
            if call.scale is None
            else call.scale[:, None]
        )
        found["edge_attr"], found["edge_weight"] = native.gate_gradients(
            nothing, x, scale, call.rowptr, call.col, False, 0.0,
            call.edge_attr, call.edge_weight, call.edge_weight, grad,
        )  # fmt: skip
    return {name: found[name] for name in needs}


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    x, targets, width = call.x, call.rowptr.size(0) - 1, call.x.size(1)
    winner = x.new_empty(targets, 2 * width if call.statistics else 0, dtype=torch.int32)
    if call.statistics:
        return x.new_empty(targets, 4 * width, dtype=real_dtype(x.dtype)), winner
    return x.new_empty(targets, width), winner


define(
    "reduce_messages",
    fake=_fake,
    decompose=_decompose,
    backward=_backward,
    unread=lambda call, needs: () if "shift" in needs else ("out",),
    split=_split,
)


def _decompose_backward(call: Any) -> tuple[Tensor, Tensor]:
    slots, slot = SpelledOut.of(call, call.grad), call.position.long()
    own, grad = slots.at_targets(call.x), slots.at_sources(call.grad)
    before = _before_activation(call, slots, own)
    if call.winner is not None:
        grad, of_squares, *of_extremes = grad.chunk(4, 1)
        sent = _scaled(call, slots, activated(before, call.activation, call.alpha))
        sent = sent if call.shift is None else sent + slots.at_sources(call.shift)
        won = (call.winner.index_select(0, slots.source) == slot[:, None]).chunk(2, 1)
        routed = (part.where(wins, 0) for part, wins in zip(of_extremes, won, strict=True))
        grad = total(
            grad, 2 * of_squares * sent.where(sent.isfinite() | (of_squares != 0), 0), *routed
        )
    pull_back = activation_named(call.activation).pull_back
    of_source = of_edge = pull_back(_scaled(call, slots, grad.to(own.dtype)), before, call.alpha)
    if call.multiplies and (edge := _edge_rows(call, slots, own.dtype)) is not None:
        of_source, of_edge = of_source * edge, of_edge * own
    rows = slot if call.edge_id is None else call.edge_id.long()[slot]
    of_edge = (
        standard.sum_into(of_edge, rows, len(rows)) if call.wants_edge else of_edge[:0].detach()
    )
    return slots.summed(of_source).to(call.x.dtype), of_edge.to(call.x.dtype)


define(
    "reduce_messages_backward",
    fake=lambda call: (
        call.x.new_empty(call.x.shape),
        call.x.new_empty(call.col.size(0) if call.wants_edge else 0, call.x.size(1)),
    ),
    decompose=_decompose_backward,
)
