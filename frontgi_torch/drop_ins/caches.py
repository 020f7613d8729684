"""What layers with ``cached=True`` share. All of it can be scripted."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch.functional import Edges
from frontgi_torch.graph.checks import differs
from frontgi_torch.ops.core.tracing import is_plain_call
from frontgi_torch.ops.tasks import both_with_tasks


def require_nodes(cached: int, given: int) -> None:
    if differs(cached, given, "cached=True holds a graph with another node count"):
        raise ValueError(
            f"cached=True holds a graph of {cached} nodes, but there are now {given}; "
            "use cached=False where the graph changes"
        )


def cannot_train(cache: Tensor) -> bool:
    """Whether it was made under inference mode, so that only a copy can be saved for backward."""
    return is_plain_call() and torch.is_grad_enabled() and cache.is_inference()


def _copy(part: Optional[Tensor]) -> Optional[Tensor]:
    return None if part is None else part.clone()


def copied(edges: Edges) -> Edges:
    """Edges that share no memory with the caller's graph, nor its having come from inference mode."""
    rowptr, col = edges.rowptr.clone(), edges.col.clone()
    t_rowptr, t_col = _copy(edges.t_rowptr), _copy(edges.t_col)
    if not torch.jit.is_scripting():  # a cached graph is square
        rowptr, col, t_rowptr, t_col = both_with_tasks(
            rowptr, col, t_rowptr, t_col, rowptr.size(0) - 1
        )
    return Edges(
        rowptr, col, t_rowptr, t_col, _copy(edges.t_position), edges.reduce,
        _copy(edges.edge_weight), _copy(edges.source_scale), _copy(edges.target_scale),
        _copy(edges.loop_weight),
    )  # fmt: skip
