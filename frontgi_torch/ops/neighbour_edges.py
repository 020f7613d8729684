"""A neighbour search whose result is an edge list, without padding."""

import math
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.select_knn import all_distances


def neighbour_edges(
    x: Tensor,
    queries: Optional[Tensor],
    batch: Optional[Tensor],
    query_batch: Optional[Tensor],
    k: int,
    radius: float,
    loop: bool,
    cosine: bool,
    neighbour_first: bool,
    keep: str = "nearest",
) -> Tensor:
    """``[2, edges]``: for each query in turn, at most ``k`` points closer than ``radius``.

    ``keep`` says which, and their order: the ``"nearest"``, or those of the ``"lowest"`` indices.
    """
    if radius == math.inf:
        radius = (
            1e308  # AOTInductor cannot store an infinity, and this one's square is infinite too
        )
    return torch.ops.frontgi.neighbour_edges(
        x, queries, batch, query_batch, k, radius, loop, cosine, neighbour_first, "auto", keep
    )


def _fake(call: Any) -> Tensor:
    ungrouped = call.batch is None and call.query_batch is None
    if ungrouped and call.radius * call.radius == math.inf and not torch.onnx.is_in_onnx_export():
        queries = call.x if call.queries is None else call.queries
        others = call.x.size(0) - (call.queries is None and not call.loop)
        edges = queries.size(0) * torch.sym_min(others, call.k)
    else:
        edges = torch.library.get_ctx().new_dynamic_size(min=2 * _finds_several(call))
    return call.x.new_empty(2, edges, dtype=torch.int64)


def _finds_several(call: Any) -> bool:
    """Whether there are surely two edges or more, which a batch norm over them needs to know."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # it loads sympy

    queries = call.x if call.queries is None else call.queries
    ungrouped = call.batch is None and call.query_batch is None
    unbounded = call.radius * call.radius == math.inf
    each_finds_one = unbounded and (ungrouped or (call.queries is None and call.loop))
    if torch.onnx.is_in_onnx_export():  # which knows no size, and keeps no assertion
        return each_finds_one
    return each_finds_one and statically_known_true((call.x.size(0) > 1) & (queries.size(0) > 1))


def _decompose(call: Any) -> Tensor:
    own = call.queries is None
    query_batch = call.batch if own else call.query_batch
    distance = all_distances(call, call.batch, query_batch)
    within = distance < call.radius * call.radius
    nearest = call.keep == "nearest"
    key = distance if nearest else torch.zeros_like(distance)
    if own:
        is_self = standard.diagonal_of(distance)
        key = key.where(~is_self, -1) if nearest else key
        within = within if call.loop else within & ~is_self
    key, index = standard.ascending(
        key.where(within, torch.inf), standard.at_most(key.size(1), call.k)
    )
    query, column = (key < torch.inf).nonzero().unbind(1)
    return torch.stack([index[query, column], query][:: 1 if call.neighbour_first else -1])


define(
    "neighbour_edges", fake=_fake, decompose=_decompose, differentiable=False, waits_for_host=True
)
