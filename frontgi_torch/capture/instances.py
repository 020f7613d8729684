"""What ``convert`` puts on a module. Its class stays as it is.

The module gets a ``forward`` of its own, and beside that the methods by which copying, pickling and
TorchScript would otherwise go wrong. Python and torch look each of them up on the instance.
"""

import copy
import functools
import traceback
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, Optional
from weakref import WeakKeyDictionary

import torch
from torch import nn

from frontgi_torch.capture import arguments, eager_dropout, kinds, reading
from frontgi_torch.capture.guard import Guard
from frontgi_torch.drop_ins import gate
from frontgi_torch.drop_ins.layer import Layer
from frontgi_torch.graph import ADVICE, Graph
from frontgi_torch.graph.any_form import is_dgl_graph
from frontgi_torch.ops.core import internals


class Options(NamedTuple):
    capture: Optional[bool] = None
    dropout: bool = True


def _sharing(cls: type, state: dict[str, Any]) -> Any:
    """An object of that class, with this very dictionary for its attributes."""
    made: Any = object.__new__(cls)
    object.__setattr__(made, "__dict__", state)
    return made


def _blame_a_graph(error: Exception) -> None:
    """PyG's own layers take a Graph for a tensor, and then fail in many ways."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = next((f.f_locals for f in reversed(frames) if f.f_code.co_name == "forward"), {})
    cls = type(names.get("self"))
    is_peers = any(base.startswith(("torch_geometric.", "dgl.")) for base in gate.known_names(cls))
    has_graph = any(isinstance(value, Graph) for value in names.values())
    if (
        is_peers
        and has_graph
        and not hasattr(cls, "_peer")
        and "was given a Graph" not in str(error)
    ):
        raise TypeError(f"{cls.__name__} was given a Graph. {ADVICE}") from error


def _has_dgl_graph(args: Any, kwargs: Any) -> bool:
    return any([is_dgl_graph(each) for each in (*args, *kwargs.values())])


@internals.outside_dynamo
def _uncompiled(conversion: Any, args: Any, kwargs: Any) -> Any:
    """The user's compiler cannot call DGL, and would cut the layer into many small graphs."""
    return conversion.eagerly(args, kwargs)


def _forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    conversion = self._frontgi
    if not torch.compiler.is_dynamo_compiling():
        try:
            return conversion.guard.call(conversion, args, kwargs)
        except Exception as error:
            _blame_a_graph(error)
            raise
    if not (reading.is_ours() or torch.compiler.is_exporting()):
        if conversion.is_dgls and _has_dgl_graph(args, kwargs):
            return _uncompiled(conversion, args, kwargs)
        if conversion.drop_in is not None and conversion.drop_in._compiles_faster(*args):
            return type(self).forward(self, *args, **kwargs)
    reading.enter(self)
    result = conversion.eagerly(args, kwargs)
    reading.leave()
    return result


# The user's torch.compile counts its recompilations by code object, so each class has its own.
_codes: WeakKeyDictionary[type, CodeType] = WeakKeyDictionary()


