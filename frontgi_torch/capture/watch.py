"""Notices the patches that Dynamo's guards miss: those of torch itself, of a module and of its class."""

import gc
import operator
import re
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frontgi_torch.capture import internals

_PYGS_HOOKS = re.compile(r"_\w+_forward_(pre_)?hooks")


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


def patched_method() -> str:
    """One of ``Tensor``'s own. Dynamo records a method by its name, and the passes go by that."""
    return next(
        (n for n, v in vars(Tensor).items() if hasattr(Tensor.__base__, n) and _is_foreign(v)), ""
    )


_CALLED_BY_FUNCTIONAL = {name for each in vars(F).values() for name in _looked_up_by(each)}
_of_torch = operator.itemgetter(*[n for n in _CALLED_BY_FUNCTIONAL if callable(vars(torch).get(n))])


def _functions_in(names: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in names.items()
        if hasattr(type(value), "__get__") or callable(value)
    }


def pygs_hooks(module: nn.Module) -> list[Any]:
    """A layer's message hooks, which PyG ignores while it is being compiled."""
    return [hooks for name, hooks in vars(module).items() if _PYGS_HOOKS.fullmatch(name)]


class Watch:
    """A patch that has been taken back no longer counts, so it costs no new capture."""

    def __init__(self) -> None:
        self._classes: dict[type, None] = {Tensor: None}
        self._version_of = internals.dictionary_versions()
        self._sized: dict[int, Any] = {}
        self.add([])

    def add(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            self._classes |= dict.fromkeys(type(module).__mro__[:-1])
            self._sized |= {id(each): each for each in (vars(module), *pygs_hooks(module))}
        # A class shows its dictionary only through a proxy.
        self._namespaces = [vars(F), *gc.get_referents(*map(vars, self._classes))]
        self._functions = self._read_functions()
        self._dictionaries = [vars(torch), *self._namespaces]
        self._versions = [*map(self._version_of, self._dictionaries)]
        self._lengths = [*map(len, self._sized.values())]

    def _read_functions(self) -> list[Any]:
        return [_of_torch(vars(torch)), *map(_functions_in, self._namespaces)]

    def has_changed(self) -> bool:
        if self._lengths != [*map(len, self._sized.values())]:
            return True
        versions = [*map(self._version_of, self._dictionaries)]
        if versions != self._versions:
            if self._functions != self._read_functions():  # Dynamo guards any other value
                return True
            self._versions = versions
        return False
