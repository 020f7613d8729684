"""What a recording is made of: values that have a row for each node, or for each edge."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import Edges

# The fewest nodes for which torch treats their axis as it does for any number.
SAMPLE_NODES = 2


@dataclass(eq=False)
class Value:
    """The input, a hop over ``edges``, a gather by ``index``, or a row-wise step."""

    shape: Sequence[int]  # for SAMPLE_NODES rows
    dtype: torch.dtype
    rows: int
    axis: int = 0  # of the rows
    run: int = 1  # a reshape may merge axes: each node has this many entries in a row
    inputs: Sequence["Value"] = ()
    compute: Any = None  # a block, from a list of the inputs' blocks and the nodes' ids
    recipe: str = ""  # what ranks compare
    edges: Optional[Edges] = None
    attends: Any = None  # the AttentionHop, for a hop that is no plain aggregation
    index: Optional[Tensor] = None
    order: int = field(init=False, default_factory=count().__next__)

    def like(self) -> "Value":
        return Value(self.shape, self.dtype, self.rows, self.axis, self.run)

    @property
    def is_step(self) -> bool:
        return self.compute is not None

    @property
    def width(self) -> int:
        return math.prod(self.shape) // SAMPLE_NODES

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def shape_for(self, nodes: int) -> list[int]:
        return [
            n // SAMPLE_NODES * nodes if a == self.axis else n for a, n in enumerate(self.shape)
        ]

    def as_rows(self, block: Tensor, nodes: int) -> Tensor:
        after = self.run * math.prod(self.shape[self.axis + 1 :])
        block = block.reshape(self.width // max(after, 1), nodes, after)
        return block.transpose(0, 1).reshape(nodes, self.width)

    def as_block(self, rows: Tensor) -> Tensor:
        after = self.run * math.prod(self.shape[self.axis + 1 :])
        block = rows.reshape(len(rows), self.width // max(after, 1), after)
        return block.transpose(0, 1).reshape(self.shape_for(len(rows)))


def needed_for(result: Value, follows: Callable[[Value], bool] = lambda value: True) -> list[Value]:
    """In order, with the result last. It takes the inputs of each value that it ``follows``."""
    needed, pending = set(), [result]
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += value.inputs if follows(value) else ()
    return sorted(needed, key=lambda value: value.order)
