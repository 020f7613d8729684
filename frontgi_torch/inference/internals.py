"""Every private name of torch that ``infer`` needs. Each is looked up when it is used."""

import contextlib
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import MethodType
from typing import Any

import torch


def _find(name: str) -> Any:
    return attrgetter(name)(torch)


def without_memory(cls: type, shape: list[int], strides: list[int], like: torch.Tensor) -> Any:
    with torch.inference_mode(False):  # an inference tensor cannot be a view of an ordinary one
        make = _find("Tensor._make_wrapper_subclass")
        made = make(cls, shape, strides, dtype=like.dtype, device=like.device)
    forbid_reading(made)
    return made


def forbid_reading(tensor: torch.Tensor) -> None:
    """Native code that asks for its address gets an error."""
    _find("_C._set_throw_on_mutable_data_ptr")(tensor)


def call_plainly(function: Any, args: Any, kwargs: Any) -> Any:
    with _find("_C.DisableTorchFunctionSubclass")():
        return function(*args, **kwargs)


def parameters(op: Any) -> tuple[dict[str, Any], list[str]]:
    """Its parameters with their defaults, and those that it writes into."""
    specs = op._schema.arguments
    return {s.name: s.default_value for s in specs}, [s.name for s in specs if s.is_write]


def is_composite(op: Any) -> bool:
    return _find("_C._dispatch_has_kernel_for_dispatch_key")(op.name(), "CompositeImplicitAutograd")


def decomposed(op: Any, call: dict[str, Any]) -> Any:
    """By the native kernel, whose results alias as in eager mode. Those in Python may not."""
    return op._op_dk(_find("_C.DispatchKey.CompositeImplicitAutograd"), **call)


@contextlib.contextmanager
def intercepting(handler: Callable[..., Any]) -> Iterator[None]:
    """Gives it this thread's operators, before autograd takes them apart, and compiles nothing."""
    mode = _find("utils._python_dispatch.TorchDispatchMode")()
    mode.__torch_dispatch__ = MethodType(lambda _, *call: handler(*call), mode)
    # A compiled function that meets a mode is never compiled again, and a stance holds for all
    # threads. Within a fake kernel, which is one thread's state, it simply runs eagerly.
    context = _find("_guards.TracingContext")(_find("_subclasses.FakeTensorMode")())
    context.fake_mode.in_kernel_invocation = True
    with _find("_guards.tracing")(context), _find("_C._AutoDispatchBelowAutograd")():
        _find("_C._push_on_torch_dispatch_stack")(mode)  # entering it would set global flags
        try:
            yield
        finally:
            _find("_C._pop_torch_dispatch_stack")(None)


def uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)
