"""A gather, arithmetic along the edges and a scatter, as one edge program.

It starts from each gather, and follows the one path of arithmetic that leads from it to scatters.
"""

import operator
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from frontgi_torch.capture.passes import nodes, spelling
from frontgi_torch.capture.passes.nodes import insert, is_same, value_of, was_changed
from frontgi_torch.capture.passes.spelling import Gather, value_users
from frontgi_torch.functional import forms
from frontgi_torch.functional.forms import Form
from frontgi_torch.functional.formulas import scattered
from frontgi_torch.graph import Graph, shared
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.edges import FLOATS

_HARMLESS = (
    "add", "sub", "mul", "getitem", "linear", "view", "reshape", "unsqueeze", "expand_as",
    "index_select", "clamp", "size", "new_empty", "new_zeros", "new_ones",
)  # fmt: skip


class _Scatter(NamedTuple):
    node: fx.Node
    name: str
    ids: Any
    parts: list[fx.Node]  # the nodes that only it needs


def _read_gather(node: Any) -> Optional[Gather]:
    gather, x = spelling.gather_of(node), value_of(node)
    is_plain = gather and not gather.wraps and x.dim() >= 2
    return gather if is_plain and statically_known_true(x.shape[1:].numel() > 0) else None


def _read_scatter(node: fx.Node, sent: fx.Node) -> Optional[_Scatter]:
    is_of_sent = node.target is scattered and node.args[0] is sent
    return _Scatter(node, str(node.args[3]), node.args[1], []) if is_of_sent else None


def _is_arithmetic(node: fx.Node, name: str) -> bool:
    return spelling.name_of(node) == name and not spelling.is_in_place(node)


def _read_scatters(sent: fx.Node) -> list[_Scatter]:
    """Every use of the messages, or nothing if one is no scatter of them or of their squares."""
    found: list[Any] = []
    for user in value_users(sent):
        if _is_arithmetic(user, "mul") and user.args == (sent, sent):
            for each in (_read_scatter(later, user) for later in value_users(user)):
                is_sum = each is not None and each.name == "sum"
                found.append(
                    each._replace(name="squares", parts=[user]) if each and is_sum else None
                )
        else:
            found.append(_read_scatter(user, sent))
    agree = None not in found and len({each.node.args[1:3] for each in found}) == 1
    return found if agree else []


def _runs_in(operand: Any, sent: Tensor) -> int:
    """How many axes of the messages it has in full, if all its others are 1. Otherwise 0."""
    value = value_of(operand)
    if not isinstance(value, Tensor) or value.dim() != sent.dim() or value.dtype not in FLOATS:
        return 0
    for axes in range(1, sent.dim() + 1):
        if is_same(value.shape, (*sent.shape[:axes], *[1] * (sent.dim() - axes))):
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
    if _is_arithmetic(user, "mul") and axes == 1 and form.scale is None:
        return form._replace(scale=other)
    if _is_arithmetic(user, "mul") and axes and is_bare:
        return form._replace(edge=other, multiplies=True)
    is_whole = axes > 0 and is_same(value_of(other).shape, value_of(sent).shape) and rank > 1
    if not (is_whole and is_bare and form.scale is None):
        return None
    if _is_arithmetic(user, "add"):
        return form._replace(edge=other)
    is_alike = value_of(other).dtype == value_of(sent).dtype
    is_difference = _is_arithmetic(user, "sub") and user.args[0] is sent and is_alike
    return form._replace(own=other) if is_difference and _read_gather(other) else None


def _is_harmless(node: fx.Node) -> bool:
    is_known = spelling.name_of(node) in _HARMLESS and not spelling.is_in_place(node)
    return is_known or nodes.is_arithmetic_on_sizes(node)


def _can_wait(operands: list[fx.Node], path: list[fx.Node], last: fx.Node) -> bool:
    """Whether reading the operands at the end of the path gives what reading them along it would."""
    others = [node for node in nodes.between(path[0], last) if node not in path]
    if any(map(nodes.is_switch, others)):
        return False
    return not any(map(was_changed, operands)) or all(map(_is_harmless, others))


