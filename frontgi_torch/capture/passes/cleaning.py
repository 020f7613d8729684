"""Removes from a graph of operators what only autograd needed, and what it would compute twice."""

from typing import Any

import torch
from torch import fx

from frontgi_torch.capture import internals
from frontgi_torch.capture.passes.nodes import value_of

aten = torch.ops.aten


def _writes(node: Any) -> bool:
    """Whether it changes an input. Torch's batch norms do, although their schemas do not say so."""
    return hasattr(node.target, "overloadpacket") and (
        internals.schema_of(node.target).is_mutable or "batch_norm" in str(node.target)
    )


def is_random(node: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def only_checks(node: Any) -> bool:
    """Whether it is an operator that gives nothing and changes nothing, and so can only raise."""
    is_operator = hasattr(node.target, "overloadpacket")
    return is_operator and not (internals.schema_of(node.target).returns or _writes(node))


def _has_effect(node: Any) -> bool:
    return node.op != "call_function" or is_random(node) or _writes(node) or only_checks(node)


def _sharing_memory(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose results are written to or returned, or may share their memory with such a one."""
    found, left = set(), [*graph.output_node().all_input_nodes]
    for node in filter(_writes, graph.nodes):
        arguments = zip(internals.schema_of(node.target).arguments, node.args, strict=False)
        fx.map_arg([value for spec, value in arguments if spec.is_write], left.append)
    while left:
        if (node := left.pop()) not in found:
            found.add(node)
            left += [user for user in node.users if _is_alias(user)]
            left += node.all_input_nodes[:1] if _is_alias(node) else []
    return found


def _is_alias(node: Any) -> bool:
    if not hasattr(node.target, "overloadpacket"):
        return getattr(node.target, "__name__", "") == "getitem"
    results = internals.schema_of(node.target).returns
    return "unsafe" in str(node.target) or any(each.alias_info is not None for each in results)


def clean(graph: fx.Graph) -> None:
    for node in [*graph.nodes]:
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0])
    graph.eliminate_dead_code(_has_effect)

    exposed = _sharing_memory(graph)
    first: dict[Any, fx.Node] = {}
    for node in [*graph.nodes]:
        if _has_effect(node) or node in exposed or not exposed.isdisjoint(node.all_input_nodes):
            continue
        source = node.args[0] if node.target is aten.clone.default else None
        if source is not None and source.op != "placeholder" and not _is_alias(source):
            if value_of(source).is_contiguous() and value_of(node).is_contiguous():
                node.replace_all_uses_with(
                    source
                )  # no user can change what never leaves the program
                continue
        key = (node.target, repr((node.args, node.kwargs)))
        node.replace_all_uses_with(first.setdefault(key, node))
    graph.eliminate_dead_code(_has_effect)
