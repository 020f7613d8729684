"""Reads the many ways in which users spell one call."""

import operator
from types import BuiltinFunctionType
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from frontgi_torch.capture.internals import share_memory
from frontgi_torch.capture.passes.nodes import (
    arguments_of,
    have_same_widths,
    is_same,
    value_of,
    was_changed,
)
from frontgi_torch.ops.edges import FLOATS

_SYNONYMS = {
    **{
        "truediv": "div",
        "true_divide": "div",
        "divide": "div",
        "multiply": "mul",
        "subtract": "sub",
    },
    **{"concat": "cat", "concatenate": "cat", "mm": "matmul", "negative": "neg"},
}
_AUGMENTED = {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_", "ipow": "pow_"}
#: These read only the shape, dtype and device of their first argument.
_OF_FIRST = (
    "size", "dim", "numel", "new_zeros", "new_ones", "new_empty", "new_full", "zeros_like", "ones_like",
)  # fmt: skip
_OF_SECOND = ("expand_as", "view_as", "reshape_as", "type_as")
#: Their ``inplace`` may be given by position.
_WITH_FLAG = ("relu", "leaky_relu", "elu", "silu", "dropout")
_WHOLE = slice(None)


def _full_name(node: Any) -> str:
    if not isinstance(node, fx.Node) or not node.op.startswith("call"):
        return ""
    if isinstance(node.target, str):
        return node.target
    name, home = getattr(node.target, "__name__", ""), getattr(node.target, "__module__", "")
    if (home, name) == ("torch_geometric.hash_tensor", "_new_index_select"):
        return "index_select"  # PyG wraps torch's, for the sake of a tensor subclass
    is_known = any(vars(each).get(name) is node.target for each in (torch, F, operator))
    is_builtin = isinstance(node.target, BuiltinFunctionType)
    is_as_written = is_builtin or getattr(node.target, "__globals__", {}).get(
        "__name__", ""
    ).startswith("torch.")
    return _AUGMENTED.get(name, name) if is_known and is_as_written else ""


def name_of(node: Any) -> str:
    """Of the operator, function or method of torch's, without the mark of working in place."""
    name = _full_name(node).removesuffix("_")
    return _SYNONYMS.get(name, name)


def is_in_place(node: fx.Node) -> bool:
    """Whether it changes its first argument, and returns that."""
    values = value_of(node.args[0] if node.args else None), value_of(node)
    is_changed = all(isinstance(each, Tensor) for each in values) and share_memory(*values)
    is_marked = _full_name(node).endswith("_") or node.kwargs.get("inplace") is True
    is_flagged = name_of(node) in _WITH_FLAG and any(each is True for each in node.args[1:])
    return is_changed and (is_marked or is_flagged)


def reads_values(user: fx.Node, node: fx.Node) -> bool:
    if user.target is torch.ops.aten.sym_size.int or name_of(user) in _OF_FIRST:
        return user.args[0] is not node
    return not (name_of(user) in _OF_SECOND and user.args[0] is not node)


def value_users(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if reads_values(user, node)]


def is_first_axis(axis: Any, value: Tensor) -> bool:
    return type(axis) is int and axis in (0, -value.dim())


def is_index(node: Any) -> bool:
    value = value_of(node)
    return (
        isinstance(value, Tensor) and value.dim() == 1 and value.dtype in (torch.int32, torch.int64)
    )


def spread_index(node: Any, shape: Any) -> Optional[fx.Node]:
    """The vector of which this index of that shape repeats an entry along each row."""
    if not is_same(value_of(node).shape, shape):
        return None
    while value_of(node).dim() > 1:
        name, source = name_of(node), node.args[0] if node.args else None
        if name == "getitem":
            key = node.args[1] if isinstance(node.args[1], tuple) else [node.args[1]]
            fits = key[0] in (_WHOLE, ...) and all(each in (_WHOLE, None) for each in key[1:])
        elif name in ("expand", "expand_as", "broadcast_to", "repeat"):
            fits = value_of(source).dim() == value_of(node).dim()
        else:
            fits = name in ("view", "reshape", "unsqueeze", "contiguous")
        rows = value_of(source)
        if not (fits and isinstance(rows, Tensor) and is_same(rows.shape[:1], shape[:1])):
            return None
        if was_changed(node) or was_changed(source):
            return None
        node = source
    return node if is_index(node) else None


class Gather(NamedTuple):
    x: fx.Node
    ids: fx.Node
    wraps: bool  # whether a negative index counts from the end


def gather_of(node: Any) -> Optional[Gather]:
    """The call as a gather, if it gathers whole rows of floats."""
    name, value, found = name_of(node), value_of(node), None
    if not (
        isinstance(value, Tensor) and value.dtype in FLOATS and value.device.type in ("cpu", "cuda")
    ):
        return None
    if name == "getitem" and isinstance(value_of(node.args[0]), Tensor):
        key = node.args[1] if isinstance(node.args[1], tuple) else [node.args[1]]
        if key and all(each in (_WHOLE, ...) for each in key[1:]):
            found = node.args[0], key[0], True
    elif name in ("index_select", "gather"):
        call = arguments_of(node, input=None, dim=None, index=None)
        if call and value.dim() and is_first_axis(call["dim"], value):
            ids = spread_index(call["index"], value.shape) if name == "gather" else call["index"]
            found = call["input"], ids, False
    if found is None or not is_index(found[1]):
        return None
    x = value_of(found[0])
    fits = x.layout == torch.strided and x.dim() > 0 and have_same_widths(found[0], node)
    return Gather(*found) if fits and value_of(found[1]).device == x.device else None


def follows_a_gather(node: fx.Node, depth: int = 8) -> bool:
    is_near = depth > 0 and name_of(node) not in ("new_ones", "ones_like", "size")
    return is_near and (
        gather_of(node) is not None
        or any(follows_a_gather(each, depth - 1) for each in node.all_input_nodes)
    )
