"""Checks that stay in a captured program, where a plain ``if`` would be decided once and dropped."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch import internals


def _raise_unless(holds: Tensor, message: str) -> Tensor:
    if not bool(holds):
        raise ValueError(message)
    return holds  # a trace can only call what returns a tensor


def keep_check(holds: Tensor, message: str) -> None:
    """Makes the program that is being traced or compiled raise where ``holds`` is false."""
    if torch.compiler.is_compiling():
        internals.assert_async(holds, message)
    elif not torch.onnx.is_in_onnx_export():
        torch.jit.script(_raise_unless)(holds, message)


def require_all(holds: Tensor, message: str) -> None:
    """Raises unless every entry is true, in a captured program too."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return keep_check(holds.all(), message)
    _raise_unless(holds.all(), message)


def differs(first: Optional[int], second: Optional[int], message: str) -> bool:
    """Whether two counts are both known and differ. A trace raises ``message`` by itself instead."""
    if first is None or second is None:
        return False
    if not torch.jit.is_scripting():
        if isinstance(first == second, Tensor):  # as sizes are in a trace
            keep_check(first == second, message)
            return False
    return first != second
