"""What each layer's last call left unfused, for the log and for ``conversion_report``.

The notes are kept beside the layers, so that copying, saving and compiling a model never meet them.
"""

import logging
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import nn

from frontgi_torch.drop_ins import gate
from frontgi_torch.ops.core.tracing import is_compiling, thread

logger = logging.getLogger("frontgi_torch")


@dataclass
class _Notes:
    last_call: list[str] = field(default_factory=list)
    logged: set[str] = field(default_factory=set)


_NOTES: WeakKeyDictionary[object, _Notes] = WeakKeyDictionary()


def _real(layer: nn.Module) -> nn.Module:
    """The user's own object, for the drop-in that shares its state or the proxy that wraps it."""
    if conversion := layer.__dict__.get("_frontgi"):
        return conversion.module
    return layer.get_base() if gate.is_proxy(layer) else layer  # type: ignore[operator]


def begin_call(layer: nn.Module) -> None:
    if not torch.compiler.is_dynamo_compiling():
        forget_last_call(layer)


def forget_last_call(layer: nn.Module) -> None:
    if _NOTES and (notes := _NOTES.get(_real(layer))):
        notes.last_call = []


def _add(key: object, cls: type, text: str, expected: bool) -> None:
    notes = _NOTES.setdefault(key, _Notes())
    if text not in notes.last_call:
        notes.last_call.append(text)
    if text not in notes.logged:
        notes.logged.add(text)
        logger.log(logging.INFO if expected else logging.WARNING, "%s %s", cls.__name__, text)


@torch.compiler.assume_constant_result
def _add_while_compiling(cls: type, text: str, expected: bool) -> None:
    """Naming the layer itself would tie the user's compiled code to that one instance."""
    _add(thread.layers[-1] if thread.layers else cls, cls, text, expected)


def add(layer: nn.Module, text: str, expected: bool = False) -> None:
    """``text`` follows the layer's name. What is ``expected`` of such a layer is no warning."""
    cls = gate.class_of(layer)
    if torch.compiler.is_dynamo_compiling():
        _add_while_compiling(cls, text, expected)
    else:
        _add(_real(layer), cls, text, expected)


def add_unless_any(layer: nn.Module, text: str) -> None:
    """For a call that runs no kernel, which must never be left without a note."""
    if not is_compiling() and not of_last_call(layer):
        add(layer, text)


def of_last_call(layer: nn.Module) -> list[str]:
    notes = _NOTES.get(_real(layer))
    return notes.last_call if notes else []
