"""What the passes ask about a node."""

from collections.abc import Iterator
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import (
    free_symbols,
    has_free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)

from frontgi_torch.capture.internals import hint, share_memory
from frontgi_torch.ops.core import cuda, internals


def value_of(node: Any) -> Any:
    """Its fake result, or the constant itself."""
    if not isinstance(node, fx.Node):
        return node
    return node.meta["val"] if "val" in node.meta else node.meta.get("example_value")


def was_changed(node: Any) -> bool:
    """Whether anything in the graph changes this tensor in place, or a view of it."""
    value, first = value_of(node), getattr(node, "meta", {}).get("first version", 0)
    return isinstance(value, Tensor) and (
        value.is_inference() or internals.version_of(value) > first
    )


def note_versions(node: fx.Node) -> None:
    """Called as Dynamo makes each node, which is before it runs that call on fakes."""
    earlier = node.prev
    while earlier.op != "root" and "version" not in earlier.meta:
        earlier.meta["version"], earlier = _version_of(earlier), earlier.prev
    node.meta["versions"] = last_versions(node)
    for each in node.all_input_nodes:  # making the fake of a slice counts as changing it
        if each.op == "placeholder":
            each.meta.setdefault("first version", _version_of(each) or 0)


def last_versions(node: fx.Node) -> dict[int, int]:
    """The last known version of each input. A piece of a split also reads what was split."""
    splits = [each for each in node.all_input_nodes if isinstance(value_of(each), (tuple, list))]
    read = [*node.all_input_nodes, *ancestors(splits, 1)]
    return {id(value_of(each)): _version_of(each) for each in read}


def _version_of(node: fx.Node) -> int:
    value = value_of(node)
    return internals.version_of(value) if isinstance(value, Tensor) else 0


def _version_read(node: fx.Node, user: fx.Node) -> int:
    """The version counter of ``node`` when ``user`` reads it, or -1 if that is unknown."""
    if value_of(node).is_inference():
        return -1
    return user.meta.get("versions", {}).get(id(value_of(node)), 0)


def is_as_made(node: fx.Node, user: fx.Node) -> bool:
    """Whether nothing has changed it between its own call and the user's."""
    return _version_read(node, user) == node.meta.get("version", 0)


def is_final(node: fx.Node, user: fx.Node) -> bool:
    """Whether nothing changes it from the user's call on."""
    return _version_read(node, user) == _version_of(node)


def is_changed_later(node: fx.Node) -> bool:
    return node.meta.get("version", 0) != _version_of(node)


def is_same(first: Any, second: Any) -> bool:
    """Whether two shapes are known to be equal, without adding a guard."""
    return len(first) == len(second) and statically_known_true(sym_eq(tuple(first), tuple(second)))


def is_dense(value: Tensor) -> bool:
    """Whether it is known to be contiguous, without adding a guard."""
    stride: Any = 1
    for size, actual in zip(value.shape[::-1], value.stride()[::-1], strict=True):
        if not (is_same([size], [1]) or is_same([actual], [stride])):
            return False
        stride = stride * size
    return True


def can_fix_widths(node: fx.Node, first: int = 1) -> bool:
    """Whether its sizes from this axis on are likely to stay, since none of them is a count of rows."""
    symbols = {*free_symbols(value_of(node).shape[first:])}
    if not symbols or has_free_unbacked_symbols(value_of(node).shape[first:]):
        return not symbols
    values = [value_of(each) for each in node.graph.find_nodes(op="placeholder")]
    counts = [
        value.shape[: 1 if value.is_floating_point() else None]
        for value in values
        if isinstance(value, Tensor)
    ]
    return symbols.isdisjoint(free_symbols(counts))


def have_same_widths(first: fx.Node, second: fx.Node) -> bool:
    """Torch's fakes do not always note it, and then the program holds only for these widths."""
    widths = [value_of(node).shape[1:] for node in (first, second)]
    can_fix = can_fix_widths(first) and can_fix_widths(second)
    return is_same(*widths) or (can_fix and [*map(int, widths[0])] == [*map(int, widths[1])])


