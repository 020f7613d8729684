"""What each layer's last call left unfused, for the log and for ``conversion_report``.

The notes are kept beside the layers, so that copying, saving and compiling a model never meet them.
"""

import logging
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import nn

from frontgi_torch.fusion import gate

logger = logging.getLogger("frontgi_torch")


@dataclass
class _Notes:
    last_call: list[str] = field(default_factory=list)
    logged: set[str] = field(default_factory=set)


_NOTES: WeakKeyDictionary[object, _Notes] = WeakKeyDictionary()


#: An object that shares a layer's state under another class, and that layer.
TWINS: WeakKeyDictionary[nn.Module, nn.Module] = WeakKeyDictionary()


def _real(layer: nn.Module) -> nn.Module:
    layer = TWINS.get(layer, layer) if TWINS else layer
    return layer.get_base() if gate.is_proxy(layer) else layer  # type: ignore[operator]


def begin_call(layer: nn.Module) -> None:
    if not torch.compiler.is_dynamo_compiling() and _NOTES:
        if notes := _NOTES.get(_real(layer)):
            notes.last_call = []


def _add(key: object, cls: type, text: str, expected: bool) -> None:
    notes = _NOTES.setdefault(key, _Notes())
    if text not in notes.last_call:
        notes.last_call.append(text)
    if text not in notes.logged:
        notes.logged.add(text)
        logger.log(logging.INFO if expected else logging.WARNING, "%s %s", cls.__name__, text)


_add_while_compiling = torch.compiler.assume_constant_result(lambda *args: _add(*args))


def add(layer: nn.Module, text: str, expected: bool = False) -> None:
    """``text`` follows the layer's name. What is ``expected`` of such a layer is no warning."""
    cls = gate.class_of(layer)
    if torch.compiler.is_dynamo_compiling():
        # Naming the layer itself would tie the compiled code to that one instance.
        _add_while_compiling(cls, cls, text, expected)
    else:
        _add(_real(layer), cls, text, expected)


def add_unless_any(layer: nn.Module, text: str) -> None:
    """For a call that runs no kernel, which must never be left without a note."""
    if not torch.compiler.is_compiling() and not of_last_call(_real(layer)):
        add(layer, text)


def of_last_call(layer: nn.Module) -> list[str]:
    return _NOTES[layer].last_call if layer in _NOTES else []
