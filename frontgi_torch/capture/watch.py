"""Notices the patches that Dynamo's guards miss: those of torch itself, and of a module's class."""

import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _looked_up_by(function: Any) -> tuple[str, ...]:
    return function.__code__.co_names if isinstance(function, FunctionType) else ()


def _is_foreign(value: Any) -> bool:
    is_python = isinstance(value, FunctionType)
    home = value.__globals__.get("__name__", "") if is_python else type(value).__module__
    return callable(value) and home.partition(".")[0] not in ("torch", "builtins")


def patch_within(function: Any) -> str:
    """Dynamo does not read a function of torch's, and so not a patch that this would call."""
    for name in _looked_up_by(function) if getattr(function, "__globals__", 0) is vars(F) else ():
        if _is_foreign(vars(torch).get(name)) or _is_foreign(vars(F).get(name)):
            return name
    return ""


_CALLED_BY_FUNCTIONAL = {name for each in vars(F).values() for name in _looked_up_by(each)}
_of_torch = operator.itemgetter(*[n for n in _CALLED_BY_FUNCTIONAL if callable(vars(torch).get(n))])


def _functions_in(names: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in names.items()
        if hasattr(type(value), "__get__") or callable(value)
    }


class Watch:
    def __init__(self) -> None:
        self._owners: dict[Any, None] = {}
        self.add([F, Tensor])

    def add(self, owners: Iterable[Any]) -> None:
        self._owners |= dict.fromkeys(owners)
        self._namespaces = [vars(owner) for owner in self._owners]
        self._copies = [dict(names) for names in self._namespaces]
        self._torchs = _of_torch(vars(torch))

    def has_changed(self) -> bool:
        try:
            if self._torchs != _of_torch(vars(torch)):
                return True
            if self._namespaces == self._copies:
                return False
        except (RuntimeError, ValueError):  # a tensor among them has been replaced
            return True
        before = self._copies
        self.add([])
        return [*map(_functions_in, before)] != [*map(_functions_in, self._copies)]
