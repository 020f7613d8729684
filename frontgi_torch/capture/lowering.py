"""Traces a captured graph and its backward into torch's and our operators.

The derivatives are the ones that eager calls use, and backward keeps what their nodes would keep.
"""

import contextlib
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from frontgi_torch.capture import internals, script
from frontgi_torch.capture.passes import cleaning
from frontgi_torch.capture.passes.nodes import value_of
from frontgi_torch.graph import shared
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core import internals as torchs
from frontgi_torch.ops.core.tracing import thread

aten = torch.ops.aten


class NotLowered(Exception):
    """Why a graph cannot be a native program, as a clause that follows "because"."""


@dataclass
class Lowered:
    prepare: Callable[..., Any]  # converts the graphs, which are kept between calls
    body: fx.GraphModule  # all the rest, from what that gives
    forward: Any  # gives the outputs, then the tensors and the sizes that backward takes
    backward: Any  # takes those and a gradient; None if nothing has one
    source: str
    operators: int
    autocast: Callable[[], Any]
    variables: list[int]  # the inputs that the forward pass reads and does not change
    outputs: int
    sizes_from: int
    result: int  # the one output that has a gradient
    constants: list[int]  # the other tensors among them
    aliases: list[int]  # those that are views, or share memory with another

    def outputs_among(self, results: Any) -> list[Any]:
        """Each as a tensor of its own. Torch would not let the user change a view in place."""
        outputs = [*results[: self.outputs]]
        for at in self.aliases:
            outputs[at] = outputs[at].detach()
        return outputs

    def run(self, function: Any, arguments: Any) -> Any:
        if cuda.KERNELS is not None:
            cuda.share_settings(cuda.KERNELS)
        with torchs.below_autograd(), torchs.without_autocast():
            return script.call(function, arguments)


def _part(nodes: Iterable[fx.Node], inputs: list[fx.Node], outputs: Any) -> fx.Graph:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(tuple(outputs), copies.__getitem__))
    return graph


def _taken_from(earlier: Iterable[fx.Node], later: Iterable[fx.Node]) -> list[fx.Node]:
    users = set(later)
    return [node for node in earlier if not users.isdisjoint(node.users)]


def _is_size(value: Any) -> bool:
    return isinstance(value, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool))


def _without_conversions(graph: fx.Graph) -> tuple[fx.Graph, fx.Graph]:
    """The conversions of the graphs that are inputs, and the rest."""
    inputs, end = graph.find_nodes(op="placeholder"), graph.output_node()
    first: list[fx.Node] = []
    rest: list[fx.Node] = []
    ready = set(inputs)
    for node in graph.nodes:
        if node.op.startswith("call"):
            is_shared = node.target in (shared.shared_graph, shared.shared_norm)
            is_field = node.target is operator.getitem and isinstance(value_of(node.args[0]), tuple)
            is_size = node.target in ("size", operator.add, operator.sub) and _are_sizes(
                value_of(node)
            )
            if (is_shared or is_field or is_size) and ready.issuperset(node.all_input_nodes):
                ready.add(node)
            (first if node in ready else rest).append(node)
    passed = _taken_from([*inputs, *first], [*rest, end])
    conversions = _part(first, inputs, passed)
    for node in conversions.find_nodes(op="call_function", target=operator.getitem):
        with conversions.inserting_before(node):  # a Graph's own indexing looks at who is calling
            node.update_arg(0, conversions.call_function(tuple, node.args[:1]))
    return conversions, _part(rest, passed, end.args[0])


def _are_sizes(value: Any) -> bool:
    return _is_size(value) or (isinstance(value, tuple) and all(map(_is_size, value)))


def _fresh(value: Any) -> Any:
    if not isinstance(value, Tensor):
        if not _is_size(value):
            raise NotLowered(f"it takes a {type(value).__name__}")
        return value
    made = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
    return made.requires_grad_(value.requires_grad)


def _trace(body: fx.GraphModule, found: dict[str, Any]) -> fx.Graph:
    """Both directions as one graph. Backward begins with an empty tensor in its gradient's place."""

    def both(*inputs: Any) -> Any:
        has_gradients = torch.is_grad_enabled()
        with internals.without_function_modes(), torch.set_grad_enabled(has_gradients):
            outputs = found["outputs"] = body.forward(*inputs)
            if torch.is_grad_enabled() != has_gradients:
                raise NotLowered("it leaves the gradient mode changed")
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        results = [out for out in outputs if isinstance(out, Tensor)]
        if any(internals.share_memory(out, each) for out in results for each in tensors):
            raise NotLowered("it returns a view of an input")
        results = [out for out in results if out.requires_grad]
        if len(results) > 1:  # one node would hide how they depend on each other
            raise NotLowered("more than one of its results has a gradient")
        if not results:
            return outputs, ()
        leaves = [each for each in tensors if each.requires_grad]
        with torchs.without_autocast():
            grad = aten.empty_like.default(
                results[0].detach(), memory_format=torch.contiguous_format
            )
            grads = iter(torch.autograd.grad(results, leaves, grad, allow_unused=True))
        wanted = [getattr(each, "requires_grad", False) for each in inputs]
        return outputs, (grad, *[next(grads) if wants else None for wants in wanted])

    values = [value_of(node) for node in body.graph.find_nodes(op="placeholder")]
    tensors = [value for value in values if isinstance(value, Tensor)]
    if not tensors:
        raise NotLowered("it takes no tensor")
    was_cached = torch.is_autocast_cache_enabled()
    with internals.tracing_with(tensors[0]), torch.autograd.set_multithreading_enabled(False):
        try:
            thread.lowers = True
            torch.set_autocast_cache_enabled(False)
            return make_fx(both)(*map(_fresh, values)).graph
        finally:
            thread.lowers = False
            torch.set_autocast_cache_enabled(was_cached)


