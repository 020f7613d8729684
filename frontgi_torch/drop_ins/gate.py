"""Decides what is plain. To fuse a module is to read its weights without calling it, so everything
that the call would have run must be known, by its structure, to be what its makers wrote.

Each ``why_not_`` function gives the end of a sentence about its argument, or "" if that is plain.
"""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import nn

from frontgi_torch.ops.activations import ACTIVATIONS
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.cuda import why_no_kernels
from frontgi_torch.ops.core.internals import NEUTRAL_MODES, PLAIN_TENSORS
from frontgi_torch.ops.edges import FLOATS

LAZY = "is lazy, and takes its size in its first call"
SPARSE = "is not dense"

MAKERS = ("torch", "torch_geometric", "dgl", "frontgi_torch")
_CALL = ("forward", "__call__")

# The functions of torch.nn.functional that a module's forward looks up when it runs.
_FUNCTIONS_OF = {
    "Linear": "linear",
    **{each.module.__name__: each.function for each in ACTIVATIONS.values() if each.function},
    "LayerNorm": "layer_norm",
    "BatchNorm1d": "batch_norm",
    "BatchNorm": "batch_norm",
    "Dropout": "dropout",
    "MLP": "dropout",
}
# Those of them that call a function of the same name in torch.
_ALSO_IN_TORCH = ("relu", "layer_norm", "batch_norm")


def pyg_class(name: str) -> Any:
    """PyG's class of this name. If PyG is not imported, no module can be one."""
    return getattr(sys.modules.get("torch_geometric.nn"), name, None)


def is_proxy(module: Any) -> bool:
    return isinstance(module, internals.ModuleProxy)


def _own_class(module: Any) -> type:
    """``torch.export`` wraps every module in a proxy subclass once one of them is shared."""
    cls = type(module)
    return cls.__bases__[-1] if issubclass(cls, internals.ModuleProxy) else cls


def class_of(module: Any) -> type:
    """For one of our classes that does just what a peer's does, it is the peer's."""
    cls = _own_class(module)
    return cls.__dict__.get("_stands_for", cls)


def _names_of(cls: type) -> tuple[str, ...]:
    return tuple([f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__])


_remembered_names = lru_cache(maxsize=512)(_names_of)


def known_names(cls: type) -> tuple[str, ...]:
    """The package and name of a class and each of its bases, which can be told without importing."""
    return _names_of(cls) if torch.compiler.is_dynamo_compiling() else _remembered_names(cls)


def _is_as_written(owner: Any, name: str, function: Any) -> bool:
    """Whether ``function`` is the one that the makers of ``owner`` defined under ``name``.

    ``functools.wraps`` can copy a function's names, but not the globals that it runs in.
    """
    if type(function) is BuiltinFunctionType:
        return function.__name__ == name
    if type(function) is not FunctionType:
        return False
    home = function.__globals__.get("__name__", "")
    if name in ("propagate", "edge_updater"):  # PyG generates these for each class
        generated = home.endswith(f"_{name}") and function.__qualname__ == name
        return generated or home == "torch_geometric.nn.conv.message_passing"
    expected = name
    if isinstance(owner, type):
        definer = next(base for base in owner.__mro__ if name in vars(base))
        expected = f"{definer.__name__}.{name}"
    # Module's __call__ goes by another name, and export puts its tracer's in its place.
    has_its_name = expected in (function.__qualname__, "Module.__call__")
    return has_its_name and _package_of(function) in MAKERS


@lru_cache(maxsize=512)
def _first_replaced(owner: Any, names: tuple[str, ...], functions: tuple[Any, ...]) -> str:
    pairs = zip(names, functions, strict=True)
    return next((name for name, f in pairs if not _is_as_written(owner, name, f)), "")


@torch.compiler.assume_constant_result
def _is_replaced_while_compiling(owner: Any, name: str, function: Any) -> bool:
    return not _is_as_written(owner, name, function)


@cache
def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names) if len(names) > 1 else lambda owner: (getattr(owner, names[0]),)


def replaced_in(owner: Any, names: tuple[str, ...]) -> str:
    """The first of these functions of a class or a Python module that is not as written."""
    if torch.compiler.is_dynamo_compiling():  # it guards each function that it sees us read
        for name in names:
            if _is_replaced_while_compiling(owner, name, getattr(owner, name)):
                return name
        return ""
    try:
        return _first_replaced(owner, names, _getter(names)(owner))
    except (AttributeError, TypeError):  # one is gone, or has been replaced by something unhashable
        return next(n for n in names if not _is_as_written(owner, n, getattr(owner, n, None)))


