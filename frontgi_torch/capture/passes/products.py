"""Moves a linear layer on gathered rows to the nodes, which are fewer than the edges.

It splits a concatenation or a sum, and never a difference: points that are far from the origin would
lose the digits that their difference keeps.
"""

import operator
from functools import reduce
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from frontgi_torch.capture import internals
from frontgi_torch.capture.passes import nodes, spelling
from frontgi_torch.capture.passes.nodes import arguments_of, insert, is_same, value_of
from frontgi_torch.capture.passes.spelling import Gather, name_of
from frontgi_torch.functional.formulas import product_to_gather
from frontgi_torch.ops.spared import spared

#: With fewer inputs than this, a product for each edge costs less than gathering a wider result.
_LEAST_WIDENED = 16


def _parts(x: fx.Node, user: fx.Node) -> list[fx.Node]:
    """The tensors that are concatenated along the columns to make ``x``."""
    call = arguments_of(x, tensors=None, dim=0) if name_of(x) == "cat" else None
    if not (call and call["dim"] in (1, -1) and nodes.is_as_made(x, user)):
        return [x]
    parts = call["tensors"]
    is_plain = isinstance(parts, (list, tuple)) and all(
        value_of(part).dim() == 2
        and value_of(part).dtype == value_of(x).dtype
        and nodes.is_final(part, x)
        for part in parts
    )
    return [*parts] if is_plain else [x]


def _gathers(node: Any, outputs: int) -> Optional[list[Gather]]:
    """Those of which it is the sum, if the product gains by moving before all of them."""
    if not isinstance(node, fx.Node) or nodes.was_changed(node):
        return None
    if name_of(node) == "add" and len(node.args) == 2 and not node.kwargs:
        found: Any = [_gathers(each, outputs) for each in node.args]
        is_whole = None not in found and is_same(*(value_of(each).shape for each in node.args))
        return [*found[0], *found[1]] if is_whole else None
    gather = spelling.gather_of(node)
    if not (gather and nodes.is_final(gather.x, node)) or nodes.was_changed(gather.ids):
        return None
    rows = value_of(gather.x)
    if rows.dim() != 2 or not nodes.has_kernels(rows):
        return None
    are_fewer = nodes.usual_rows(gather.x) <= nodes.usual_rows(node)
    is_wide = internals.hint(rows.size(1)) >= min(outputs, _LEAST_WIDENED)
    return [gather] if are_fewer and is_wide else None


def _split(graph: fx.Graph, node: fx.Node, ends: list[Tensor]) -> None:
    call = arguments_of(node, input=None, weight=None, bias=None)
    if not call or value_of(node).dim() != 2 or value_of(call["weight"]).dim() != 2:
        return
    x, weight, bias = call.values()
    value, outputs = value_of(node), value_of(weight).size(0)
    is_uncast = value_of(x).dtype == value.dtype and value.element_size() >= 4
    if not (is_uncast and isinstance(outputs, int) and nodes.is_final(weight, node)):
        return
    if bias is not None and not is_same(value_of(bias).shape, [outputs]):
        return
    parts = _parts(x, node)
    gathers = [_gathers(part, outputs) for part in parts]
    if not (any(gathers) and all(map(nodes.can_fix_widths, parts))):
        return
    # A gather or a concatenation without gradients must not get any.
    sources = [gather.x for found in gathers for gather in found or ()]
    if nodes.has_switch_between(min([*parts, *sources]), node):
        return

    def call_on_fakes(function: Any, *args: Any) -> fx.Node:
        with value.fake_mode, torch.set_grad_enabled(value.requires_grad):
            made = insert(graph, function, args, function(*map(value_of, args)))
        made.meta |= {"layer": node.meta["layer"], "versions": nodes.last_versions(made)}
        return made

    terms, start = [], 0
    with graph.inserting_before(node):
        for part, summed in zip(parts, gathers, strict=True):
            width = int(value_of(part).size(1))
            own = call_on_fakes(torch.narrow, weight, 1, start, width) if len(parts) > 1 else weight
            start += width
            if not summed:
                terms.append(call_on_fakes(F.linear, part, own))
            for source in summed or ():
                is_exposed = nodes.escapes(value_of(source.x), ends)
                rows = call_on_fakes(product_to_gather, source.x, own, bias, is_exposed)
                ids, is_newly_saved = source.ids, not value_of(source.x).requires_grad
                if is_newly_saved and value.requires_grad and nodes.escapes(value_of(ids), ends):
                    ids = call_on_fakes(spared, ids)
                given = (rows, ids) if source.wraps else (rows, 0, ids)
                terms.append(
                    call_on_fakes(operator.getitem if source.wraps else torch.index_select, *given)
                )
                bias = None
        out = reduce(lambda left, right: call_on_fakes(operator.add, left, right), terms)
    out.meta |= {"example_value": value, "version": node.meta["version"]}
    node.replace_all_uses_with(out)
    graph.erase_node(node)
    _erase_if_unused(graph, x, {x, *parts} if len(parts) > 1 else set(), outputs)


def _erase_if_unused(graph: fx.Graph, node: Any, parts: set[fx.Node], outputs: int) -> None:
    """Erases the concatenation, sums and gathers that have been replaced."""
    is_whole = (
        node in parts and name_of(node) == "cat" and not parts.isdisjoint(node.all_input_nodes)
    )
    if not node.users and not nodes.is_erased(node) and (is_whole or _gathers(node, outputs)):
        inputs = [] if spelling.gather_of(node) else node.all_input_nodes
        graph.erase_node(node)
        for each in inputs:
            _erase_if_unused(graph, each, set(), outputs)


def rewrite(graph: fx.Graph) -> None:
    ends = nodes.inputs_and_outputs(graph)
    for node in graph.find_nodes(op="call_function", target=F.linear):
        _split(graph, node, ends)
