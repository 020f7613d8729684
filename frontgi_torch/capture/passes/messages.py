"""A gather, arithmetic along the edges and a scatter, as one edge program.

It starts from each gather, and follows the one path of arithmetic that leads from it to scatters.
"""

import operator
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from frontgi_torch.capture.passes import nodes
from frontgi_torch.capture.passes.nodes import arguments_of, insert, value_of, was_changed
from frontgi_torch.functional import forms
from frontgi_torch.functional.forms import Form
from frontgi_torch.graph import Graph, shared
from frontgi_torch.ops.edges import FLOATS

_PRODUCTS = (operator.mul, torch.mul, "mul")
_SUMS = (operator.add, torch.add, "add")
_DIFFERENCES = (operator.sub, torch.sub, "sub")
# These read only the shape, dtype and device of a tensor.
_OF_METADATA = ("size", "dim", "numel", "new_zeros", "new_ones", "new_empty", "new_full")
_HARMLESS = (
    *_OF_METADATA, *_PRODUCTS, *_SUMS, *_DIFFERENCES, operator.getitem, torch.nn.functional.linear,
    "view", "reshape", "unsqueeze", "expand_as", "index_select", "clamp",
)  # fmt: skip


class _Gather(NamedTuple):
    x: fx.Node
    ids: fx.Node


class _Scatter(NamedTuple):
    node: fx.Node
    name: str
    ids: fx.Node
    parts: list[fx.Node]  # the nodes that only it needs


def _same(first: Any, second: Any) -> bool:
    return statically_known_true(sym_eq(tuple(first), tuple(second)))


def _read_gather(node: Any) -> Optional[_Gather]:
    if getattr(node, "target", None) not in ("index_select", torch.index_select):
        return None
    call = arguments_of(node, input=None, dim=None, index=None)
    x = value_of(node)
    if not call or x.dim() < 2 or call["dim"] not in (0, -x.dim()) or x.dtype not in FLOATS:
        return None
    has_kernel = x.device.type in ("cpu", "cuda") and statically_known_true(x.shape[1:].numel() > 0)
    is_vector = value_of(call["index"]).dim() == 1
    return _Gather(call["input"], call["index"]) if has_kernel and is_vector else None


def _value_users(node: fx.Node) -> list[fx.Node]:
    def reads_values(user: fx.Node) -> bool:
        if user.target in _OF_METADATA:
            return False
        return not (user.target == "expand_as" and user.args[0] is not node)

    return [*filter(reads_values, node.users)]


def _read_scatter(node: fx.Node, sent: fx.Node) -> Optional[_Scatter]:
    """Into zeros, by a vector of targets that is spread over the columns."""
    names = dict.fromkeys(["input", "dim", "index", "src"])
    if node.target in ("scatter_add_", "scatter_add"):
        call, name = arguments_of(node, **names), "sum"
    elif node.target in ("scatter_reduce_", "scatter_reduce"):
        call = arguments_of(node, **names, reduce=None, include_self=True)
        is_extreme = call and not call["include_self"] and call["reduce"] in ("amax", "amin")
        call, name = (call, call["reduce"][1:]) if call and is_extreme else (None, "")
    else:
        return None
    if not call or call["src"] is not sent or call["dim"] not in (0, -value_of(sent).dim()):
        return None
    zeros, spread = call["input"], call["index"]
    is_fresh = zeros.target == "new_zeros" and len(zeros.users) == 1 and len(zeros.args) > 1
    if not is_fresh or spread.target != "expand_as":
        return None
    column, shape = spread.args[0], value_of(sent).shape
    is_column = _same(value_of(column).shape, (shape[0], *[1] * (len(shape) - 1)))
    if column.target != "view" or value_of(column.args[0]).dim() != 1 or not is_column:
        return None
    fits = _same(value_of(zeros).shape[1:], shape[1:]) and _same(value_of(spread).shape, shape)
    return _Scatter(node, name, column.args[0], [zeros, spread, column]) if fits else None


def _read_scatters(sent: fx.Node) -> list[_Scatter]:
    """Every use of the messages, or nothing if one is no scatter of them or of their squares."""
    found = []
    for user in _value_users(sent):
        if user.target in _PRODUCTS and user.args == (sent, sent):
            squares = [_read_scatter(each, user) for each in _value_users(user)]
            found += [
                s._replace(name="squares", parts=[*s.parts, user])
                if s and s.name == "sum"
                else None
                for s in squares
            ]
        else:
            found.append(_read_scatter(user, sent))
    if not found or None in found:
        return []
    scatters: list[Any] = found
    rows = [value_of(each.node).shape for each in scatters]
    agree = all(_are_same_ids(each.ids, scatters[0].ids) for each in scatters)
    return scatters if agree and all(_same(each, rows[0]) for each in rows) else []


def _are_same_ids(first: fx.Node, second: fx.Node) -> bool:
    return first is second or (
        first.target is second.target is operator.getitem and first.args == second.args
    )


def _runs_in(operand: Any, sent: Tensor) -> int:
    """How many axes of the messages it has in full, if all its others are 1. Otherwise 0."""
    value = value_of(operand)
    if not isinstance(value, Tensor) or value.dim() != sent.dim() or value.dtype not in FLOATS:
        return 0
    for axes in range(1, sent.dim() + 1):
        if _same(value.shape, (*sent.shape[:axes], *[1] * (sent.dim() - axes))):
            return axes if value.device == sent.device else 0
    return 0


