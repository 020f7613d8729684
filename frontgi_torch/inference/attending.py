"""A hop of an attention layer, for one block of targets.

A head needs all its channels, so here the ranks share the block's targets, and each reads whole rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.functional import attention as maths
from frontgi_torch.functional.attention import Attention
from frontgi_torch.inference import blocks
from frontgi_torch.ops import Edges, standard
from frontgi_torch.ops.core.autograd import total


@dataclass
class AttentionHop:
    attention: Attention
    bias: Optional[Tensor]
    factors: Optional[Tensor]
    autocast: Callable[[], Any]
    # The values that it reads.
    query: Any
    key: Any
    value: Any

    @property
    def edge_bytes(self) -> int:
        """A source's row, and an edge's attributes, scores and weights."""
        attr = self.attention.edge_attr
        numbers = 6 * self.attention.heads + (0 if attr is None else attr.size(1))
        return max(self.key.row_bytes, self.value.row_bytes) + 8 * numbers

    def run(
        self,
        whole: Edges,
        block: Tensor,
        own: slice,
        read: Callable[[Any, Tensor], Tensor],
        length: int,
    ) -> Tensor:
        """The rows of ``block[own]``. Sources are read for ``length`` edges at a time, for a hub's sake.

        Every rank calls ``read`` for the same nodes.
        """
        rowptr, col, slot = blocks.slots_into(whole, block, self.attention.loops)
        rowptr = rowptr[own.start : own.stop + 1].long()
        first, last = int(rowptr[0]), int(rowptr[-1])

        def pieces(value: Any) -> Iterator[tuple[slice, Attention, Edges, Tensor]]:
            for start in range(0, max(len(col), 1), length):
                sources = col[start : start + length].unique()
                begin, end = (min(max(edge, first), last) for edge in (start, start + length))
                edges = Edges(
                    rowptr.clamp(begin, end) - begin, torch.searchsorted(sources, col[begin:end])
                )
                attr = self.attention.edge_attr
                attention = self.attention._replace(
                    loops=False, edge_attr=None if attr is None else attr[slot[begin:end]]
                )
                yield (
                    slice(begin - first, end - first),
                    attention,
                    edges,
                    read(value, sources.long()),
                )

        query = None if self.query is None else read(self.query, block)[own]
        with self.autocast():
            scores = torch.cat([_scores(*piece[1:], query) for piece in pieces(self.key)])
            # All that the softmax still needs of the graph is its rows.
            rows = Edges(rowptr - first, rowptr.new_zeros(len(scores)))
            channels = self.key.width // self.attention.heads
            weights = maths.softmax(
                self.attention._replace(loops=False),
                rows,
                (scores, None, None),
                rowptr[:1],
                channels,
            )
            weights = weights if self.factors is None else weights * self.factors[slot[first:last]]
            out, bias = None, self.bias
            for part, attention, edges, values in pieces(self.value):
                out = total(out, maths.weighted_sum(attention, edges, weights[part], values, bias))
                bias = None
        assert out is not None
        return out


def _scores(attention: Attention, edges: Edges, key: Tensor, query: Optional[Tensor]) -> Tensor:
    by_slot, by_target, by_source = maths.score_terms(attention, edges, query, key)
    source, target = standard.ends(edges.rowptr, edges.col)
    return total(
        None if by_source is None else by_source[source],
        None if by_target is None else by_target[target],
        by_slot,
    )
