"""PyG's ``propagate`` on the kernels, for any layer whose ``message`` has a form that they know."""

import inspect
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from frontgi_torch import functional, internals, messaging, ops
from frontgi_torch.fusion import gate, message_source, network, notes, scope
from frontgi_torch.graph import Graph
from frontgi_torch.nn import aggregators, pyg_internals
from frontgi_torch.nn.deferred import Deferred, Form
from frontgi_torch.ops import ACTIVATIONS, Message
from frontgi_torch.ops.difference_sum import difference_sum
from frontgi_torch.ops.spared import spared

_REPLACED = ("aggregate", "_check_input", "_collect", "_lift", "_index_select", "_set_size")
_FUNCTIONS = [
    *((F, each.function) for each in ACTIVATIONS.values() if each.function),
    *((torch, name) for name in ("relu", "mul", "add", "sub")),
]


class Propagate:
    """An eager call gets ours. TorchScript and PyG look in the class, and get PyG's."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls

    def __set__(self, layer: Any, method: Any) -> None:
        layer.__dict__["propagate"] = method

    def __delete__(self, layer: Any) -> None:
        del layer.__dict__["propagate"]

    def __get__(self, layer: Any, owner: Any) -> Any:
        if layer is None:
            return self.cls.propagate
        own = layer.__dict__
        if torch.compiler.is_dynamo_compiling():  # which in torch 2.11 cannot follow __get__
            return own["propagate"] if "propagate" in own else partial(self.cls.propagate, layer)
        general = own["propagate"] if "propagate" in own else self.cls.propagate.__get__(layer)
        if torch.jit.is_tracing():
            return general
        if "propagate" in own and gate.why_not_methods(layer, ("propagate",)):
            return general
        ours = partial(_propagate, layer, general)
        ours.__module__ = general.__module__  # by which PyG knows that it has generated one
        return ours


def _is_known(callee: Any) -> bool:
    if isinstance(callee, nn.Module):
        return all(step.kind in ACTIVATIONS for step in network.steps_of(callee, ""))
    homes = [(home, name) for home, name in _FUNCTIONS if getattr(home, name) is callee]
    return callee is None or any(not gate.replaced_in(home, (name,)) for home, name in homes)


def _why_not_callees(layer: Any) -> str:
    message = type(layer).message
    if "message" in layer.__dict__:
        return "is replaced"
    reading = message_source.read(message.__code__)
    for root, *path in reading.callees:
        names = inspect.getclosurevars(message).nonlocals if message.__closure__ else {}
        start = layer if root == message.__code__.co_varnames[0] else names.get(root)
        start = message.__globals__.get(root, root) if start is None else start
        if not _is_known(reduce(lambda owner, name: getattr(owner, name, None), path, start)):
            return f"has no kernel for {'.'.join((root, *path))}"
    return ""


def why_not_class(layer: Any) -> str:
    """The reason that no hook, mode or argument will take away."""
    cls: Any = gate.class_of(layer)
    if name := next(
        (n for n in _REPLACED if getattr(cls, n) is not getattr(MessagePassing, n)), ""
    ):
        return f"it has its own {name}"
    if gate.replaced_in(cls, ("propagate",)):
        return "it has its own propagate"
    if type(cls.message) is not FunctionType:
        return "its message is not a function"
    reading = message_source.read(cls.message.__code__)
    if {f"{reading.name}_i", f"{reading.name}_j"} & {*layer.inspector.get_param_names("update")}:
        return f"its update takes {reading.name} by edge"
    return reading.why and f"its message {reading.why}"


def why_not_layer(layer: Any) -> str:
    """The reason that lies in the layer itself, whatever it is called with."""
    if why := pyg_internals.why_watched(layer) or why_not_class(layer):
        return why
    if why := gate.why_not_methods(layer, ("propagate", *_REPLACED)):
        return f"it {why}"
    if why := _why_not_callees(layer):
        return f"its message {why}"
    return aggregators.why_not_statistics(layer.aggr_module)


def twin_of(layer: Any) -> Any:
    """For a drop-in that runs PyG's ``forward``: the same layer, with this ``propagate``."""
    cls: Any = type(layer)
    twin: Any = object.__new__(scope.scoped_class(cls))
    object.__setattr__(twin, "__dict__", layer.__dict__)
    notes.TWINS[twin] = layer
    return twin


def status(layer: Any) -> str:
    """For ``conversion_report``."""
    if last_call := notes.of_last_call(layer):
        return f"swapped, but in its last call it {'; it '.join(last_call)}"
    why = why_not_layer(layer)
    return f"swapped, but it goes to PyG's own code, because {why}" if why else "swapped"


def _why_not_call(layer: Any, edge_index: Any, features: list[Any]) -> str:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return "the graph is not an edge_index"
    if edge_index.dtype not in (torch.int32, torch.int64):
        return f"edge_index is {edge_index.dtype}"
    if isinstance(edge_index, EdgeIndex) and layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX:
        return "it has its own code for an EdgeIndex"
    for x in features:
        if why := gate.why_not_tensor(x):
            return f"what it gathers {why}"
        if x.dim() < 2 or layer.node_dim not in (0, -x.dim()) or 0 in x.shape[1:]:
            return "what it gathers is not a row of channels for each node"
    return ""


