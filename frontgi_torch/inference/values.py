"""What a recording is made of: values that have a row for each node."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import Edges


@dataclass(eq=False)
class Value:
    """The input, a hop over ``edges``, or a row-wise step. Its blocks have the nodes first."""

    row_shape: Sequence[int]
    dtype: torch.dtype
    inputs: Sequence["Value"] = ()
    edges: Optional[Edges] = None
    compute: Optional[Callable[[Sequence[Tensor], Tensor], Tensor]] = None  # of inputs and node ids
    axis: int = 0  # where the model has the nodes
    order: int = field(default_factory=count().__next__)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


def refuse(cause: str) -> NoReturn:
    raise ValueError(f"model cannot be run on blocks of nodes, because {cause}")


def needed_for(result: Value, source: Value) -> list[Value]:
    """In order: the source first, and the result last."""
    needed, pending = {source}, [result]
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += value.inputs
    return sorted(needed, key=lambda value: value.order)
