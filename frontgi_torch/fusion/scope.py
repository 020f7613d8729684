"""The span of one forward pass, in which some of torch's functions go to our operators.

A scope is a torch function mode, so it belongs to one thread and changes nothing outside itself.
"""

import copyreg
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import FunctionType
from typing import Any, Optional

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from frontgi_torch import internals
from frontgi_torch.fusion import gate, recomputation
from frontgi_torch.fusion.routes import ROUTES
from frontgi_torch.fusion.shared_graphs import SharedGraphs
from frontgi_torch.graph import ADVICE, Graph, as_graph


class _Thread(threading.local):
    scope: Optional["Scope"] = None


_thread = _Thread()


def _layer_that_got_a_graph(error: Exception) -> Optional[nn.Module]:
    """The innermost module at an error, if it holds a Graph and is a layer that we do not cover."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = next((f.f_locals for f in reversed(frames) if f.f_code.co_name == "forward"), {})
    bases = gate.known_names(type(names.get("self")))
    is_peers = any(base.startswith(("torch_geometric.", "dgl.")) for base in bases)
    has_graph = any(isinstance(value, Graph) for value in names.values())
    return names["self"] if is_peers and has_graph and not hasattr(names["self"], "_peer") else None


class Scope(TorchFunctionMode):
    def __init__(self, dropout: bool) -> None:
        self.dropout, self.graphs, self.is_suspended = dropout, SharedGraphs(), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling():
            route = ROUTES.get(func)
            if route is not None and _thread.scope is self and self.reaches_here():
                result = route(self.dropout, *args, **kwargs or {})
                if result is not None:
                    return result
        return func(*args, **kwargs or {})

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, self.hooks = _thread.scope, internals.saved_tensor_hooks(False)
        try:
            _thread.scope, self.frame = self, sys._getframe()
            with self:
                self.depth = internals.count_function_modes()
                return function(*args, **kwargs)
        except Exception as error:
            if (layer := _layer_that_got_a_graph(error)) is not None:
                raise TypeError(f"{type(layer).__name__} was given a Graph. {ADVICE}") from error
            raise
        finally:
            _thread.scope = outer
            self.__dict__.pop("frame", None)  # it refers to this scope, and so to the shared graphs

    def reaches_here(self) -> bool:
        """False in code that may be run again during backward, and then outside any scope."""
        if torch.jit.is_tracing():
            return False
        return recomputation.is_followed(self.frame, self.hooks, partial(_Rerun, self.dropout))

    def switched(self, suspend: bool, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls with the mode off the stack, where it slows each call of torch, or back on it."""
        depth = self.depth - self.is_suspended
        if suspend == self.is_suspended or internals.count_function_modes() != depth:
            return function(*args, **kwargs)
        self._switch()
        try:
            return function(*args, **kwargs)
        finally:
            self._switch()

    def _switch(self) -> None:
        self.__enter__() if self.is_suspended else self.__exit__(None, None, None)
        self.is_suspended = not self.is_suspended


gate.NEUTRAL_MODES.add((Scope.__module__, Scope.__name__))


class _Rerun(recomputation.Followed):
    def __init__(self, dropout: bool, function: Callable[..., Any]) -> None:
        self.dropout, self.function = dropout, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Scope(self.dropout).run(self.function, args, kwargs)


def current() -> Optional[Scope]:
    if torch.compiler.is_compiling() or (scope := _thread.scope) is None:
        return None
    # Torch takes the mode off the stack for a backward that the forward pass itself starts.
    is_open = internals.count_function_modes() >= scope.depth - scope.is_suspended
    return scope if is_open and scope.reaches_here() else None


def shared_graph(
    given: Any, sources: int, targets: Optional[int], weighted: bool, reverse: bool, picks: bool
) -> Graph:
    """``as_graph``, once for all the layers of a scope. ``picks`` is for a max or min."""
    if (scope := current()) is None:
        return as_graph(given, sources, targets, weighted, reverse)
    return scope.graphs.graph(given, sources, targets, weighted, reverse, picks)


