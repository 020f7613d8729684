"""Where attention keeps its numbers for each edge and head.

Such a matrix has a row for each *slot*: the edges in CSR order and then, with ``loops``, a loop for each
node that is both a source and a target. These replace the stored loops, whose slots hold zeros. So no
edge list is rebuilt, and no size depends on the graph's values.
"""

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.edges import edges_of_call, real_dtype, transpose_of


def loop_count(call: Any, sources: Tensor) -> int:
    return standard.at_most(call.rowptr.size(0) - 1, sources.size(0)) if call.loops else 0


def empty_by_slot(call: Any, sources: Tensor, like: Tensor, width: int) -> Tensor:
    count = call.col.size(0) + loop_count(call, sources)
    return like.new_empty(count, width, dtype=real_dtype(like.dtype))


def transpose_of_call(call: Any, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return transpose_of(edges_of_call(call), sources, True)


class SpelledOut(NamedTuple):
    """Each slot's ends, for the decompositions."""

    source: Tensor
    target: Tensor
    targets: int
    is_live: Optional[Tensor]  # a column; false for a replaced loop
    order: Optional[Tensor]  # where the graph is a transpose: the slot of each of the above

    @staticmethod
    def of(call: Any, sources: Tensor) -> "SpelledOut":
        source, target = standard.ends(call.rowptr, call.col)
        order, is_live = getattr(call, "position", None), None
        order = None if order is None else order.long()
        if getattr(call, "loops", False):
            own = standard.positions(loop_count(call, sources), source)
            is_live = torch.cat([source != target, own == own])[:, None]
            order = None if order is None else torch.cat([order, own + source.size(0)])
            source, target = torch.cat([source, own]), torch.cat([target, own])
        return SpelledOut(source, target, call.rowptr.size(0) - 1, is_live, order)

    def live(self, values: Tensor, other: float = 0) -> Tensor:
        return values if self.is_live is None else values.where(self.is_live, other)

    def read(self, by_slot: Tensor) -> Tensor:
        return self.live(by_slot if self.order is None else by_slot.index_select(0, self.order))

    def at_sources(self, rows: Tensor) -> Tensor:
        return self.live(rows.to(real_dtype(rows.dtype)).index_select(0, self.source))

    def at_targets(self, rows: Tensor) -> Tensor:
        return self.live(rows.to(real_dtype(rows.dtype)).index_select(0, self.target))

    def summed(self, values: Tensor) -> Tensor:
        return standard.sum_into(values, self.target, self.targets)


def by_head(weights: Tensor, values: Tensor) -> Tensor:
    """Each head's channels times that head's weight."""
    heads = standard.split_columns(values, weights.size(1))
    return (heads * weights.to(values.dtype)[:, :, None]).flatten(1)


def leaked(value: Tensor, before: Tensor, slope: float) -> Tensor:
    """``value`` times a leaky ReLU's derivative at ``before``."""
    return value.where(before > 0, value * slope)
