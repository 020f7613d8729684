"""Records the calls that move rows between nodes and edges: gathers and scatters by a constant index."""

from dataclasses import replace
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.formulas import grouped
from frontgi_torch.inference.stand_in import StandIn, stand_in
from frontgi_torch.inference.steps import Call
from frontgi_torch.inference.values import SAMPLE_NODES, needed_for
from frontgi_torch.ops import Edges

#: Each gather of edges from edges may double the work, since their values are never stored.
_MOST_NESTED = 8
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
_WITH_START: Any = {"sum": torch.add, "max": torch.maximum, "min": torch.minimum}


def _row_ids(call: Call, x: StandIn) -> Optional[Tensor]:
    """The rows of ``x`` that the call's index picks, if it is constant and picks whole rows."""
    index, *others = call.get("indices") or [call["index"]]
    axis = call.get("dim", 0) % x.dim()
    is_by_row = (axis, x.size(axis)) == (x.made.axis, x.made.rows) and x.made.width > 0
    if others or type(index) in (type(None), StandIn) or not is_by_row:
        return None
    if "sparse_grad" in call or "src" in call:  # these have an index for each element
        spread, row_shape = index.movedim(axis, -1), x.shape[:axis] + x.shape[axis + 1 :]
        if spread.shape[:-1] != row_shape:
            return None
        index = spread[(0,) * len(row_shape)]
        if not torch.equal(spread, index.expand_as(spread)):
            return None
    every = torch.arange(x.made.rows, device=x.device)  # so that torch checks and wraps them
    if index.dim() != 1:
        return None
    return every[index] if "indices" in call else every.index_select(0, index)


def gathered(call: Call) -> Optional[Tensor]:
    x = call["self"]
    if not isinstance(x, StandIn) or (ids := _row_ids(call, x)) is None:
        return None
    if len(ids) == 0:
        return x.sample.new_empty(x.made.shape_for(0))
    nodes = x.recording.nodes
    by_edge = needed_for(x.value(), lambda each: each.rows != nodes)
    if sum(v.index is not None and v.inputs[0].rows != nodes for v in by_edge) >= _MOST_NESTED:
        x.recording.refuse(f"it gathers edges from edges more than {_MOST_NESTED} times in a row")
    kept, recipe = x.recording.keep({"index": ids})
    value = replace(x.made.like(), rows=len(ids), inputs=[x.value()], recipe=recipe, **kept)
    every = torch.arange(SAMPLE_NODES, device=x.device)  # indexing keeps the order of the strides
    sample = x.sample[every] if "indices" in call else x.sample.new_zeros(value.shape)
    return stand_in(sample, value, x.recording)


def scattered(call: Call) -> Any:
    """A hop whose sources are the edges, and then steps that join it to the tensor scattered into."""
    start, sent = (
        call["self"],
        next(call[key] for key in ("src", "source", "values") if key in call),
    )
    reduce, includes_start = (
        _REDUCTIONS.get(call.get("reduce", "sum")),
        call.get("include_self", True),
    )
    is_plain = (
        call.get("alpha", 1) == 1 and call.get("accumulate", True) and sent.is_floating_point()
    )
    like = sent if isinstance(sent, StandIn) else start
    if not (is_plain and isinstance(like, StandIn)) or reduce is None:
        return None
    made, recording = like.made, like.recording
    if [*start.shape] != made.shape_for(recording.nodes) or start.dtype != sent.dtype:
        return None
    ids = _row_ids(call, stand_in(like.sample, replace(made, rows=recording.nodes), recording))
    if ids is None or [*sent.shape] != made.shape_for(len(ids)):
        return None
    if includes_start and reduce not in _WITH_START:
        return None

    edges = Edges(*grouped(ids, ids.new_empty(recording.nodes, 0), False), reduce=reduce)
    if like is sent:
        out = recording.hop(sent, edges._asdict())
    else:
        out = made.as_block(ops.aggregate(made.as_rows(sent, len(ids)), edges))
    if not isinstance(start, StandIn) and start.numel() and torch.equal(*start.aminmax()):
        start = start.min()  # which need not be kept, hashed and cut into blocks
    out = _WITH_START[reduce](out, start) if includes_start else out
    return out.where((edges.rowptr.diff() > 0).view(-1, *[1] * (out.dim() - made.axis - 1)), start)
