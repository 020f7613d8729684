"""The softmax over each target's edges, for each head."""

from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.core.autograd import Gradients, total
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, real_dtype
from frontgi_torch.ops.slots import SpelledOut, empty_by_slot, leaked, transpose_of_call

_TERMS = ("scores", "target_term", "source_term")


def edge_softmax(
    scores: Optional[Tensor],
    target_term: Optional[Tensor],
    source_term: Optional[Tensor],
    edges: Edges,
    sources: Tensor,
    loops: bool,
    scale: float = 1.0,
    slope: float = 1.0,
) -> Tensor:
    """``[slots, heads]``, of ``leaky_relu(scale * (scores + target_term[i] + source_term[j]), slope)``.

    ``sources`` has a row for each source node.
    """
    return torch.ops.frontgi.edge_softmax(
        scores, target_term, source_term, *edges[:5], sources, loops, scale, slope
    )


def _first_term(call: Any) -> Tensor:
    return call.source_term if call.scores is None else call.scores


def _input(call: Any, slots: SpelledOut, dtype: torch.dtype) -> Tensor:
    readers = slots.read, slots.at_targets, slots.at_sources
    terms = zip(readers, (getattr(call, name) for name in _TERMS), strict=True)
    given = [read(term).to(dtype) for read, term in terms if term is not None]
    return total(*given[::-1]) * call.scale


def _decompose(call: Any) -> Tensor:
    slots = SpelledOut.of(call, call.sources)
    before = _input(call, slots, real_dtype(_first_term(call).dtype))
    scores = slots.live(leaked(before, before, call.slope), -torch.inf)
    most = standard.max_into(scores.detach(), slots.target, slots.targets, -torch.inf)
    powers = (scores - slots.at_targets(most)).exp()
    return powers / slots.live(slots.at_targets(slots.summed(powers)), 1)


def _sum_by_source(call: Any, by_slot: Tensor) -> Tensor:
    t_rowptr, _, t_position = transpose_of_call(call, call.sources)
    out = aggregate(by_slot, Edges(t_rowptr, t_position))
    if not call.loops:
        return out
    of_loops = by_slot[call.col.size(0) :]
    return out + torch.nn.functional.pad(of_loops, (0, 0, 0, out.size(0) - of_loops.size(0)))


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    of_scores, of_target_term = native.edge_softmax_backward(grad, out, *call[:5], *call[-4:])
    rules = {
        "scores": lambda: of_scores,
        "target_term": lambda: of_target_term,
        "source_term": lambda: _sum_by_source(call, of_scores),
    }
    return {name: rules[name]() for name in needs}


define(
    "edge_softmax",
    fake=lambda call: empty_by_slot(
        call, call.sources, _first_term(call), _first_term(call).size(1)
    ),
    decompose=_decompose,
    backward=_backward,
    unread=lambda call, needs: _TERMS if call.slope == 1 else (),
)


def _decompose_backward(call: Any) -> tuple[Tensor, Tensor]:
    slots, dtype = SpelledOut.of(call, call.sources), real_dtype(call.weights.dtype)
    weights, grad = slots.read(call.weights).to(dtype), slots.read(call.grad).to(dtype)
    inner = weights * (grad - slots.at_targets(slots.summed(weights * grad)))
    has_terms = any(getattr(call, name) is not None for name in _TERMS)
    before = _input(call, slots, dtype) if has_terms else torch.zeros_like(inner)
    of_scores = leaked(inner, before, call.slope) * call.scale
    return of_scores, slots.summed(of_scores)


def _fake_backward(call: Any) -> tuple[Tensor, Tensor]:
    of_scores = empty_by_slot(call, call.sources, call.weights, call.weights.size(1))
    return of_scores, of_scores.new_empty(call.rowptr.size(0) - 1, of_scores.size(1))


define("edge_softmax_backward", fake=_fake_backward, decompose=_decompose_backward)