class Conversion:
    def __init__(self, module: nn.Module, options: Options, own_forward: Any) -> None:
        cls = type(module)
        self.module, self.options, self.guard = module, options, Guard()
        #: A ``forward`` that the instance had before.
        self.own_forward = own_forward
        #: Our layer, which shares the attributes of a peer's that it covers.
        self.drop_in: Any = None
        self.is_graph_layer, self.is_own_layer = kinds.is_graph_layer(cls), kinds.is_own_layer(cls)
        self.key = hex(id(self))
        reading.CONVERSIONS[self.key] = self
        self.is_dgls = kinds.is_dgl_layer(cls)
        code = _codes.setdefault(cls, _forward.__code__.replace())
        self.forward = functools.update_wrapper(
            FunctionType(code, globals()), getattr(own_forward, "__func__", cls.forward), updated=()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """For a class that copies its whole dictionary by itself."""
        return Conversion, (self.module, self.options, self.own_forward)

    def find_drop_in(self) -> None:
        peer = kinds.covered_peer(type(self.module)) if self.own_forward is None else None
        if peer is not None:
            self.drop_in = _sharing(kinds.drop_ins()[peer], self.module.__dict__)

    def convert_parts(self) -> None:
        """Once it cannot be captured whole. The user's own modules in it may gather and scatter."""
        left, seen = [*self.module.children()], {self.module}
        while left:
            if (part := left.pop()) in seen or conversion_of(part):
                continue
            seen.add(part)
            if kinds.has_users_forward(type(part)):
                attach(part, self.options)
            else:
                left += part.children()

    def runs_drop_in(self) -> bool:
        """The class may have changed since, as it does for a parametrisation or for FSDP."""
        if self.drop_in is None:
            return False
        cls, peer = type(self.module), self.drop_in._peer
        return cls is peer or kinds.covered_peer(cls) is peer

    def _has_our_forward(self) -> bool:
        is_ours = isinstance(self.module, Layer) and self.own_forward is None
        return is_ours and not gate.replaced_in(type(self.module), ("forward",))

    def eagerly(self, args: Any, kwargs: Any) -> Any:
        is_covered = self.runs_drop_in()
        if torch.compiler.is_dynamo_compiling() and (is_covered or self._has_our_forward()):
            args, kwargs = arguments.for_our_layer(args, kwargs)
        if is_covered:
            return type(self.drop_in).forward(self.drop_in, *args, **kwargs)
        if self.own_forward is not None:
            return self.own_forward(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)


def conversion_of(module: nn.Module) -> Optional[Conversion]:
    return module.__dict__.get("_frontgi")


#: In a copy whose ``forward`` wraps ours: the one that ours calls in its turn, or None for the class's.
_BENEATH = "_frontgi_beneath"


def _bare(module: Any, cls: Optional[type] = None) -> Any:
    """A shallow copy without what ``attach`` has added."""
    conversion, state = conversion_of(module), dict(module.__dict__)
    if conversion is not None:
        for name in ("_frontgi", *_METHODS):
            state.pop(name, None)
        if getattr(state.get("forward"), "__func__", None) is conversion.forward:
            del state["forward"]
            state |= {} if conversion.own_forward is None else {"forward": conversion.own_forward}
        elif "forward" in state:  # the user's wrapper, which may call ours
            state[_BENEATH] = conversion.own_forward
    return _sharing(cls or type(module), state)


def _reduce(self: Any, protocol: int) -> tuple[Any, ...]:
    make, given, *rest = _bare(self).__reduce_ex__(max(protocol, 2))
    has_state = bool(rest) and rest[0] is not None
    return rebuilt, (make, given, tuple(self._frontgi.options), has_state), *rest


def rebuilt(make: Any, given: Any, options: Any, awaits_state: bool) -> Any:
    """Pickles of converted models name this function."""
    module = make(*given)

    def set_state(state: Any) -> None:
        del module.__dict__["__setstate__"]
        module.__setstate__(state)
        attach(module, Options(*options))

    if awaits_state:
        module.__dict__["__setstate__"] = set_state
    else:
        attach(module, Options(*options))
    return module


def _deepcopy(self: Any, memo: dict[int, Any]) -> Any:
    bare = _bare(self)
    memo.setdefault(id(memo), []).append(bare)  # its id must stay its own
    made = memo[id(self)] = bare.__deepcopy__(memo)
    attach(made, self._frontgi.options)
    return made


def _replicate(self: Any) -> Any:
    """``DataParallel`` makes one at every call, so it is never captured."""
    replica = _bare(self)._replicate_for_data_parallel()
    attach(replica, self._frontgi.options._replace(capture=False))
    return replica


def _scriptable(self: Any, memo: Optional[dict[int, Any]] = None) -> Any:
    """TorchScript reads classes, so it gets a copy of the tree in which the drop-ins have theirs."""
    memo = {} if memo is None else memo
    if id(self) in memo or not any(map(conversion_of, self.modules())):
        return memo.get(id(self), self)
    conversion = conversion_of(self)
    is_covered = conversion is not None and conversion.runs_drop_in()
    cls = type(conversion.drop_in) if conversion and is_covered else gate.class_of(self)
    made = memo[id(self)] = _bare(self, cls)
    made._modules = copy.copy(self._modules)
    for name, child in self._modules.items():
        made._modules[name] = None if child is None else _scriptable(child, memo)
    if is_covered:
        made._finish_conversion()
    return made.__prepare_scriptable__() if hasattr(made, "__prepare_scriptable__") else made


_METHODS: dict[str, Any] = {
    "__reduce_ex__": _reduce,
    "__deepcopy__": _deepcopy,
    "_replicate_for_data_parallel": _replicate,
    "__prepare_scriptable__": _scriptable,
}


def attach(module: nn.Module, options: Options) -> None:
    """A module that is converted already only takes the options."""
    if options.dropout:
        eager_dropout.install()
    state = module.__dict__
    if (conversion := conversion_of(module)) is None:
        is_wrapped = _BENEATH in state
        own_forward = state.pop(_BENEATH, state.get("forward"))
        conversion = state["_frontgi"] = Conversion(module, options, own_forward)
        if not is_wrapped:
            state["forward"] = MethodType(conversion.forward, module)
        for name, method in _METHODS.items():
            if name != "__deepcopy__" or hasattr(type(module), name):
                state[name] = MethodType(method, module)
    if conversion.options != options:
        conversion.options, conversion.guard = options, Guard()
    conversion.find_drop_in()