def _graph_of(graph: fx.Graph, gather: Gather, scatter: _Scatter, weighted: bool) -> Graph:
    """Inserts its conversion, which other layers share if both ends are rows of one tensor."""
    source, target = gather.ids, scatter.ids
    ids: Any = source.args[0] if source.target is target.target is operator.getitem else None
    rows = (source.args[1:], target.args[1:])
    if ids and ids is target.args[0] and rows in (((0,), (1,)), ((1,), (0,))):
        ids = ids if is_same(value_of(ids).shape[:1], [2]) and not was_changed(ids) else None
    else:
        ids = None
    reverse, like = ids is not None and rows[0] == (1,), value_of(source)
    if ids is None:
        ids = insert(graph, torch.stack, ([source, target],), like.new_empty(2, len(like)))
    sources = insert(graph, "size", (gather.x, 0), value_of(gather.x).size(0))
    targets = scatter.node.args[2].args[1][0]  # type: ignore[union-attr, index]
    given = (ids, sources, targets, weighted, reverse, True)
    with like.fake_mode:
        value = shared.shared_graph(*map(value_of, given))
    whole = insert(graph, shared.shared_graph, given, value)
    return Graph._make(
        insert(graph, operator.getitem, (whole, at), part) for at, part in enumerate(value)
    )


def _hollow(index: Tensor, like: Tensor, dtype: torch.dtype) -> Tensor:
    """A tensor without memory and of the messages' shape, for code that reads only that."""
    return torch.empty((), dtype=dtype, device=like.device).expand(index.size(0), *like.shape[1:])


def _suits_a_formula(form: Form, scatters: list[_Scatter]) -> bool:
    """A formula need not store an operand that it computes, and shares a gradient among ties."""
    out = value_of(scatters[0].node)
    if not nodes.has_formulas(out):
        return False
    if any(each.name in ("max", "min") for each in scatters):
        return True
    edge: Any = form.edge
    if edge is None or not is_same(value_of(edge).shape[1:], out.shape[1:]):
        return False
    return not cuda.is_on_gpu(out) or spelling.follows_a_gather(edge)


def _rewrite_from(graph: fx.Graph, start: fx.Node, gather: Gather, is_recorded: bool) -> None:
    path, form = [start], Form()
    while not (scatters := _read_scatters(path[-1])):
        users = value_users(path[-1])
        if len(users) != 1 or (later := _after(form, path[-1], users[0])) is None:
            return
        path, form = [*path, users[0]], later
    if not is_recorded and _suits_a_formula(form, scatters):
        return
    first = min(scatters, key=lambda each: each.node)
    unused = [*path, *(part for each in scatters for part in each.parts)]
    if form.own is not None:
        own: Any = _read_gather(form.own)
        has_its_rows = is_same(value_of(own.x).shape, value_of(first.node).shape)
        if not (own.ids is first.ids and has_its_rows):
            return
        is_spare = len(value_users(form.own)) == 1  # type: ignore[arg-type]
        unused, form = unused + [form.own] * is_spare, form._replace(own=own.x)  # type: ignore[list-item]
    operands: list[Any] = [
        *gather[:2],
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
        reduced.meta["rewrites"] = {first.node.meta["layer"]}
        taken: set[str] = set()
        for each in scatters:
            out = insert(
                graph, operator.getitem, (reduced, names.index(each.name)), values[each.name]
            )
            out = insert(graph, "clone", (out,), values[each.name]) if each.name in taken else out
            taken.add(each.name)
            out.meta["version"] = each.node.meta.get("version", 0)
            each.node.replace_all_uses_with(out)
    for each in scatters:
        graph.erase_node(each.node)
    for node in sorted(set(unused), reverse=True):
        if node.users and value_of(node).is_floating_point() and not value_users(node):
            with graph.inserting_before(node):
                given_like = (gather.ids, gather.x, value_of(node).dtype)
                node.replace_all_uses_with(insert(graph, _hollow, given_like, value_of(node)))
        nodes.erase_unused(graph, [node])


def rewrite(graph: fx.Graph, is_recorded: bool) -> None:
    for node in [*graph.nodes]:
        if node.users and (gather := _read_gather(node)):
            _rewrite_from(graph, node, gather, is_recorded)
