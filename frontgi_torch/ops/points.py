"""The operators on point clouds whose results are choices, and so have no derivative.

Each is a loop whose length depends on the data, which standard operators cannot express.
"""

import math
from ctypes import c_float
from typing import Any, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import real_dtype


def farthest_points(
    x: Tensor,
    row_splits: Optional[Tensor],
    ratio: float,
    start: Optional[Tensor],
    ratios: Optional[Tensor] = None,
) -> Tensor:
    """Each cloud's picks in order. ``start`` says how far along each cloud the first is, from 0 to 1.

    ``ratios`` has a ratio for each cloud, and takes the place of ``ratio``.
    """
    return torch.ops.frontgi.farthest_points(x, row_splits, ratio, start, ratios)


def claim_balls(
    x: Tensor, row_splits: Optional[Tensor], may_claim: Tensor, radius: float
) -> Tensor:
    """Each row's owner, or -1. In turn, a row that may claim and has no owner takes its ball's rest."""
    return torch.ops.frontgi.claim_balls(x, row_splits, may_claim, radius)


def periodic_edges(
    pos: Tensor, cell: Tensor, pbc: Tensor, batch: Optional[Tensor], radius: float
) -> Tuple[Tensor, Tensor]:
    """``cell`` has rows of nine, and ``pbc`` of three. A single row serves every graph."""
    return torch.ops.frontgi.periodic_edges(pos, cell, pbc, batch, radius)


def _fake_picks(call: Any) -> Tensor:
    points = call.x.size(0)
    count: int | torch.SymInt
    if call.row_splits is None and call.ratios is None and isinstance(points, int):
        product = c_float(c_float(points).value * c_float(call.ratio).value).value
        count = min(math.ceil(product), points)
    else:  # no symbolic size rounds as float32 does
        count = torch.library.get_ctx().new_dynamic_size()
    return call.x.new_empty(count, dtype=torch.int64)


def _fake_edges(call: Any) -> tuple[Tensor, Tensor]:
    edges = torch.library.get_ctx().new_dynamic_size()
    shifts = call.pos.new_empty(edges, 3, dtype=real_dtype(call.cell.dtype))
    return call.pos.new_empty(2, edges, dtype=torch.int64), shifts


def _fake_owners(call: Any) -> Tensor:
    return call.x.new_empty(call.x.size(0), dtype=torch.int64)


for _name, _fake in [
    ("farthest_points", _fake_picks),
    ("claim_balls", _fake_owners),
    ("periodic_edges", _fake_edges),
]:
    define(_name, fake=_fake, decompose=None, differentiable=False, waits_for_host=True)
