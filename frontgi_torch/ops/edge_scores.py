"""A score for each edge and head, from the rows at both its ends."""

from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.autograd import Gradients, total
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, edges_of_call, real_dtype
from frontgi_torch.ops.head_sum import head_sum, head_sum_by_source
from frontgi_torch.ops.slots import SpelledOut, by_head, empty_by_slot, leaked, transpose_of_call
from frontgi_torch.ops.update import column_sums


def edge_scores(
    at_target: Tensor,
    at_source: Tensor,
    edges: Edges,
    loops: bool,
    heads: int,
    attention: Optional[Tensor] = None,
    slope: float = 1.0,
    edge_attr: Optional[Tensor] = None,
    edge_weight: Optional[Tensor] = None,
) -> Tensor:
    """``[slots, heads]``: the sum over each head's channels of ``at_target[i] * at_source[j]``.

    With ``attention``, the sum is of ``attention * leaky_relu(z, slope)`` instead, where ``z`` is
    ``at_target[i] + at_source[j] + edge_attr[slot] @ edge_weight``. That leaky ReLU is the *gate*.
    """
    return torch.ops.frontgi.edge_scores(
        at_target, at_source, *edges[:5], loops, heads, attention, slope, edge_attr, edge_weight
    )


def _gate_input(call: Any, slots: SpelledOut, at_target: Tensor, at_source: Tensor) -> Tensor:
    ends = slots.at_targets(at_target) + slots.at_sources(at_source)
    if call.edge_attr is None:
        return ends
    return ends + slots.read(call.edge_attr).to(ends.dtype) @ call.edge_weight.to(ends.dtype)


def _decompose(call: Any) -> Tensor:
    slots = SpelledOut.of(call, call.at_source)
    if call.attention is None:
        terms = slots.at_targets(call.at_target) * slots.at_sources(call.at_source)
    else:
        before = _gate_input(call, slots, call.at_target, call.at_source)
        terms = leaked(before, before, call.slope) * call.attention.to(before.dtype)
    return standard.split_columns(terms, call.heads).sum(2)


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    if call.attention is not None:
        return _backward_through_gate(call, grad, needs)
    rules = {
        "at_target": lambda: head_sum(call.at_source, grad, edges_of_call(call), call.loops),
        "at_source": lambda: head_sum_by_source(call, call.at_target, grad, call.at_source),
    }
    return {name: rules[name]() for name in needs}


def _backward_through_gate(call: Any, grad: Tensor, needs: Collection[str]) -> Gradients:
    """A leaky ReLU is its derivative times its input. So the gradient of ``attention`` follows from
    the same sums as those of the input's three parts, each times its part."""
    target, source, gate = call.at_target, call.at_source, call[-3:]
    found, of_attention = {}, []

    def through_gate(name: str, own: Tensor, other: Tensor, *graph: Any) -> None:
        found[name], products = native.gated_sum(own, other, grad, *graph, call.attention, *gate)
        of_attention.append(column_sums(products))

    if {"attention", "at_target"} & {*needs}:
        through_gate("at_target", target, source, call.rowptr, call.col, call.loops, None)
    if {"attention", "at_source"} & {*needs}:
        t_rowptr, t_col, t_position = transpose_of_call(call, source)
        through_gate("at_source", source, target, t_rowptr, t_col, call.loops, t_position)
    if call.edge_attr is not None and {"attention", "edge_attr", "edge_weight"} & {*needs}:
        outer = call.edge_weight * call.attention
        found["edge_attr"], sums = native.gate_gradients(
            target, source, grad, call.rowptr, call.col, call.loops, *gate, outer, None
        )
        found["edge_weight"] = sums * call.attention
        of_attention.append((sums * call.edge_weight).sum(0))
    found["attention"] = total(*of_attention)
    return {name: found[name] for name in needs}


define(
    "edge_scores",
    fake=lambda call: empty_by_slot(call, call.at_source, call.at_source, call.heads),
    decompose=_decompose,
    backward=_backward,
)


def _gates(call: Any, slots: SpelledOut, at_target: Tensor, at_source: Tensor) -> Tensor:
    before = _gate_input(call, slots, at_target, at_source)
    return by_head(slots.read(call.weights), leaked(torch.ones_like(before), before, call.slope))


def _decompose_gated_sum(call: Any) -> tuple[Tensor, Tensor]:
    slots = SpelledOut.of(call, call.x)
    sums = slots.summed(_gates(call, slots, call.own, call.x))
    own = call.own.where((sums != 0) | call.own.isfinite(), 0)  # no edge reads the others
    return (sums * call.attention).to(call.x.dtype), sums * own


def _decompose_gate_gradients(call: Any) -> tuple[Tensor, Tensor]:
    slots = SpelledOut.of(call, call.at_source)
    gates = _gates(call, slots, call.at_target, call.at_source)
    gates = gates if call.factors is None else gates * slots.at_targets(call.factors)
    return gates @ call.outer_weight.to(gates.dtype).t(), call.edge_attr.to(gates.dtype).t() @ gates


def _empty_like(shaped: Tensor, features: Tensor) -> Tensor:
    return features.new_empty(shaped.shape, dtype=real_dtype(features.dtype))


define(
    "gated_sum",
    fake=lambda call: (call.x.new_empty(call.own.shape), _empty_like(call.own, call.x)),
    decompose=_decompose_gated_sum,
)
define(
    "gate_gradients",
    fake=lambda call: (
        _empty_like(call.edge_attr, call.at_source),
        _empty_like(call.edge_weight, call.at_source),
    ),
    decompose=_decompose_gate_gradients,
)
