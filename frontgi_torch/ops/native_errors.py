"""Gives native errors the types that torch's stable ABI cannot carry.

They are ``torch.OutOfMemoryError``, and whatever a signal handler raised. The last stop before an
operator's native kernel restores them, so compiled and exported programs get them too.
"""

from typing import Any

import torch

from frontgi_torch.ops.interrupts import INTERRUPTED, INTERRUPTIBLE, take_interruption
from frontgi_torch.ops.library import REGISTRY, native

_LAST_STOP = torch.DispatchKey.BackendSelect


def true_error(error: RuntimeError) -> BaseException:
    text = str(error)
    if text.startswith("CUDA out of memory."):
        return torch.OutOfMemoryError(text)
    return (take_interruption() or error) if text == INTERRUPTED else error


def restore_errors(op: Any, registry: torch.library.Library = REGISTRY) -> None:
    def kernel(keys: Any, *args: Any) -> Any:
        try:
            return op.redispatch(keys.remove(_LAST_STOP), *args)
        except RuntimeError as error:
            raise true_error(error) from None

    registry.impl(op, kernel, _LAST_STOP.name, with_keyset=True)


# A kernel in Python costs microseconds, so the other operators get one only beside CUDA kernels.
for _name in INTERRUPTIBLE:
    restore_errors(getattr(native, _name).default)
