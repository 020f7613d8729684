"""GravNet's weighting, mean and max. Neither direction makes a ``[queries, k, width]`` tensor."""

from typing import Any, Collection

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.autograd import Gradients
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edge_dot import edge_dot
from frontgi_torch.ops.edges import Edges, adjoint, real_dtype, transpose_of
from frontgi_torch.ops.messages import NO_WINNER
from frontgi_torch.ops.neighbour_col import table_edges, with_zero_row

FALLOFF = 10.0
_MOST_COLUMNS_IN_ONE_WALK = 128


def gravnet_reduce(h: Tensor, index: Tensor, distance: Tensor) -> Tensor:
    """``[mean, max]`` of ``h[index] * exp(-10 * distance)`` over each row's neighbours, side by side."""
    return torch.ops.frontgi.gravnet_reduce(h, index, distance)[0]


def _as_graph(call: Any) -> tuple[Edges, Tensor, Tensor, Tensor]:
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


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    in_one_walk = cuda.is_eager_on_gpu(grads[0]) and not torch.is_grad_enabled()
    if in_one_walk and 0 < call.h.size(1) <= _MOST_COLUMNS_IN_ONE_WALK:
        found = on_gpu(native._gravnet_backward.default, grads[0], out[1], *call)
        return {name: found[name == "distance"] for name in needs}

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


def _decompose(call: Any) -> tuple[Tensor, Tensor]:
    (queries, k), found = call.index.shape, call.index >= 0
    dtype = real_dtype(call.h.dtype)
    weight = (-FALLOFF * call.distance.to(dtype).where(found, 0)).exp()
    source = call.index.long().where(found, call.h.size(0))
    sent = with_zero_row(call.h.to(dtype))[source] * weight[..., None]
    mean = sent.sum(1) / found.sum(1, keepdim=True).clamp(min=1)
    # The padding goes to a row past the last.
    target = standard.positions(queries, source)[:, None].where(found, queries)
    most, place = standard.first_maxima(sent.flatten(0, 1), target.flatten(), queries + 1)
    winner = place.where(place < queries * k, NO_WINNER)[:-1].int()
    return torch.cat([mean, most[:-1]], 1).to(call.h.dtype), winner


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    queries, width = call.index.size(0), call.h.size(1)
    return call.h.new_empty(queries, 2 * width), call.h.new_empty(queries, width, dtype=torch.int32)


define("gravnet_reduce", fake=_fake, decompose=_decompose, backward=_backward)
