"""A wrapper in Python around a native kernel, which compiled and exported programs call too.

It does what the stable ABI cannot. It steers a call around a GPU that the kernels cannot run on, and
gives errors their types: torch's own for a GPU, and whatever a signal handler raised.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.interrupts import INTERRUPTED, take_interruption
from frontgi_torch.ops.core.library import REGISTRY

_WRAPPER = torch.DispatchKey.BackendSelect
_CUDA, _META = torch.DispatchKey.CUDA, torch.DispatchKey.Meta


def true_error(error: RuntimeError, gpu: Optional[int] = None) -> BaseException:
    text = str(error)
    if gpu is not None and (lasting := cuda.lasting_error(gpu)):
        return lasting
    if text.startswith("CUDA out of memory."):
        return torch.OutOfMemoryError(text)
    return (take_interruption() or error) if text == INTERRUPTED else error


@cache
def _warn_once(why: str) -> None:
    logging.getLogger("frontgi_torch").warning("Slower torch operators stand in, because %s", why)


def _gpu_of(args: tuple[Any, ...]) -> Optional[int]:
    for value in args:
        value = value[0] if isinstance(value, list) and value else value
        if isinstance(value, Tensor):
            return value.get_device() if value.is_cuda else None
    return None


def wrap_kernel(
    op: Any,
    standard: Optional[Callable[..., Any]] = None,
    registry: torch.library.Library = REGISTRY,
) -> None:
    """``standard`` stands in for the CUDA kernel. A wrapper costs microseconds, so not all get one."""
    reads_settings = op.overloadpacket.__name__ in cuda.READERS_OF_SETTINGS

    def kernel(keys: Any, *args: Any) -> Any:
        gpu = _gpu_of(args) if keys.has(_CUDA) and not keys.has(_META) else None
        if gpu is not None:
            if standard is not None and (why := cuda.why_no_kernels(gpu)):
                _warn_once(why)
                return standard(*args)
            if reads_settings and cuda.KERNELS is not None:
                cuda.share_settings(cuda.KERNELS)
        try:
            return op.redispatch(keys.remove(_WRAPPER), *args)
        except RuntimeError as error:
            raise true_error(error, gpu) from None

    registry.impl(op, kernel, _WRAPPER.name, with_keyset=True)


def on_gpu(op: Any, first: Any, *args: Any) -> Any:
    """Calls a private operator that only a GPU has. Python alone calls those, so it needs no wrapper."""
    try:
        return op(first, *args)
    except RuntimeError as error:
        raise true_error(error, _gpu_of((first,))) from None
