"""Cuts a hop over the whole graph into hops over blocks of its targets."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.ops import Edges

# The index tensors that are alive while a block's edges are renumbered.
BYTES_PER_EDGE = 96


def cut(
    targets: Tensor, edges: Optional[Edges], row_bytes: int, edge_bytes: int, block_bytes: int
) -> list[Tensor]:
    """Runs of the targets that each cost about ``block_bytes``."""
    if edges is None:
        return list(targets.split(max(block_bytes // row_bytes, 1)))
    cost = edges.rowptr.diff()[targets].long().add_(1).mul_(edge_bytes).add_(row_bytes).cumsum_(0)
    return list(
        targets.split(
            cost.floor_divide_(block_bytes).unique_consecutive(return_counts=True)[1].tolist()
        )
    )


def slots_into(edges: Edges, targets: Tensor, loops: bool) -> tuple[Tensor, Tensor, Tensor]:
    """``rowptr`` and ``col`` of the edges that end at ``targets``, and their slots in the whole graph.

    Loops are spelled out, and sources keep their numbers.
    """
    first = edges.rowptr[targets].long()
    degree = edges.rowptr[targets + 1] - first
    rowptr = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
    row = torch.repeat_interleave(degree)
    position = (first - rowptr[:-1])[row].add_(torch.arange(len(row), device=row.device))
    col = edges.col[position].long()
    if not loops:
        return rowptr, col, position
    kept, own = (col != targets[row]).nonzero()[:, 0], torch.arange(len(targets), device=row.device)
    pairs = torch.stack([torch.cat([col[kept], targets]), torch.cat([row[kept], own])])
    rowptr, col, origin = ops.build_csr(pairs, edges.rowptr[1:], targets, False, True)
    return rowptr, col, torch.cat([position[kept], targets + len(edges.col)])[origin]


def edges_into(edges: Edges, targets: Tensor) -> Edges:
    """Those that end at ``targets``, as ``slots_into`` lists them."""
    rowptr, col, slot = slots_into(edges, targets, edges.loop_weight is not None)
    if edges.loop_weight is None:
        weight = None if edges.edge_weight is None else edges.edge_weight[slot]
    else:
        is_loop, weight = slot >= len(edges.col), edges.loop_weight.new_ones(len(slot))
        weight[is_loop] = edges.loop_weight[targets]
        if edges.edge_weight is not None:
            weight[~is_loop] = edges.edge_weight[slot[~is_loop]].to(weight.dtype)

    target_scale = None if edges.target_scale is None else edges.target_scale[targets]
    return Edges(
        rowptr, col, None, None, None, edges.reduce, weight, edges.source_scale, target_scale
    )


def receptive_field(edges: Edges, targets: Tensor, sources: int, block_bytes: int) -> Tensor:
    """The sources of these targets, ascending. Where both are nodes, the targets count too."""
    is_read = targets.new_zeros(sources, dtype=torch.bool)
    if sources == len(edges.rowptr) - 1:
        is_read[targets] = True
    for block in cut(targets, edges, 64, BYTES_PER_EDGE, block_bytes):
        is_read[slots_into(edges, block, False)[1]] = True
    return is_read.nonzero()[:, 0]


def renumbered(edges: Edges) -> tuple[Edges, Tensor]:
    """The same edges from the sources that they use, and those sources, ascending."""
    sources, col = edges.col.unique(return_inverse=True)
    scale = None if edges.source_scale is None else edges.source_scale[sources]
    return edges._replace(col=col, source_scale=scale), sources.long()
