"""The graph and coefficients of an aggregation, and those of its adjoint."""

from itertools import repeat
from typing import Any, NamedTuple, Optional, Tuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from frontgi_torch.ops.build_csr import transpose_csr
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.library import native

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Edges(NamedTuple):
    """How each target combines its neighbours.

    Edge ``e`` from ``j`` to ``i`` brings ``edge_weight[e] * source_scale[j] * x[j]``, with ``e`` in
    CSR order, and the reduction is multiplied by ``target_scale[i]``. With ``loop_weight``, stored
    loops are skipped and ``i`` is its own last neighbour with that weight. The transpose is for
    backward, which builds it if it is None or empty.
    """

    rowptr: Tensor
    col: Tensor
    t_rowptr: Optional[Tensor] = None
    t_col: Optional[Tensor] = None
    t_position: Optional[Tensor] = None
    reduce: str = "sum"
    edge_weight: Optional[Tensor] = None
    source_scale: Optional[Tensor] = None
    target_scale: Optional[Tensor] = None
    loop_weight: Optional[Tensor] = None


#: Edges as a module's attribute, since a named tuple does not survive saving a scripted module.
EdgesTuple: Any = Tuple[tuple(Edges.__annotations__.values())]


def edges_of_call(call: Any) -> Edges:
    """The edges among an operator's arguments, which may lack some of their fields."""
    return Edges._make(map(getattr, repeat(call), Edges._fields, _ABSENT))


_ABSENT = Edges(None, None)  # type: ignore[arg-type]


def is_linear(edges: Edges) -> bool:
    return edges.reduce == "sum" or edges.reduce == "mean"


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which the kernels do arithmetic on ``dtype``."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def identity_edges(rows: Tensor) -> Edges:
    """One loop on each row."""
    rowptr = torch.arange(rows.size(0) + 1, dtype=torch.int32, device=rows.device)
    col = rowptr[:-1]
    return Edges(rowptr, col, rowptr, col, col)


def transpose_of(
    edges: Edges, sources: Tensor, with_position: bool
) -> tuple[Tensor, Tensor, Tensor]:
    t_rowptr, t_col, t_position = edges.t_rowptr, edges.t_col, edges.t_position
    if t_rowptr is not None and t_col is not None and t_rowptr.numel() > 0:
        if not with_position:
            return t_rowptr, t_col, t_col[:0]
        if t_position is not None and t_position.size(0) == t_col.size(0):
            return t_rowptr, t_col, t_position
    return transpose_csr(edges.rowptr, edges.col, sources, with_position)


def linear_target_scale(edges: Edges, sources: Tensor) -> Optional[Tensor]:
    """The target scale that makes a sum equal to this sum or mean."""
    if edges.reduce == "sum":
        return edges.target_scale
    dtype = real_dtype(sources.dtype)
    if edges.loop_weight is None:
        count = edges.rowptr.diff().to(dtype).clamp_min_(1)
    else:
        ones = sources.new_ones(sources.size(0), dtype=dtype)
        counting = Edges(edges.rowptr, edges.col, loop_weight=ones)
        count = native.aggregate(ones[:, None], *counting, None, None, None, "none")[:, 0]
    return count.reciprocal() if edges.target_scale is None else edges.target_scale / count


# By the weights in CSR order: the backward pass, the positions, and the weights in their order.
_reordered = WeakTensorKeyDictionary()


def reordered(weight: Optional[Tensor], t_position: Tensor) -> Optional[Tensor]:
    """In the transpose's order. The hops and layers of one backward pass share the result."""
    if weight is None:
        return None
    if torch.is_grad_enabled() or not is_eager(weight) or (task := internals.backward_pass()) < 0:
        return weight.index_select(0, t_position)
    kept = _reordered.get(weight)
    if kept is None or kept[0] != task or kept[1] is not t_position:
        kept = _reordered[weight] = (task, t_position, weight.index_select(0, t_position))
    return kept[2]


def adjoint(edges: Edges, sources: Tensor) -> Edges:
    """The edges that carry the gradient of a sum or mean from its targets back to ``sources``."""
    weight = edges.edge_weight
    t_rowptr, t_col, t_position = transpose_of(edges, sources, weight is not None)
    return Edges(
        t_rowptr,
        t_col,
        t_rowptr=edges.rowptr,
        t_col=edges.col,
        edge_weight=reordered(weight, t_position),
        source_scale=linear_target_scale(edges, sources),
        target_scale=edges.source_scale,
        loop_weight=edges.loop_weight,
    )
