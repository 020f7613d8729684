"""What backward may read.

A user may change any tensor that the peer's backward does not read, also in ways that torch cannot
notice, such as through NumPy. So where our backward reads one that the peer's does not, forward
passes it through :func:`spared`. The operators that multiply do that themselves when given
``spare_x``, since they may keep the aggregate in place of a copy.

The peer's backward also never sees a row that no edge reads, so NaN there must reach no gradient.
"""

import torch
from torch import Tensor

from frontgi_torch.ops import standard


def is_plain_call() -> bool:
    """Whether the program is running, and not being traced or compiled."""
    if not torch.jit.is_scripting():
        return not (torch.jit.is_tracing() or torch.compiler.is_compiling())
    return True


def records_gradients() -> bool:
    """In a plain call. A captured program must not depend on the gradient mode."""
    return is_plain_call() and torch.is_grad_enabled()


def spared(tensor: Tensor) -> Tensor:
    """A copy, if backward may follow."""
    return tensor.clone() if torch.is_grad_enabled() or not is_plain_call() else tensor


def without_unread(rows: Tensor, index: Tensor) -> Tensor:
    """A copy with zeros in the rows that ``index`` does not name."""
    return rows.masked_fill((standard.count_into(index.long(), rows.size(0)) == 0).unsqueeze(1), 0)
