"""Every private name of torch that capture needs. They are looked up late, as Dynamo is slow to import."""

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any
from unittest import mock

import torch

_find = pkgutil.resolve_name

_is_alias_of = _find("torch._C:_is_alias_of")

DYNAMO, LOG_OF_FAKE_TENSORS = "torch._dynamo", "torch._subclasses.fake_tensor"

#: Dynamo's settings while it reads a model. They keep it from assuming what a user may change.
_SETTINGS = {
    "skip_nnmodule_hook_guards": False,
    "skip_fsdp_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "record_runtime_overhead": False,
    "trace_numpy": False,
    "specialize_float": True,
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    "optimize_ddp": False,
    "suppress_errors": False,
    "recompile_limit": 64,
}


def _guard_any_alias(source: Any, earlier: Any) -> Any:
    """Dynamo reads one object under two names as one, but does not guard that if just one is global."""
    guards = _find("torch._dynamo:guards")
    if (guard := guards.make_dupe_guard(source, earlier)) or not earlier or earlier == source:
        return guard
    return functools.partial(guards.GuardBuilder.DUPLICATE_INPUT, source_b=earlier)


@contextlib.contextmanager
def reading(leaves: Iterable[Callable[..., Any]]) -> Iterator[None]:
    """Within it, Dynamo records a call of one of ``leaves``, and does not read that function."""
    allowed = _find("torch._dynamo.trace_rules:_allowed_callable_ids")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_find("torch._dynamo.convert_frame:compile_lock"))
        stack.enter_context(_find("torch._dynamo:config").patch(_SETTINGS))
        stack.enter_context(_find("torch.fx.experimental:_config").patch(use_duck_shape=False))
        builder = _find("torch._dynamo.variables:builder")
        stack.enter_context(mock.patch.object(builder, "make_dupe_guard", _guard_any_alias))
        for leaf in leaves:
            allowed.add(id(leaf))
            stack.callback(allowed.remove, id(leaf))
        yield


def compiling(function: Callable[..., Any], backend: Any, keep_guards: Any) -> Callable[..., Any]:
    """``torch.compile`` with ``fullgraph``, which would also import Inductor."""
    optimize = _find("torch._dynamo:optimize")
    return optimize(backend, nopython=True, dynamic=True, guard_filter_fn=keep_guards)(function)


def without_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs what has been compiled for it if that fits the call, and otherwise the function itself."""
    return _find("torch._dynamo:run")(function)


def forget_compiled(function: Any) -> None:
    _find("torch._C:_dynamo.eval_frame.reset_code")(function.__code__)


def dictionary_versions() -> Callable[[Any], int]:
    """Gives a number that changes whenever a dictionary does."""
    return _find("torch._C:_dynamo.guards.dict_version")


def graph_being_read() -> Any:
    return _find("torch._dynamo.symbolic_convert:InstructionTranslator").current_tx().output.graph


def code_read() -> list[CodeType]:
    return _find("torch._guards:TracingContext").get().traced_code


def tracing_with(fake: Any) -> contextlib.ExitStack:
    """The modes under which torch's own compiler traces such tensors."""
    stack = contextlib.ExitStack()
    stack.enter_context(fake.fake_mode)
    stack.enter_context(_find("torch._dispatch.python:enable_python_dispatcher")())
    return stack


def without_function_modes() -> Any:
    """Under one, some of torch's functions lose an argument, as ``l1_loss`` does its ``weight``."""
    return _find("torch._C:DisableTorchFunction")()


def define_script(source: str) -> Any:
    unit = _find("torch._C:CompilationUnit")()
    unit.define(source, {"torch": torch}.get)
    return unit


def schema_of(op: Any) -> Any:
    return op._schema


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return _is_alias_of(first, second)


#: Within backward: whether it may be run again.
keeps_graph = _find("torch._C:_autograd._get_current_graph_task_keep_graph")

#: Whether TorchScript's interpreter optimises, in this thread.
optimises = _find("torch._C:_get_graph_executor_optimize")
set_optimises = _find("torch._C:_set_graph_executor_optimize")


def guards_hold(symbols: Any, sizes: Any) -> bool:
    """Whether what a graph assumes of its ``symbols`` is true of ``sizes``, which may be symbolic too."""
    return bool(symbols[0].node.shape_env.evaluate_guards_for_args(symbols, sizes))


def hint(size: Any) -> int:
    """A symbolic size in the call that is being read, without assuming that it stays."""
    return size if isinstance(size, int) else size.node.hint or 0
