"""Lets results that no user's code can resize take the pages of tensors that have died."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.library import CPU_LIBRARY

Result = TypeVar("Result")

# With fewer rows than this, no layer's result comes near the size from which pages are pooled.
_LEAST_ROWS = 8192

_pool_results = ctypes.PyDLL(str(CPU_LIBRARY)).frontgi_pool_results
_pool_results.restype = ctypes.c_bool


def in_pool(function: Callable[..., Result]) -> Callable[..., Result]:
    def pooling(*args: Any) -> Result:
        before = _pool_results(True)
        try:
            return function(*args)
        finally:
            _pool_results(before)

    return pooling


def pooled(like: Tensor, function: Callable[..., Result], *args: Any) -> Result:
    """Calls ``function``, whose operators make matrices with about as many rows as ``like``."""
    if is_eager(like) and like.is_cpu and like.dim() and len(like) >= _LEAST_ROWS:
        return in_pool(function)(*args)
    return function(*args)