def _after(form: Form, sent: fx.Node, user: fx.Node) -> Optional[Form]:
    """The form of the messages once ``user`` has been applied to them, if the kernels have it."""
    is_bare = form.edge is None and form.activation == "none"
    if form.own is not None:
        return None
    if found := nodes.activation_of(user):
        is_open = form.activation == "none" and form.scale is None
        return form._replace(activation=found[1], alpha=found[2]) if is_open else None
    if user.kwargs or len(user.args) != 2 or user.args[0] is user.args[1]:
        return None
    other: Any = user.args[user.args[0] is sent]
    axes, rank = _runs_in(other, value_of(sent)), value_of(sent).dim()
    if user.target in _PRODUCTS and axes == 1 and form.scale is None:
        return form._replace(scale=other)
    if user.target in _PRODUCTS and axes and is_bare:
        return form._replace(edge=other, multiplies=True)
    is_whole = axes > 0 and _same(value_of(other).shape, value_of(sent).shape) and rank > 1
    if not (is_whole and is_bare and form.scale is None):
        return None
    if user.target in _SUMS:
        return form._replace(edge=other)
    is_alike = value_of(other).dtype == value_of(sent).dtype
    is_difference = user.target in _DIFFERENCES and user.args[0] is sent and is_alike
    return form._replace(own=other) if is_difference and _read_gather(other) else None


def _can_wait(operands: list[fx.Node], path: list[fx.Node], last: fx.Node) -> bool:
    """Whether reading the operands at the end of the path gives what reading them along it would."""
    others = [node for node in nodes.between(path[0], last) if node not in path]
    if any(map(nodes.is_switch, others)):
        return False
    return not any(map(was_changed, operands)) or all(
        node.target in _HARMLESS or nodes.is_arithmetic_on_sizes(node) for node in others
    )


def _graph_of(graph: fx.Graph, gather: _Gather, scatter: _Scatter, weighted: bool) -> Graph:
    """Inserts its conversion, which other layers share if both ends are rows of one tensor."""
    source, target = gather.ids, scatter.ids
    ids: Any = source.args[0] if source.target is target.target is operator.getitem else None
    rows = (source.args[1:], target.args[1:])
    if ids and ids is target.args[0] and rows in (((0,), (1,)), ((1,), (0,))):
        ids = ids if _same(value_of(ids).shape[:1], [2]) and not was_changed(ids) else None
    else:
        ids = None
    reverse, like = ids is not None and rows[0] == (1,), value_of(source)
    if ids is None:
        ids = insert(graph, torch.stack, ([source, target],), like.new_empty(2, len(like)))
    sources = insert(graph, "size", (gather.x, 0), value_of(gather.x).size(0))
    targets: Any = scatter.parts[0].args[1]
    if isinstance(targets, (tuple, list)):
        targets = targets[0]
    elif isinstance(value_of(targets), tuple):
        targets = insert(graph, operator.getitem, (targets, 0), value_of(targets)[0])
    given = (ids, sources, targets, weighted, reverse, True)
    with like.fake_mode:
        value = shared.shared_graph(*map(value_of, given))
    whole = insert(graph, shared.shared_graph, given, value)
    return Graph._make(
        insert(graph, operator.getitem, (whole, at), part) for at, part in enumerate(value)
    )


def _hollow(like: Tensor, index: Tensor, dtype: torch.dtype) -> Tensor:
    """Stands where the messages were, for whatever asks about their shape."""
    return torch.empty((), dtype=dtype, device=like.device).expand(index.size(0), *like.shape[1:])


def _rewrite_from(graph: fx.Graph, start: fx.Node, gather: _Gather) -> None:
    path, form = [start], Form()
    while not (scatters := _read_scatters(path[-1])):
        users = _value_users(path[-1])
        if len(users) != 1 or (later := _after(form, path[-1], users[0])) is None:
            return
        path, form = [*path, users[0]], later
    first = min(scatters, key=lambda each: each.node)
    unused = [*path, *(part for each in scatters for part in each.parts)]
    if form.own is not None:
        own: Any = _read_gather(form.own)
        has_its_rows = _same(value_of(own.x).shape, value_of(first.node).shape)
        if not (_are_same_ids(own.ids, first.ids) and has_its_rows):
            return
        is_spare = len(_value_users(form.own)) == 1  # type: ignore[arg-type]
        unused, form = unused + [form.own] * is_spare, form._replace(own=own.x)  # type: ignore[list-item]
    operands: list[Any] = [
        *gather,
        first.ids,
        *(part for part in form if isinstance(part, fx.Node)),
    ]
    if not _can_wait(operands, sorted({*unused} - {*first.parts}), first.node):
        return

    names = [*dict.fromkeys(each.name for each in scatters)]
    values = {each.name: value_of(each.node) for each in scatters}
    with graph.inserting_before(first.node):
        converted = _graph_of(graph, gather, first, form.edge is not None or form.scale is not None)
        given = (gather.x, converted, form, names, value_of(path[-1]).dtype)
        reduced = insert(graph, forms.reduced, given, [*values.values()])
        reduced.meta |= {"form": form, "layer": first.node.meta["layer"]}
        taken: set[str] = set()
        for each in scatters:
            out = insert(
                graph, operator.getitem, (reduced, names.index(each.name)), values[each.name]
            )
            out = insert(graph, "clone", (out,), values[each.name]) if each.name in taken else out
            taken.add(each.name)
            each.node.replace_all_uses_with(out)
    for each in scatters:
        graph.erase_node(each.node)
    for node in sorted(set(unused), reverse=True):
        if node.users and value_of(node).is_floating_point() and not _value_users(node):
            with graph.inserting_before(node):
                given_like = (gather.x, gather.ids, value_of(node).dtype)
                node.replace_all_uses_with(insert(graph, _hollow, given_like, value_of(node)))
        nodes.erase_unused(graph, [node])


def rewrite(graph: fx.Graph) -> None:
    for node in [*graph.nodes]:
        if node.users and (gather := _read_gather(node)):
            _rewrite_from(graph, node, gather)
