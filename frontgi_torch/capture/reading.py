"""Has Dynamo read a module's ``forward`` as one graph, or not at all.

A graph break would leave Dynamo's marks on code that the user's own ``torch.compile`` shares. So it
reads from an entry function that belongs to this module alone. Nothing runs while it reads, so a
failure has no side effects.
"""

import dis
import logging
import threading
import warnings
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, Optional

import torch
from torch import Tensor, fx, nn

from frontgi_torch.capture import arguments, internals, passes, pruning
from frontgi_torch.capture.hidden_writes import hidden_write
from frontgi_torch.capture.passes.nodes import note_versions, was_changed
from frontgi_torch.capture.program import Program, is_count
from frontgi_torch.capture.watch import Watch, patch_within, patched_method, pygs_hooks
from frontgi_torch.drop_ins import notes
from frontgi_torch.functional import (
    aggregation,
    attention,
    by_row,
    dense,
    hops,
    layers,
    messaging,
)
from frontgi_torch.graph import shared
from frontgi_torch.ops import spared
from frontgi_torch.ops.core.tracing import thread

#: Dynamo records calls of these, so that they still choose their operators by the sizes of each call.
LEAVES = (
    *(shared.shared_graph, shared.shared_norm, spared.spared, dense.run, dense.aggregate_into),
    *(layers.gcn, layers.promoted_gcn, layers.sgc, layers.sage, layers.gin),
    *(aggregation.propagate, aggregation.readout, by_row.linear, by_row.promoted),
    *(attention.attend, messaging.reduced, hops.teleporting),
)

#: A model with more calls than this has a long loop, which is too slow to read.
MOST_NODES = 1500

#: By their keys. Torch 2.11's Dynamo cannot give a module to a function that it calls for real.
CONVERSIONS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

#: What a call gives if no program fits it.
MISS = object()

# Where these ask whether they are being compiled, both answers give the same values.
_MAY_ASK_IF_COMPILING = (
    "torch_geometric",
    "frontgi_torch",
    "nn/modules/module.py",
    "nn/functional.py",
)
# The caches and exception handlers of these change no result.
_LIBRARIES = ("torch", "torch_geometric", "dgl", "frontgi_torch")
_CATCHES = {"CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH"}


class Refusal(Exception):
    """Its text is the end of a sentence. It ``lasts`` unless another call might be captured."""

    def __init__(self, why: str, lasts: bool = True) -> None:
        super().__init__(why)
        self.why, self.lasts = why, lasts

    def __str__(self) -> str:
        return self.why  # Dynamo adds the user's stack to the arguments


class _Reading(threading.local):
    #: Makes what Dynamo will call, from the rewritten graph.
    finish: Optional[Callable[[fx.GraphModule], Any]] = None
    refusal: Optional[Refusal] = None
    #: Whether an OpaqueMatrix stands in for a sparse matrix.
    has_stand_ins = False
    #: The converted modules whose calls it has read.
    met: list[nn.Module]
    #: All the modules that it has looked at. It starts empty for a layer that is being recorded.
    seen: list[nn.Module]


_reading = _Reading()


def _refuse(why: str, lasts: bool = True) -> None:
    _reading.refusal = Refusal(why, lasts)
    raise _reading.refusal


@torch.compiler.assume_constant_result
def _begin(has_stand_ins: bool) -> None:
    """Counts the graph's nodes as they come, and notes in which layer each was made."""
    graph, thread.layers, _reading.met = internals.graph_being_read(), (), []
    create, _reading.has_stand_ins = graph.create_node, has_stand_ins

    def create_node(op: str, *args: Any, **kwargs: Any) -> fx.Node:
        if len(graph.nodes) > MOST_NODES and op.startswith("call") and _reading.finish:
            _refuse(f"it makes more than {MOST_NODES:,} calls of torch")
        node = create(op, *args, **kwargs)
        node.meta["layer"] = id(thread.layers[-1]) if thread.layers else 0
        note_versions(node)
        return node

    graph.create_node = create_node