def why_not_methods(module: nn.Module, names: tuple[str, ...]) -> str:
    cls, own = _own_class(module), module.__dict__
    if name := replaced_in(cls, names):
        return f"has {name} replaced in its class"
    for name in names:
        if name in own and not _is_rebound(module, name, own[name]):
            return f"has {name} replaced"
    return ""


def _is_rebound(module: nn.Module, name: str, method: Any) -> bool:
    """PyG's explainers, and tools that undo a patch, leave the class's method on the instance.

    If that was before the layer became ours, it is the one that PyG generated for a base.
    """
    conversion = module.__dict__.get("_frontgi")
    if not isinstance(method, MethodType):
        return False
    if method.__self__ is not (module if conversion is None else conversion.module):
        if torch.compiler.is_dynamo_compiling() or vars(method.__self__) is not module.__dict__:
            return False
    cls, function = _own_class(module), method.__func__
    if conversion is not None and function is conversion.forward:
        return conversion.own_forward is None  # and so it calls the class's
    generated = [vars(base).get(f"_jinja_{name}") for base in cls.__mro__]
    return function is getattr(cls, name) or function in generated


def why_not_now() -> str:
    """A whole sentence about the calling thread, since a torch function mode sees every call."""
    for mode in internals.function_modes() if internals.count_function_modes() else ():
        cls = type(mode)
        if (cls.__module__, cls.__name__) not in NEUTRAL_MODES:
            return f"the torch function mode {cls.__name__} is active"
    return ""


def why_not_module(module: Any, *classes: Any) -> str:
    """Plain if it is exactly one of ``classes``, and calling it would run that ``forward`` alone."""
    own = _own_class(module)
    if (cls := own.__dict__.get("_stands_for", own)) not in classes:
        return f"is a {cls.__name__}"
    for hooks in internals.MODULE_HOOKS:
        if getattr(module, hooks, True):
            return "has a hook"
    if internals.has_global_hooks():
        return "is watched by a global hook"
    function = _FUNCTIONS_OF.get(cls.__name__)
    if function is not None and replaced_in(F, (function,)):
        return f"calls a replaced torch.nn.functional.{function}"
    if function in _ALSO_IN_TORCH and replaced_in(torch, (function,)):
        return f"calls a replaced torch.{function}"
    if cls is not own and replaced_in(cls, _CALL):
        return "has forward replaced in its class"
    return why_not_methods(module, _CALL)


def _why_not_device(device: torch.device) -> str:
    if device.type != "cuda":
        return f"is on {device.type}"
    why = why_no_kernels(device.index)
    return why and f"is on {device}, and {why}"


def why_not_tensor(tensor: Any, shape: Optional[tuple[int, ...]] = None) -> str:
    """Plain if it is a dense tensor of floats, of ``shape`` if that is given."""
    if type(tensor) not in PLAIN_TENSORS:
        return f"is a {type(tensor).__name__}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return SPARSE
    if tensor.dtype not in FLOATS:
        return f"has dtype {tensor.dtype}"
    if not tensor.is_cpu and (why := _why_not_device(tensor.device)):
        return why
    if shape is not None and tensor.shape != shape:
        return f"has shape {list(tensor.shape)} in place of {list(shape)}"
    return ""


def why_not_linear(module: Any, fuses_bias: bool = True) -> str:
    if why := why_not_module(module, nn.Linear, pyg_class("Linear")):
        # Read as an attribute, it would run a parametrisation.
        weight = getattr(module, "_parameters", {}).get("weight")
        return LAZY if isinstance(weight, nn.UninitializedParameter) else why
    weight, bias = module.weight, module.bias
    if why := why_not_tensor(weight) or ("" if weight.dim() == 2 else "is not a matrix"):
        return f"has a weight that {why}"
    if bias is None:
        return ""
    if not fuses_bias:
        return "has a bias"
    why = why_not_tensor(bias, weight.shape[:1])
    return why and f"has a bias that {why}"


def why_not_batch_norm(module: Any) -> str:
    if why := why_not_module(module, nn.BatchNorm1d):
        return why
    for name in ("weight", "bias", "running_mean", "running_var"):
        tensor = getattr(module, name)
        if tensor is not None and (why := why_not_tensor(tensor, (module.num_features,))):
            return f"has a {name} that {why}"
    return ""


def is_relu_function(function: Any) -> bool:
    is_named = function is torch.relu or function is F.relu
    return is_named and not (replaced_in(torch, ("relu",)) or replaced_in(F, ("relu",)))


def is_relu(activation: Any) -> bool:
    if isinstance(activation, nn.Module):
        return not why_not_module(activation, nn.ReLU)
    return is_relu_function(activation)


def _package_of(function: FunctionType) -> str:
    return function.__globals__.get("__name__", "").partition(".")[0]
