"""A padded table of neighbours as a graph, for the derivatives of what is computed from it."""

import torch
from torch import Tensor

from frontgi_torch.ops.edges import Edges
from frontgi_torch.ops.library import native
from frontgi_torch.ops.rules import register_shapes


def table_edges(index: Tensor, sources: Tensor) -> tuple[Edges, Tensor]:
    """One edge per entry, and ``sources`` with a last row of zeros, from which the padding comes."""
    rowptr = torch.arange(index.size(0) + 1, dtype=torch.int32, device=index.device) * index.size(1)
    return Edges(rowptr, native.neighbour_col(index, sources)), with_zero_row(sources)


def with_zero_row(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 0, 0, 1))


register_shapes(
    "neighbour_col", lambda index, sources: index.new_empty(index.numel(), dtype=torch.int32)
)