@torch.compiler.assume_constant_result
def refuse_call(why: str) -> None:
    """For code that Dynamo reads. Unlike an exception there, the model cannot catch it."""
    _refuse(why, lasts=False)


@torch.compiler.assume_constant_result
def is_ours() -> bool:
    return _reading.finish is not None


@torch.compiler.assume_constant_result
def _enter(key: str) -> None:
    module = CONVERSIONS[key].module
    layer = module._frontgi.drop_in if module._frontgi.runs_drop_in() else module
    if not getattr(layer, "_can_be_captured", lambda: True)():
        _refuse(f"its {type(module).__name__} is faster outside a program")
    notes.forget_last_call(module)
    thread.layers += (module,)
    _reading.met.append(module)


def enter(module: Any) -> None:
    """Dynamo calls this and ``leave`` around each converted module that it reads."""
    if is_ours():
        _enter(module._frontgi.key)


@torch.compiler.assume_constant_result
def leave() -> None:
    thread.layers = thread.layers[:-1]


def _entry(conversion: Any, args: Any, kwargs: Any, has_stand_ins: bool) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return MISS
    _begin(has_stand_ins)
    enter(conversion.module)
    return conversion.eagerly(args, kwargs)


def _require_faithful(graph: fx.Graph) -> None:
    """Refuses what Dynamo would run in another way than Python does."""
    for code in internals.code_read():
        if _reading.has_stand_ins and arguments.may_tell_apart(code):
            _refuse(f"it is given a sparse matrix, whose type its {code.co_name} may look at")
        names = {*code.co_names}
        if {"DGLGraph", "DGLHeteroGraph"} & names and {"type", "__class__"} & names:
            if "/frontgi_torch/" not in code.co_filename:
                _refuse(f"its {code.co_name} may look at the exact class of a DGLGraph")
        asks = {"is_compiling", "is_dynamo_compiling"} & names
        is_generated = {"_propagate_forward_hooks", "_edge_update_forward_hooks"} & names
        if (
            asks
            and not is_generated
            and not any(home in code.co_filename for home in _MAY_ASK_IF_COMPILING)
        ):
            _refuse(f"its {code.co_name} asks whether it is being compiled")
    if name := patched_method():
        _refuse(f"Tensor.{name} is replaced", lasts=False)
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module") or "higher_order" in str(
            getattr(node.target, "__module__", "")
        ):
            _refuse("it has a checkpoint, an autograd Function or a hook on a tensor")
        if why := hidden_write(node):
            _refuse(why)
        if name := patch_within(node.target):
            _refuse(f"torch's {name} is replaced", lasts=False)
        value = node.meta.get("example_value")
        if isinstance(value, Tensor) and not hasattr(value, "fake_mode"):
            _refuse(f"it works on a {type(value).__name__}")


def _require_same_errors(graph: fx.Graph) -> None:
    """After an error, a call is repeated eagerly. It cannot be if it has already changed an input."""
    changed = [*filter(was_changed, graph.find_nodes(op="placeholder"))]
    if not all(map(is_count, changed)) and any(
        "assert_async" in str(n.target) for n in graph.nodes
    ):
        _refuse("it changes one of its inputs, and has an assert")
    for code in internals.code_read() if changed else ():
        is_users = not any(f"/{name}/" in code.co_filename for name in _LIBRARIES)
        if is_users and _CATCHES & {each.opname for each in dis.get_instructions(code)}:
            _refuse(f"it changes one of its inputs, and its {code.co_name} catches exceptions")


def _backend(module: fx.GraphModule, inputs: Any) -> Any:
    finish, _reading.finish, thread.layers = _reading.finish, None, ()
    assert finish is not None
    _require_faithful(module.graph)
    _require_same_errors(module.graph)
    for node in module.graph.nodes:  # Dynamo holds the program, which so must not hold the model
        for key in ("nn_module_stack", "source_fn_stack"):
            node.meta.pop(key, None)
    passes.rewrite(module, is_recorded=not _reading.seen)
    program = finish(module)
    thread.captures = False
    return program