def _present_autocast(kinds: set[str]) -> Callable[[], Any]:
    states = [(k, torch.get_autocast_dtype(k), torch.is_autocast_enabled(k)) for k in kinds]

    def enter() -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for state in states:
            stack.enter_context(torch.autocast(*state))
        return stack

    return enter


def _require_same_effects(graph: fx.Graph) -> None:
    for node in graph.nodes:
        value = value_of(node.args[0]) if node.target is aten.native_dropout.default else None
        if value is not None and value.is_cpu:
            raise NotLowered("torch would draw one of its masks in another order")
        value = value_of(node)
        if isinstance(value, Tensor) and value.is_cuda and cuda.why_no_kernels(value.get_device()):
            raise NotLowered("the kernels cannot run on its GPU")


# Tracing adds these for its own sake.
_HINTS = ("_assert_tensor_metadata", "sym_constrain_range")


def _require_none_dropped(graph: fx.Graph) -> None:
    """TorchScript drops a call that no result needs, even if it draws or raises."""
    needed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
        elif cleaning.is_random(node):
            raise NotLowered("it draws random numbers that it does not use")
        elif cleaning.only_checks(node) and node.target not in script.ASSERTIONS:
            if not any(hint in str(node.target) for hint in _HINTS):
                raise NotLowered(f"it calls {node.target}")


def _is_alias(outputs: Any, place: int) -> bool:
    out, others = outputs[place], [*outputs[:place], *outputs[place + 1 :]]
    return internals.is_view(out) or any(
        isinstance(other, Tensor) and internals.share_memory(out, other) for other in others
    )


def _lower(module: fx.GraphModule) -> Lowered:
    prepare, body = (fx.GraphModule(module, part) for part in _without_conversions(module.graph))
    found: dict[str, Any] = {}
    graph = _trace(body, found)
    _require_same_effects(graph)
    count, inputs = len(found["outputs"]), graph.find_nodes(op="placeholder")
    results: Any = torchs.leaves_of(graph.output_node().args[0])
    graph.output_node().args = (tuple(results),)
    cleaning.clean(graph)
    _require_none_dropped(graph)
    results = torchs.leaves_of(graph.output_node().args[0])
    outputs, grad, grads = results[:count], results[count : count + 1], results[count + 1 :]

    calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    split = calls.index(grad[0]) if grad else len(calls)
    later: list[fx.Node] = []
    first, ready = calls[:split], {*inputs, *calls[:split]}
    for node in calls[split + 1 :]:  # a size is found early, so that it keeps no tensor alive
        if _is_size(value_of(node)) and ready.issuperset(node.all_input_nodes):
            ready.add(node)
        (first if node in ready else later).append(node)
    needed = {used for node in later for used in node.all_input_nodes} | {*grads}
    kept = [node for node in (*inputs, *first) if node in needed]
    tensors = [node for node in kept if isinstance(value_of(node), Tensor)]
    kept = tensors + [node for node in kept if node not in tensors]

    sources = [script.source_of("forward", inputs, first, [*outputs, *kept])]
    sources += [script.source_of("backward", [*kept, *grad], later, grads)] * len(grad)
    unit = internals.define_script("\n".join(sources))
    given = [value_of(node) for node in inputs]
    kinds = {value.device.type for value in given if isinstance(value, Tensor)}
    places = [at for at, out in enumerate(found["outputs"]) if isinstance(out, Tensor)]
    result = [at for at in places if found["outputs"][at].requires_grad]
    return Lowered(
        prepare.forward,
        body,
        unit.forward,
        unit.backward if grad else None,
        "\n".join(sources),
        sum(map(script.is_operator, first + later)),
        _present_autocast(kinds),
        [
            at
            for at, value in enumerate(given)
            if isinstance(value, Tensor) and (value.dim() > 0 or value.is_floating_point())
        ],
        count,
        count + len(tensors),
        result[0] if result else -1,
        [at for at in places if at not in result],
        [at for at in places if _is_alias(found["outputs"], at)],
    )


def lower(module: fx.GraphModule) -> Lowered:
    try:
        return _lower(module)
    except NotLowered:
        raise
    except Exception as error:  # from Python, the same calls are still right
        first_line = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise NotLowered(f"they cannot be traced: {first_line}") from error
