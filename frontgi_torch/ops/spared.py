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
from frontgi_torch.ops.core.tracing import is_lowering, is_plain_call


def spared(tensor: Tensor) -> Tensor:
    """A copy, if backward may follow."""
    if not torch.jit.is_scripting():
        if not (is_plain_call() or is_lowering()):  # a saved program may yet be trained
            return tensor.clone()
    return tensor.clone() if torch.is_grad_enabled() else tensor


def without_unread(rows: Tensor, index: Tensor) -> Tensor:
    """A copy with zeros in the rows that ``index`` does not name."""
    return rows.masked_fill((standard.count_into(index.long(), rows.size(0)) == 0).unsqueeze(1), 0)
