"""An aggregation's messages spelled out, one row for each edge, for the decompositions."""

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.edges import Edges, real_dtype

NO_WINNER, LOOP_WINNER = -1, -2


def scale_rows(rows: Tensor, scale: Tensor | None) -> Tensor:
    return rows if scale is None else rows * scale.reshape(-1, 1)


def _messages(x: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
    """Each message and its target. The loops that ``edges`` replaces go to a row past the last."""
    x = scale_rows(x.to(real_dtype(x.dtype)), edges.source_scale)
    source, target = standard.ends(edges.rowptr, edges.col)
    sent = scale_rows(x.index_select(0, source), edges.edge_weight)
    if edges.loop_weight is None:
        return sent, target
    own = standard.positions(x.size(0), x)
    target = torch.cat([target.where(source != target, x.size(0)), own])
    return torch.cat([sent, scale_rows(x, edges.loop_weight)]), target


def standard_winners(x: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
    """The max or min before the targets' scale, and the edge that won each element."""
    sent, target = _messages(x, edges)
    sign = 1 if edges.reduce == "max" else -1
    best, place = standard.first_maxima(sign * sent, target, edges.rowptr.size(0))
    other = NO_WINNER if edges.loop_weight is None else LOOP_WINNER
    return sign * best[:-1], place.where(place < edges.col.size(0), other)[:-1].int()


def standard_reduction(x: Tensor, edges: Edges) -> Tensor:
    if edges.reduce in ("max", "min"):
        return scale_rows(standard_winners(x, edges)[0], edges.target_scale)
    sent, target = _messages(x, edges)
    out = standard.sum_into(sent, target, edges.rowptr.size(0))
    if edges.reduce == "mean":
        out = out / standard.count_into(target, edges.rowptr.size(0)).clamp(min=1)[:, None]
    elif edges.reduce != "sum":
        raise ValueError(f"reduce is '{edges.reduce}'; expected 'sum', 'mean', 'max' or 'min'")
    return scale_rows(out[:-1], edges.target_scale)
