"""Checks that stay in a captured program, where a plain ``if`` would be decided once and dropped."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.tracing import is_compiling, is_known


def _raise_unless(holds: Tensor, message: str) -> Tensor:
    if not bool(holds):
        raise ValueError(message)
    return holds  # a trace can only call what returns a tensor


def keep_check(holds: Tensor, message: str) -> None:
    """Makes the program that is being traced or compiled raise where ``holds`` is false."""
    if is_compiling():
        internals.assert_async(holds, message)
    elif not torch.onnx.is_in_onnx_export():
        torch.jit.script(_raise_unless)(holds, message)


def require_all(holds: Tensor, message: str) -> None:
    """Raises unless every entry is true, in a captured program too."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() or is_compiling():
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
        if is_compiling():
            if is_known(first != second):
                return True
            internals.check_size(first == second)  # where it depends on the data
            return False
    return first != second


def is_surely(first: int, second: int) -> bool:
    """Whether two counts are equal. One that depends on the data is taken not to be."""
    if not torch.jit.is_scripting():
        if is_compiling():
            return is_known(first == second)
    return first == second


def is_present(part: Tensor) -> bool:
    """Whether a part of a graph is present. An absent one is empty."""
    return not is_surely(part.numel(), 0)


def require_tensors(**arguments: object) -> None:
    """Raises unless each argument is a tensor or None."""
    for name, value in arguments.items():
        if not (value is None or isinstance(value, Tensor)):
            is_array = type(value).__module__ == "numpy"
            advice = f"; pass torch.from_numpy({name})" if is_array else ""
            raise TypeError(f"{name} must be a tensor, but it is {type(value).__name__}{advice}")
