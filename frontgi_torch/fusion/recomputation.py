"""Activation checkpointing runs a part of the forward pass again during backward, when its scope has
long ended. Both runs must take the same operators, or dropout would draw differently.

So a scope finds torch's checkpoints on the Python stack, and has each reopen a scope for its second
run. Within anything else that may run twice, it routes nothing.
"""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import torch

from frontgi_torch import internals


class Followed:
    """A checkpoint's function, once it has been made to reopen a scope."""


@lru_cache(maxsize=1024)
def _is_forward_of_a_function(code: CodeType) -> bool:
    """Of a ``torch.autograd.Function``, whose ``apply`` is native and leaves no frame."""
    classes = torch.autograd.Function.__subclasses__()
    for cls in classes:
        if getattr(inspect.unwrap(cls.forward), "__code__", None) is code:
            return True
        classes += cls.__subclasses__()
    return False


def is_followed(entry: FrameType, entry_hooks: Any, follow: Callable[[Any], Followed]) -> bool:
    """Whether each second run of the calling code, since the frame ``entry``, will be in a scope."""
    new_hooks = internals.saved_tensor_hooks(False) != entry_hooks
    # An autograd Function turns forward mode off while it runs, and so does inference mode.
    if not new_hooks and (internals.forward_mode_is_allowed() or torch.is_inference_mode_enabled()):
        return True

    frame: Any = sys._getframe()
    functions, places = 0, []
    while frame is not None and frame is not entry:
        functions += _is_forward_of_a_function(frame.f_code)
        if place := internals.checkpointed_in(frame):
            places.append(place)
        frame = frame.f_back
    reentrant = sum(name == "run_function" for _, name in places)
    if functions != reentrant or (new_hooks and len(places) == reentrant):
        return False
    for holder, name in places:
        if not isinstance(getattr(holder, name), Followed):
            setattr(holder, name, follow(getattr(holder, name)))
    return True
