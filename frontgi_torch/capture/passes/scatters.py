"""Gives scatters and indices one spelling, for the passes that follow."""

import operator
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor, fx

from frontgi_torch.capture import internals
from frontgi_torch.capture.passes import nodes, spelling
from frontgi_torch.capture.passes.nodes import arguments_of, insert, is_same, value_of
from frontgi_torch.capture.passes.spelling import name_of
from frontgi_torch.functional.formulas import averaged, scattered
from frontgi_torch.ops.edges import FLOATS

_ZEROS = ("new_zeros", "zeros", "zeros_like")
#: With the count of their arguments, of which the last is the number.
_FULL = {"new_full": 3, "full": 2}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
#: They have no effects, and are erased once nothing uses them.
_SPARE = (
    *_ZEROS,
    *_FULL,
    "expand",
    "expand_as",
    "broadcast_to",
    "repeat",
    "view",
    "reshape",
    "unsqueeze",
    "size",
)


class _Scatter(NamedTuple):
    base: fx.Node
    sent: fx.Node
    ids: fx.Node
    name: str


def _follow_changes(graph: fx.Graph) -> None:
    """After ``x.relu_()``, later uses of ``x`` become uses of that call's result."""
    for node in graph.nodes:
        if spelling.is_in_place(node):
            node.args[0].replace_all_uses_with(node, lambda user, node=node: user > node)


def _share_rows_of_indices(graph: fx.Graph) -> None:
    """Each ``edge_index[0]`` becomes the first, and a conversion that does nothing is skipped."""
    first: dict[Any, fx.Node] = {}
    for node in [*graph.nodes]:
        if name_of(node) in ("long", "contiguous") and internals.share_memory(
            value_of(node), value_of(node.args[0])
        ):
            node.replace_all_uses_with(node.args[0])
        is_row = node.target is operator.getitem and type(node.args[1]) is int
        if is_row and spelling.is_index(node) and not nodes.was_changed(node):
            if (earlier := first.setdefault(node.args, node)) is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def _is_fresh(base: fx.Node) -> bool:
    name = name_of(base)
    is_zeros = name in _ZEROS or (
        name in _FULL and len(base.args) == _FULL[name] and base.args[-1] == 0
    )
    is_zeros = is_zeros and {"out", "requires_grad"}.isdisjoint(base.kwargs)
    return bool(is_zeros) and len(spelling.value_users(base)) == 1


def _read(node: fx.Node) -> Optional[_Scatter]:
    name, common = name_of(node), dict.fromkeys(["input", "dim", "index"])
    if name not in ("scatter_add", "scatter_reduce", "index_add", "index_reduce"):
        return None
    options = {"reduce": None, "include_self": True} if name.endswith("reduce") else {}
    call = arguments_of(
        node, **common, **{"src" if "scatter" in name else "source": None}, **options
    )
    if not call:
        return None
    base, axis, ids, sent = [*call.values()][:4]
    into, rows, reduce = value_of(base), value_of(sent), _REDUCTIONS.get(call.get("reduce", "sum"))
    if not (into.dim() and spelling.is_first_axis(axis, into) and into.dtype in FLOATS and reduce):
        return None
    index: Any = spelling.spread_index(ids, rows.shape) if "scatter" in name else ids
    if not (rows.dim() and spelling.is_index(index) and nodes.has_kernels(into)):
        return None
    if not nodes.have_same_widths(base, sent):
        return None
    if nodes.was_changed(index) or not nodes.is_dense(into) or not nodes.can_fix_widths(node):
        return None
    # A sum may add to what is there. Any other must start afresh.
    is_fresh = _is_fresh(base) and not call.get("include_self", True)
    if (reduce != "sum" or not call.get("include_self", True)) and not is_fresh:
        return None
    # Torch counts edges as fast as we would.
    return (
        _Scatter(base, sent, index, reduce)
        if rows.dim() > 1 or spelling.follows_a_gather(sent)
        else None
    )


def _row_count(graph: fx.Graph, base: fx.Node) -> Any:
    """A tensor with the rows of ``base``, which does not keep fresh zeros alive."""
    count = value_of(base).size(0)
    if isinstance(count, int):
        return count
    for node in graph.nodes:
        if node is base:
            break
        if isinstance(value := value_of(node), torch.SymInt) and is_same([value], [count]):
            return node
        if isinstance(value, Tensor) and value.dim() and is_same(value.shape[:1], [count]):
            return insert(graph, "size", (node, 0), count)
    return insert(graph, "size", (base, 0), count)


def rewrite(graph: fx.Graph) -> None:
    _follow_changes(graph)
    _share_rows_of_indices(graph)
    counts: dict[Any, fx.Node] = {}
    for node in [*graph.nodes]:
        if not (node.users and (found := _read(node))):
            continue
        base, sent, ids, name = found
        value, inputs = value_of(node), node.all_input_nodes
        with graph.inserting_before(node):
            if (key := (ids, str(value.size(0)))) not in counts:
                size = (_row_count(graph, base), 0)
                like = value_of(ids).new_empty(value.size(0), 0)
                counts[key] = insert(graph, "new_empty", (ids, size), like)
            is_result = _is_fresh(base) and name != "mean"
            given = (sent, ids, counts[key], "sum" if name == "mean" else name)
            out = insert(graph, scattered, given, value if is_result else torch.empty_like(value))
            out.meta |= {key: node.meta[key] for key in ("layer", "versions")}
            if name == "mean":
                out = insert(graph, averaged, (out, ids), value)
            elif not is_result:
                out = insert(
                    graph, "add_" if spelling.is_in_place(node) else "add", (base, out), value
                )
                out.meta["versions"] = node.meta["versions"]
        out.meta["version"] = node.meta["version"]
        node.replace_all_uses_with(out)
        graph.erase_node(node)
        while inputs:
            if (
                not (spare := inputs.pop()).users
                and name_of(spare) in _SPARE
                and not nodes.is_erased(spare)
            ):
                inputs += spare.all_input_nodes
                graph.erase_node(spare)