def _propagate(
    layer: Any, general: Callable[..., Any], /, edge_index: Any, *args: Any, **kwargs: Any
) -> Any:
    notes.begin_call(layer)
    why = gate.why_not_now() or why_not_layer(layer)
    why = why or ("its propagate is called with positional arguments" if args else "")
    if not why and layer.flow != "source_to_target":
        # PyG's generated propagate and its general one take opposite ends of such a pair.
        has_pair = any(
            isinstance(value, (tuple, list)) for k, value in kwargs.items() if k != "size"
        )
        why = "its flow is reversed, and it is given a pair" if has_pair else ""
    if not why:
        name = message_source.read(type(layer).message.__code__).name
        given: Any = kwargs.get(name)
        pair: Any = (
            given if isinstance(given, (tuple, list)) and len(given) == 2 else (given, given)
        )
        ends = {
            "j": int(layer.flow != "source_to_target"),
            "i": int(layer.flow == "source_to_target"),
        }
        wanted = layer.inspector.get_param_names("message")
        features = {end: pair[row] for end, row in ends.items() if f"{name}_{end}" in wanted}
        why = _why_not_call(layer, edge_index, list(features.values()))
    if why:
        # A layer that has only the scope was never expected on the kernels.
        notes.add(layer, f"goes to PyG's own code, because {why}", bool(why_not_class(layer)))
        return general(edge_index, *args, **kwargs)

    size = layer._check_input(edge_index, kwargs.pop("size", None))
    for row, part in enumerate(pair):
        if isinstance(part, Tensor) and (pair is given or row in map(ends.get, features)):
            layer._set_size(size, row, part)
    deferred = {f"{name}_{end}" for end in features}
    known = layer._collect({*layer._user_args} - deferred, edge_index, size, kwargs)
    for end, x in features.items():
        gather = partial(layer._lift, x, edge_index, ends[end])
        shape = (edge_index.size(1), *x.shape[1:])
        known[f"{name}_{end}"] = Deferred(Form(f"x_{end}"), shape, x.new_empty(0), gather)

    versions = list(map(internals.version_of, features.values()))
    out = layer.message(**layer.inspector.collect_param_data("message", known))
    if versions != list(map(internals.version_of, features.values())):
        raise RuntimeError(
            f"message has changed {name} in place, before {name}_j was gathered from it"
        )
    if isinstance(out, Deferred) and out.form is not None and out.form.rows != "x_i":
        graph = partial(scope.shared_graph, edge_index, features["j"].size(0), known["size_i"])
        out = scope.suspended(
            _aggregated, (layer, graph, out, features["j"], features.get("i")), {}
        )
    else:
        notes.add(layer, "goes to PyG's own code, because no kernel has the form of its message")
        out = out.real() if isinstance(out, Deferred) else out
        out = layer.aggregate(out, **layer.inspector.collect_param_data("aggregate", known))
    return layer.update(out, **layer.inspector.collect_param_data("update", known))


def _aggregated(
    layer: Any, make_graph: Callable[..., Graph], sent: Any, x: Tensor, root: Optional[Tensor]
) -> Tensor:
    form, names = sent.form, aggregators.statistics_of(layer.aggr_module)
    is_ordered = form.edge is not None or form.scale is not None
    graph = make_graph(is_ordered, layer.flow != "source_to_target", True)
    rows = x.flatten(1).to(sent.dtype)
    if form.rows == "x_j - x_i":
        assert root is not None
        outs = _of_differences(rows, root.flatten(1), messaging.structure_of(graph), names)
    else:
        outs = _of_messages(rows, graph, form, names)
    shaped = [functional.reshaped(out, [out.size(0), *sent.shape[1:]]) for out in outs]
    return scope.resumed(aggregators.combined, layer.aggr_module, shaped, graph.rowptr)


def _of_differences(x: Tensor, root: Tensor, edges: ops.Edges, names: list[str]) -> list[Tensor]:
    if not {*names} <= {"sum", "mean"}:
        return messaging.reduced(x, edges, Message(), names, -root)
    # Subtracting before summing keeps the precision of points that are far from the origin.
    count = messaging.degrees(edges, x)
    negated = edges._replace(edge_weight=count.new_full([1], -1).expand(edges.col.size(0)))
    sums = difference_sum(root.to(count.dtype), x.to(count.dtype), negated)
    return [(sums if name == "sum" else sums / count.clamp(min=1)).to(x.dtype) for name in names]


def _of_messages(x: Tensor, graph: Graph, form: Form, names: list[str]) -> list[Tensor]:
    edges, edge, scale = messaging.structure_of(graph), form.edge, form.scale
    is_product = edge is not None and form.multiplies and form.activation == "none"
    if (
        edge is not None
        and is_product
        and scale is not None
        and (scale.requires_grad or edge.size(1) < x.size(1))
    ):
        edge, scale = edge * scale[:, None], None
    if edge is not None and edge.size(1) < x.size(1):
        if is_product and {*names} <= {"sum", "mean"}:
            sums = ops.head_sum(spared(x), messaging.in_csr_order(graph, edge), edges)
            count = messaging.degrees(edges, x).clamp(min=1)
            return [sums if name == "sum" else (sums / count).to(x.dtype) for name in names]
        edge = edge.repeat_interleave(x.size(1) // edge.size(1), 1)
    message = Message(
        None if edge is None else spared(edge.to(x.dtype)),
        None if edge is None else messaging.given_order(graph),
        form.multiplies,
        activation=form.activation,
        alpha=form.alpha,
        scale=None if scale is None else messaging.in_csr_order(graph, scale),
    )
    return messaging.reduced(x, edges, message, names)
