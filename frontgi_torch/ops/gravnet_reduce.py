"""GravNet's weighting, mean and max. Neither direction makes a ``[queries, k, width]`` tensor."""

from typing import Any, Collection, NamedTuple

import torch
from torch import Tensor

from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.edge_dot import edge_dot
from frontgi_torch.ops.edges import Edges, adjoint, real_dtype, transpose_of
from frontgi_torch.ops.library import native
from frontgi_torch.ops.neighbour_col import table_edges, with_zero_row
from frontgi_torch.ops.route import take_winners
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total

FALLOFF = 10.0


def gravnet_reduce(h: Tensor, index: Tensor, distance: Tensor) -> Tensor:
    """``[mean, max]`` of ``h[index] * exp(-10 * distance)`` over each row's neighbours, side by side."""
    return torch.ops.frontgi.gravnet_reduce(h, index, distance)[0]


class _GravNetReduce(NamedTuple):
    h: Tensor
    index: Tensor  # type: ignore[assignment]
    distance: Tensor


def _as_graph(call: _GravNetReduce) -> tuple[Edges, Tensor, Tensor, Tensor]:
    """The edges, the padded features, each edge's weight, and one over each row's count."""
    edges, padded = table_edges(call.index, call.h)
    dtype = real_dtype(call.h.dtype)
    count = aggregate(with_zero_row(call.h.new_ones(call.h.size(0), 1, dtype=dtype)), edges)
    return (
        edges,
        padded,
        (call.distance.flatten().to(dtype) * -FALLOFF).exp_(),
        1 / count.clamp(min=1),
    )


def _backward(call: _GravNetReduce, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    edges, padded, weight, share = _as_graph(call)
    winner, width = out[1], call.h.size(1)
    of_mean, of_max = (grads[0][:, :width] * share).to(padded.dtype), grads[0][:, width:]

    def of_h() -> Tensor:
        transpose = transpose_of(edges, padded, with_position=True)
        back = adjoint(Edges(edges.rowptr, edges.col, *transpose, edge_weight=weight), padded)
        return (
            aggregate(of_mean, back) + native.route(of_max, winner, *transpose, back.edge_weight)
        )[:-1]

    def of_distance() -> Tensor:
        of_weight = edge_dot(of_mean, padded, edges) + edge_dot(of_max, padded, edges, winner)
        return (of_weight * weight).mul_(-FALLOFF).view_as(call.distance)

    rules = {"h": of_h, "distance": of_distance}
    return {name: rules[name]() for name in needs}


def _jvp(call: _GravNetReduce, out: Any, tangent: _GravNetReduce) -> tuple[Tensor, None]:
    edges, padded, weight, share = _as_graph(call)

    def reduce(h: Tensor, weight: Tensor) -> Tensor:
        mean = (aggregate(h, edges._replace(edge_weight=weight)) * share).to(h.dtype)
        return torch.cat([mean, take_winners(h, out[1], edges.col, weight)], 1)

    return total(
        None if tangent.h is None else reduce(with_zero_row(tangent.h), weight),
        None
        if tangent.distance is None
        else reduce(padded, -FALLOFF * weight * tangent.distance.flatten()),
    ), None


def _fake(h: Tensor, index: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    return h.new_empty(index.size(0), 2 * h.size(1)), h.new_empty(
        index.size(0), h.size(1), dtype=torch.int32
    )


register_shapes("gravnet_reduce", _fake)
register_derivatives(
    "gravnet_reduce", _GravNetReduce, _backward, _jvp, lambda call, needs: ("out",)
)