def _keep(guards: list[Any]) -> list[bool]:
    _reading.seen += {
        id(g.value): g.value for g in guards if isinstance(g.value, nn.Module)
    }.values()
    if any(hooks for module in _reading.seen for hooks in pygs_hooks(module)):
        _refuse("one of its layers has a hook on its messages", lasts=False)
    if _reading.has_stand_ins and any(
        arguments.is_renamed_type_test(g.name, g.value) for g in guards
    ):
        _refuse("it is given a sparse matrix, whose type it may look at")
    for cache in (g.value for g in guards if hasattr(type(g.value), "cache_info")):
        if str(cache.__module__).partition(".")[0] not in _LIBRARIES:
            _refuse(
                f"Dynamo would ignore the cache of its {getattr(cache, '__name__', 'function')}"
            )
    return [*map(pruning.can_fail, guards)]


def _first_line(error: BaseException) -> str:
    lines = str(getattr(error, "inner_exception", error)).strip().splitlines()
    frames = getattr(error, "real_stack", None)
    place = f", in `{frames[-1].line}`" if frames and frames[-1].line else ""
    return f"Dynamo cannot read it: {lines[0] if lines else type(error).__name__}{place}"


def _is_another_thread(record: logging.LogRecord) -> bool:
    return not hasattr(_reading, "met")


def read(
    entry: Any, finish: Any, has_begun: Callable[[], bool], seen: list[nn.Module], *call: Any
) -> Any:
    """Compiles the call and runs it. Any error before it ``has_begun`` to run is a refusal."""
    _reading.finish, _reading.refusal, _reading.met = finish, None, []
    _reading.seen = seen
    # Torch logs the error of an operator that it tries, which the eager call will then raise.
    noisy = logging.getLogger(internals.LOG_OF_FAKE_TENSORS)
    noisy.addFilter(_is_another_thread)
    try:
        thread.captures = True
        with internals.reading(LEAVES), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=internals.DYNAMO)
            return internals.compiling(entry, _backend, _keep)(*call)
    except Exception as error:
        if has_begun():
            raise
        # The user's own error may be over by the next call.
        is_users = "Observed exception" in str(error) or type(error).__name__ == "TorchRuntimeError"
        raise _reading.refusal or Refusal(_first_line(error), not is_users) from None
    finally:
        noisy.removeFilter(_is_another_thread)
        _reading.finish = _reading.refusal = None
        thread.layers, thread.captures = (), False
        del _reading.met, _reading.seen


_NAMES_OF_ENTRY = ("__name__", "__builtins__", "torch", "MISS", "_begin", "enter")


def new_entry() -> Any:
    """Dynamo keeps what it compiles with a function's code and globals, which so die with the module."""
    names = {key: globals()[key] for key in _NAMES_OF_ENTRY}
    return FunctionType(_entry.__code__.replace(), names)


def _forget(entry: Any) -> None:
    """The collector cannot see through a code object, so it would never free what Dynamo keeps there."""
    internals.forget_compiled(entry)
    entry.__globals__.clear()


class Reader:
    """A module's programs, among which Dynamo's guards choose."""

    def __init__(self) -> None:
        self._entry, self.watch = new_entry(), Watch()
        #: Takes what ``capture`` does, and runs the program that fits.
        self.lookup = internals.without_compiling(self._entry)
        #: Its one item is the program that ran last. A program holds this, and not the reader.
        self.ran: list[Optional[Program]] = [None]
        weakref.finalize(self, _forget, self._entry).atexit = False

    def capture(self, conversion: Any, *call: Any) -> Any:
        made: list[Program] = []

        def finish(module: fx.GraphModule) -> Program:
            made.append(Program(module, _reading.met, self.ran))
            return made[0]

        def has_begun() -> bool:
            return bool(made) and self.ran[0] is made[0]

        seen = [*conversion.module.modules()]
        try:
            return read(self._entry, finish, has_begun, seen, conversion, *call)
        finally:
            self.watch.add(seen)