def usual_rows(node: fx.Node) -> int:
    """In the call that is being read. If they depend on the data, as many as the longest index has."""
    values = [value_of(each) for each in node.graph.find_nodes(op="placeholder")]
    indices = [each for each in values if isinstance(each, Tensor) and not each.is_floating_point()]
    longest = max((hint(size) for each in indices for size in each.shape), default=0)
    return hint(value_of(node).size(0)) or longest


def has_kernels(value: Tensor) -> bool:
    has_device = value.is_cpu or (value.is_cuda and not cuda.why_no_kernels(value.get_device()))
    return has_device and value.layout == torch.strided


def has_formulas(value: Tensor) -> bool:
    """In 16 bits, torch rounds after each call, and autocast chooses their dtypes."""
    return has_kernels(value) and value.dtype in (torch.float32, torch.float64)


def is_erased(node: fx.Node) -> bool:
    return node._erased


def ancestors(of: list[fx.Node], depth: int) -> list[fx.Node]:
    found = [each for node in of for each in node.all_input_nodes]
    return found if depth == 1 else found + ancestors(found, depth - 1)


def escapes(value: Tensor, ends: list[Tensor]) -> bool:
    """Whether the user's code can reach its memory, given the graph's ``inputs_and_outputs``."""
    return any(share_memory(value, end) for end in ends)


def inputs_and_outputs(graph: fx.Graph) -> list[Tensor]:
    ends = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    return [
        value for value in internals.leaves_of([*map(value_of, ends)]) if isinstance(value, Tensor)
    ]


def between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def is_arithmetic_on_sizes(node: fx.Node) -> bool:
    value = value_of(node)
    parts = value if isinstance(value, tuple) else [value]
    return node.op == "placeholder" or all(isinstance(p, (int, torch.SymInt)) for p in parts)


def is_switch(node: fx.Node) -> bool:
    """Whether it switches the gradient mode, autocast or the like."""
    name = getattr(node.target, "__name__", "")
    return name.lstrip("_").startswith(("set_", "enter_", "exit_"))


def has_switch_between(first: fx.Node, last: fx.Node) -> bool:
    return any(map(is_switch, between(first, last)))


def arguments_of(node: fx.Node, **defaults: Any) -> Optional[dict[str, Any]]:
    """By the names and defaults of its parameters, or None if it has any other."""
    if len(node.args) > len(defaults) or not set(node.kwargs) <= set(defaults):
        return None
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


_RELUS = (F.relu, torch.relu, "relu", torch.relu_, "relu_")


def activation_of(node: fx.Node) -> Optional[tuple[Any, str, float, bool]]:
    """Its input, its name and parameter for the kernels, and whether it works in place."""
    target, found = node.target, None
    if target in _RELUS or target is F.silu:
        name, found = (
            "silu" if target is F.silu else "relu",
            arguments_of(node, input=None, inplace=False),
        )
    elif target is F.leaky_relu:
        name, found = (
            "leaky_relu",
            arguments_of(node, input=None, negative_slope=0.01, inplace=False),
        )
    elif target is F.elu:
        name, found = "elu", arguments_of(node, input=None, alpha=1.0, inplace=False)
    elif target is F.gelu:
        found = arguments_of(node, input=None, approximate="none")
        name = "gelu_tanh" if found and found["approximate"] == "tanh" else "gelu"
    if found is None:
        return None
    alpha = found.get("negative_slope", found.get("alpha", 0.0))
    in_place = bool(found.get("inplace")) or target in _RELUS[3:]
    return (found["input"], name, float(alpha), in_place) if type(alpha) in (int, float) else None


def insert(graph: fx.Graph, function: Any, args: Any, value: Any) -> fx.Node:
    """Inserts a call at the graph's point of insertion."""
    op = "call_method" if isinstance(function, str) else "call_function"
    node = graph.create_node(op, function, args)
    node.meta["example_value"] = value
    return node


def erase_unused(graph: fx.Graph, nodes: list[fx.Node]) -> None:
    """Erases those that have no user, from the last to the first. They must have no effects."""
    for node in sorted(set(nodes), reverse=True):
        if not node.users:
            graph.erase_node(node)
