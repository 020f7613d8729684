"""Whether a call is running on real tensors, or is being recorded."""

import threading

import torch

from frontgi_torch.ops.core import internals


class _Thread(threading.local):
    #: Whether capture is reading a model, for which nothing is saved either.
    captures = False
    #: Whether both directions are being recorded as a native program. Nothing saves or transforms
    #: such a program, so it may hold private operators.
    lowers = False
    #: The converted modules whose calls capture is reading, from the outermost on.
    layers: tuple[torch.nn.Module, ...] = ()


thread = _Thread()


def is_compiling() -> bool:
    """Also in a function that a compiler does not read, but calls with fake tensors."""
    return torch.compiler.is_compiling() or internals.has_fake_mode()


def is_lowering() -> bool:
    return not torch.compiler.is_dynamo_compiling() and thread.lowers


def is_plain_call() -> bool:
    """Whether the program is running, and not being traced or compiled."""
    if not torch.jit.is_scripting():
        is_traced = torch.compiler.is_compiling() or internals.is_jit_tracing()
        return not (is_traced or internals.has_fake_mode())
    return True


def records_gradients() -> bool:
    """False in a program that may be saved, since that must not depend on the gradient mode."""
    if not torch.jit.is_scripting():
        return torch.is_grad_enabled() and (
            is_plain_call() or (not torch.compiler.is_dynamo_compiling() and thread.captures)
        )
    return torch.is_grad_enabled()


def is_known(holds: bool) -> bool:
    """A comparison of sizes, which is taken to be false if they depend on the data."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it takes a while to import

    return guard_or_false(holds)
