"""Stable conversion of an edge list to CSR, and of CSR to its transpose.

Node counts travel as the first dimension of a tensor, because tracing would freeze an integer.
"""

from typing import Any, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.rules import define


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


def _sorted_csr(row: Tensor, col: Tensor, rows: int, with_origin: bool) -> Tuple[Tensor, ...]:
    origin = standard.ascending(row)[1]
    rowptr = standard.count_into(row + 1, rows + 1).cumsum(0)
    return rowptr.int(), col.gather(0, origin).int(), (origin if with_origin else origin[:0]).int()


def _decompose_build(call: Any) -> Tuple[Tensor, ...]:
    source, target = call.edge_index.long().unbind()[:: -1 if call.reverse else 1]
    return _sorted_csr(target, source, call.targets.size(0), call.with_edge_id)


define(
    "build_csr",
    fake=lambda call: _empty_csr(
        call.edge_index, call.targets.size(0), call.edge_index.size(1), call.with_edge_id
    ),
    decompose=_decompose_build,
    differentiable=False,
)
define(
    "transpose_csr",
    fake=lambda call: _empty_csr(
        call.col, call.sources.size(0), call.col.size(0), call.with_position
    ),
    decompose=lambda call: _sorted_csr(
        *standard.ends(call.rowptr, call.col), call.sources.size(0), call.with_position
    ),
    differentiable=False,
)
