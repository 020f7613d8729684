"""Stable conversion of an edge list to CSR, and of CSR to its transpose.

Node counts travel as the first dimension of a tensor, because tracing would freeze an integer.
"""

from typing import Tuple

import torch
from torch import Tensor

from frontgi_torch.ops.rules import register_shapes


def build_csr(
    edge_index: Tensor, sources: Tensor, targets: Tensor, reverse: bool, with_edge_id: bool
) -> Tuple[Tensor, Tensor, Tensor]:
    """``(rowptr, col, edge_id)`` by target. With ``reverse``, row 0 holds the targets."""
    return torch.ops.frontgi.build_csr(edge_index, sources, targets, reverse, with_edge_id)


def transpose_csr(
    rowptr: Tensor, col: Tensor, sources: Tensor, with_position: bool
) -> Tuple[Tensor, Tensor, Tensor]:
    """``(t_rowptr, t_col, t_position)`` by source; ``t_position`` indexes ``col``."""
    return torch.ops.frontgi.transpose_csr(rowptr, col, sources, with_position)


def _empty_csr(like: Tensor, rows: int, edges: int, with_origin: bool) -> Tuple[Tensor, ...]:
    sizes = (rows + 1, edges, edges if with_origin else 0)
    return tuple(like.new_empty(size, dtype=torch.int32) for size in sizes)


register_shapes(
    "build_csr",
    lambda edge_index, sources, targets, reverse, with_edge_id: _empty_csr(
        edge_index, targets.size(0), edge_index.size(1), with_edge_id
    ),
)
register_shapes(
    "transpose_csr",
    lambda rowptr, col, sources, with_position: _empty_csr(
        col, sources.size(0), col.size(0), with_position
    ),
)
