"""Writes a list of operators as a function for TorchScript's interpreter, which is native code.

Torch's stable interface cannot pass a Scalar, which even ``add`` takes, so our library cannot call the
operators itself. The interpreter is only used to walk the list, and optimises nothing.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from frontgi_torch.capture import internals
from frontgi_torch.capture.passes.nodes import value_of
from frontgi_torch.ops.core.interrupts import INTERRUPTIBLE

aten = torch.ops.aten

_TYPES: dict[Any, str] = {
    torch.Tensor: "Tensor",
    **dict.fromkeys([bool, torch.SymBool], "bool"),
    **dict.fromkeys([int, torch.SymInt], "int"),
    **dict.fromkeys([float, torch.SymFloat], "float"),
}
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and_": "and", "or_": "or"},
}
# The source for each call that is not a tensor operator.
_EXPRESSIONS: dict[Any, str] = {
    **{getattr(operator, name): f"{{}} {sign} {{}}" for name, sign in _SIGNS.items()},
    operator.getitem: "{}[{}]",
    operator.neg: "-{}",
    torch.sym_sum: "sum({})",
    torch.sym_max: "max({}, {})",
    torch.sym_min: "min({}, {})",
    torch.sym_float: "float({})",
    torch.sym_not: "not {}",
    aten.sym_size.int: "{}.size({})",
    aten.sym_stride.int: "{}.stride({})",
    aten.sym_numel.default: "{}.numel()",
}
#: These become Python's ``assert``, since TorchScript drops any call whose result is unused.
ASSERTIONS = (aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg)


def is_operator(node: fx.Node) -> bool:
    return node.target not in _EXPRESSIONS and node.target not in ASSERTIONS


def _type_of(node: fx.Node) -> str:
    return next(name for cls, name in _TYPES.items() if isinstance(value_of(node), cls))


def _written(value: Any, kind: Any = None) -> str:
    if isinstance(value, fx.Node):
        return f"_{value.name}"
    if isinstance(value, (list, tuple)):
        items = f"[{', '.join(map(_written, value))}]"
        return items if kind is None else f"torch.jit.annotate({kind}, {items})"
    if isinstance(value, torch.device):
        return f"torch.device('{value}')"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _name_of(op: Any) -> str:
    """With CUDA, Python stands in front of our kernels, and each has a second name without that."""
    namespace, name = op.namespace, op.overloadpacket.__name__
    if namespace == "frontgi" and torch.version.cuda and name not in INTERRUPTIBLE:
        namespace = "frontgi_direct" if hasattr(torch.ops.frontgi_direct, name) else namespace
    return f"torch.ops.{namespace}.{name}"


def _statement(node: Any) -> str:
    if node.target in _EXPRESSIONS:
        return f"{_written(node)} = {_EXPRESSIONS[node.target].format(*map(_written, node.args))}"
    if not is_operator(node):
        return f"assert bool({_written(node.args[0])})"
    if not hasattr(node.target, "overloadpacket"):
        raise TypeError(
            "one is a constant tensor" if node.op == "get_attr" else f"one is {node.name}"
        )
    kinds = {each.name: each.type for each in internals.schema_of(node.target).arguments}
    arguments = [_written(*pair) for pair in zip(node.args, kinds.values(), strict=False)]
    arguments += [f"{name}={_written(value, kinds[name])}" for name, value in node.kwargs.items()]
    call = f"{_name_of(node.target)}({', '.join(arguments)})"
    if isinstance(value_of(node), (torch.SymInt, torch.SymFloat, torch.SymBool)):
        call = f"{_type_of(node)}({call})"
    return f"{_written(node)} = {call}" if node.users else call


def source_of(
    name: str, inputs: list[fx.Node], nodes: list[fx.Node], outputs: Sequence[Any]
) -> str:
    parameters = ", ".join(f"{_written(node)}: {_type_of(node)}" for node in inputs)
    lines = [
        *map(_statement, nodes),
        f"return ({''.join(f'{_written(out)}, ' for out in outputs)})",
    ]
    return "\n    ".join([f"def {name}({parameters}):", *lines]) + "\n"


def call(function: Any, arguments: Sequence[Any]) -> Any:
    before = internals.optimises()
    try:
        internals.set_optimises(False)
        return function(*arguments)
    finally:
        internals.set_optimises(before)
