"""Prepares a graph for many calls on a GPU. ``csrc/programs/graph_tasks.h`` says what its tasks are."""

from typing import Optional

from torch import Tensor

from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.native_calls import on_gpu


def with_tasks(rowptr: Tensor, col: Tensor, sources: int) -> tuple[Tensor, Tensor]:
    """The same graph in 32 bits, which knows its tasks and, after a wait, whether a row is long."""
    if not cuda.is_eager_on_gpu(rowptr) or len(rowptr) < 2:
        return rowptr, col
    longest = int(rowptr.diff().max()) if cuda.may_wait(rowptr) else len(col)
    rowptr, narrowed = on_gpu(native._with_tasks.default, rowptr, col, sources, longest)
    return rowptr, narrowed if len(narrowed) else col.int()


def both_with_tasks(
    rowptr: Tensor, col: Tensor, t_rowptr: Optional[Tensor], t_col: Optional[Tensor], sources: int
) -> tuple[Tensor, Tensor, Optional[Tensor], Optional[Tensor]]:
    """Likewise for a graph and its transpose, which may be absent."""
    if t_rowptr is not None and t_col is not None:
        t_rowptr, t_col = with_tasks(t_rowptr, t_col, rowptr.size(0) - 1)
    return *with_tasks(rowptr, col, sources), t_rowptr, t_col
