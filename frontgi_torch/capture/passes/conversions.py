"""One conversion and one normalisation of each graph, and one reordering of its weights."""

import operator
from typing import Any

from torch import fx

from frontgi_torch.capture.passes.nodes import is_switch, value_of, was_changed
from frontgi_torch.graph import shared

_OF_A_GRAPH = (shared.shared_graph, shared.shared_norm)


def _is_shared(node: fx.Node, known: set[fx.Node]) -> bool:
    is_field = node.target is operator.getitem and node.args[0] in known
    is_reordering = node.target == "index_select" and node.args[-1] in known
    is_flat = node.target == "flatten" and any(user.target == "index_select" for user in node.users)
    return node.target in _OF_A_GRAPH or is_field or is_reordering or is_flat


def _key_of(argument: Any) -> Any:
    """A key for comparing arguments, under which equal sizes from different nodes are equal."""
    value = value_of(argument)
    return str(value) if hasattr(value, "node") else argument


def rewrite(graph: fx.Graph) -> None:
    first: dict[Any, fx.Node] = {}
    known: set[fx.Node] = set()
    for node in [*graph.nodes]:
        if not node.op.startswith("call"):
            continue
        if is_switch(node):
            first.clear()
        if not _is_shared(node, known) or any(map(was_changed, [node, *node.all_input_nodes])):
            continue
        key = (node.target, repr(fx.map_arg((node.args, node.kwargs), _key_of)))
        if (earlier := first.setdefault(key, node)) is not node:
            node.replace_all_uses_with(earlier)
            graph.erase_node(node)
        known.add(earlier)