def take_wait(ids: torch.Tensor) -> bool:
    """Whether the host may wait to learn if ``ids`` are sorted. It does once in a forward pass."""
    return (scope := current()) is not None and scope.graphs.take_wait(ids)


def suspended(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For our own layers, whose calls of torch need no routing."""
    if torch.compiler.is_compiling() or (scope := _thread.scope) is None:
        return function(*args, **kwargs)
    return scope.switched(True, function, args, kwargs)


def resumed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For the user's code that one of our layers calls."""
    if torch.compiler.is_compiling() or (scope := _thread.scope) is None:
        return function(*args, **kwargs)
    return scope.switched(False, function, args, kwargs)


def outside(function: Callable[..., Any], *args: Any) -> Any:
    """As if no scope were open, so that a checkpoint within it routes nothing in either run."""
    scope, _thread.scope = _thread.scope, None
    try:
        return function(*args)
    finally:
        _thread.scope = scope


def give_call(cls: Any, base: Any) -> None:
    """Copies ``__call__``, since ``torch.compile`` counts its recompilations by code object."""
    call = base.__call__
    cls.__call__ = FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
    cls.__call__.__qualname__ = f"{cls.__name__}.__call__"


class Scoped(nn.Module):
    """A module whose calls open a scope. It comes first among the bases, before the class it adds to."""

    #: Whether the scope draws dropout itself.
    _frontgi_dropout = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("frontgi_torch."):
            give_call(cls, Scoped)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = super().__call__
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or internals.MISSING:
            return call(*args, **kwargs)
        scope = current()
        if scope is not None and scope.dropout == self._frontgi_dropout:
            return scope.switched(False, call, args, kwargs)
        if gate.why_not_now() or gate.torch_is_patched():
            return call(*args, **kwargs)
        return Scope(self._frontgi_dropout).run(call, args, kwargs)


class _Added(Scoped):
    """The base of the classes that ``scoped_class`` makes, which pickle could not find by name."""

    def __init_subclass__(cls, **options: Any) -> None:
        # The user's base is not told of this class, as it may keep a register of models.
        if _Added in cls.__bases__:
            give_call(cls, Scoped)
        else:
            super().__init_subclass__(**options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        recipe: Any = super().__reduce_ex__(max(protocol, 2))
        make, arguments, *rest = recipe
        if make is copyreg.__newobj__ and _Added in type(self).__bases__:  # type: ignore[attr-defined]
            make, arguments = new_scoped, (type(self).__bases__[-1], *arguments[1:])
        return make, arguments, *rest


@cache
def scoped_class(cls: type, dropout: bool = True) -> type:
    """The same class in name and behaviour, but for the scope, and for PyG's ``propagate``."""
    names = {key: getattr(cls, key) for key in ("__module__", "__qualname__", "__doc__")}
    # TorchScript reads annotations from the class itself, and not from its bases.
    names["__annotations__"] = dict(vars(cls).get("__annotations__", {}))
    if "torch_geometric.MessagePassing" in gate.known_names(cls):  # so PyG is imported
        names["propagate"] = import_module("frontgi_torch.nn.propagating").Propagate(cls)
    return type(cls)(
        cls.__name__, (_Added, cls), names | {"_stands_for": cls, "_frontgi_dropout": dropout}
    )


def add_to(module: nn.Module, dropout: bool) -> None:
    """Makes the module's calls open a scope."""
    cls: Any = type(module)
    if isinstance(module, torch.fx.GraphModule):
        # Its class is its alone, and is rewritten with its graph. A copy keeps only that class's base.
        base = cls.__bases__[-1]
        cls.__bases__ = (scoped_class(vars(base).get("_stands_for", base), dropout),)
    elif not isinstance(module, Scoped):
        module.__class__ = scoped_class(cls)
    if module._frontgi_dropout != dropout:
        module._frontgi_dropout = dropout  # type: ignore[assignment]


def new_scoped(cls: type, *arguments: Any) -> Any:
    """Pickles of converted models name this function."""
    scoped: Any = scoped_class(cls)
    return scoped.__new__(scoped, *arguments)
