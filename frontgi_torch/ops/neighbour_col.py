"""A padded table of neighbours as a graph, for the derivatives of what is computed from it."""

import torch
from torch import Tensor

from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges


def table_edges(index: Tensor, sources: Tensor) -> tuple[Edges, Tensor]:
    """One edge per entry, and ``sources`` with a last row of zeros, from which the padding comes."""
    rowptr = torch.arange(index.size(0) + 1, dtype=torch.int32, device=index.device) * index.size(1)
    return Edges(rowptr, native.neighbour_col(index, sources)), with_zero_row(sources)


def with_zero_row(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 0, 0, 1))


define(
    "neighbour_col",
    fake=lambda call: call.index.new_empty(call.index.numel(), dtype=torch.int32),
    decompose=lambda call: call.index.where(call.index >= 0, call.sources.size(0)).flatten().int(),
    differentiable=False,
)
