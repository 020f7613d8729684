"""Reads a call that works on each row alone as a term of a formula."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Protocol

from torch import Tensor, fx

from frontgi_torch.capture.passes import nodes, spelling
from frontgi_torch.capture.passes.nodes import is_same, value_of
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Op, Term

#: A tile of wider rows, or a larger weight, outgrows the cache.
MOST_COLUMNS, MOST_WEIGHTS = 4096, 512 * 512


class NotRowWise(Exception):
    pass


class Inputs(Protocol):
    """Gives the terms and places of the tensors that a call takes."""

    def rows(self, node: fx.Node) -> Term: ...
    def place(self, node: fx.Node, op: Op) -> int: ...
    def index(self, gather: spelling.Gather) -> int: ...


def _require(condition: Any) -> None:
    if not condition:
        raise NotRowWise


def sizes_of(node: Any, first: int = 1) -> list[int]:
    """Its sizes as numbers, which adds guards that hold the program to them."""
    _require(nodes.can_fix_widths(node, first))
    sizes = [int(size) for size in value_of(node).shape[first:]]
    _require(math.prod(sizes) > 0)
    return sizes


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


class _Call:
    """One node, for the rules below."""

    def __init__(self, node: fx.Node, inputs: Inputs) -> None:
        self.node, self.inputs, self.value = node, inputs, value_of(node)

    def arguments(self, **defaults: Any) -> list[Any]:
        found: Any = nodes.arguments_of(self.node, **defaults)
        _require(found)
        return [*found.values()]

    def _require_alike(self, node: Any) -> Tensor:
        value = value_of(node)
        _require(isinstance(value, Tensor) and value.layout == self.value.layout)
        _require((value.dtype, value.device) == (self.value.dtype, self.value.device))
        return value

    def rows(self, node: Any) -> Term:
        value = self._require_alike(node)
        _require(value.dim() and is_same(value.shape[:1], self.value.shape[:1]))
        _require(math.prod(sizes_of(node)) <= MOST_COLUMNS)
        return self.inputs.rows(node)

    def place(self, node: Any, op: Op) -> int:
        self._require_alike(node)
        return self.inputs.place(node, op)

    def broadcast(self, node: Any) -> Any:
        """Broadcasts an operand to the result's shape. A number stays a number."""
        if _is_number(node):
            return node
        value, wanted = self._require_alike(node), sizes_of(self.node)
        if value.dim() == self.value.dim() and is_same(value.shape[:1], self.value.shape[:1]):
            found, sizes = self.rows(node), sizes_of(node)
        else:
            sizes = [1] * (self.value.dim() - value.dim()) + sizes_of(node, 0)
            _require(sizes.pop(0) == 1)
            found = terms.term(Op.SHARED, math.prod(sizes), tensor=self.place(node, Op.SHARED))
        return terms.broadcast(found, sizes, wanted)

    def only_input(self) -> Term:
        return self.rows(*self.arguments(input=None))


def _axis(axis: Any, rank: int) -> int:
    """An axis, numbered among those after the first."""
    _require(type(axis) is int and axis % rank > 0)
    return axis % rank - 1


def _arithmetic(name: str, call: _Call) -> Term:
    left, right = map(call.broadcast, call.arguments(input=None, other=None))
    if name == "div":
        _require(isinstance(right, Term) or 1e-30 < abs(right) < 1e30)
        return left / right
    return left + right if name == "add" else left - right if name == "sub" else left * right


def _root(x: Term) -> Term:
    return terms.unary(Op.SQRT, x)


_POWERS: dict[float, Callable[[Term], Term]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: _root,
}


def _power(call: _Call) -> Term:
    x, exponent = call.arguments(input=None, exponent=None)
    _require(_is_number(exponent) and exponent in _POWERS)
    return _POWERS[exponent](call.rows(x))


def _softplus(call: _Call) -> Term:
    x, beta, threshold = call.arguments(input=None, beta=1, threshold=20)
    _require(_is_number(beta) and 1e-3 < beta < 1e3 and _is_number(threshold) and threshold >= 20)
    return terms.unary(Op.SOFTPLUS, call.rows(x) * beta) / beta


def _same_elements(call: _Call) -> Term:
    _require(call.node.args)
    found = call.rows(call.node.args[0])
    _require(found.width == math.prod(sizes_of(call.node)))
    return found


def _dropout(call: _Call) -> Term:
    x, p, training, _ = call.arguments(input=None, p=0.5, training=True, inplace=False)
    _require(_is_number(p) and (p == 0 or (training is False and 0 <= p <= 1)))
    return call.rows(x)


def _expand(call: _Call) -> Term:
    _require(call.node.args and value_of(x := call.node.args[0]).dim() == call.value.dim())
    return terms.broadcast(call.rows(x), sizes_of(x), sizes_of(call.node))


def _along(found: Term, sizes: list[int], axis: int, start: int, length: int) -> Term:
    """Narrows one axis, and notes that in ``sizes``."""
    _require(length > 0)
    inner, sizes[axis] = math.prod(sizes[axis + 1 :]), length
    return terms.take(found, start * inner, length * inner, math.prod(sizes[:axis]))


def _piece(call: _Call, pieces: fx.Node, number: Any) -> Term:
    """One piece of a ``split``, ``chunk`` or ``unbind``."""
    name = spelling.name_of(pieces)
    _require(name in ("split", "chunk", "unbind") and type(number) is int and pieces.args)
    place = 1 if name == "unbind" else 2
    axis: Any = pieces.args[place] if len(pieces.args) > place else pieces.kwargs.get("dim", 0)
    x = pieces.args[0]
    axis, sizes = _axis(axis, value_of(x).dim()), sizes_of(x)
    lengths = [1 if name == "unbind" else int(each.size(axis + 1)) for each in value_of(pieces)]
    return _along(call.rows(x), sizes, axis, sum(lengths[:number]), lengths[number])


def _index(call: _Call) -> Term:
    x, key = call.node.args
    if not isinstance(value_of(x), Tensor):
        return _piece(call, x, key)  # type: ignore[arg-type]
    items: list[Any] = [*key] if isinstance(key, tuple) else [key]
    _require(items and items[0] in (slice(None), ...))
    items = [item for item in items if item is not None]
    if ... in items:
        at = items.index(...)
        items[at : at + 1] = [slice(None)] * (value_of(x).dim() - len(items) + 1)
    _require(items and items[0] == slice(None))
    found, sizes = call.rows(x), sizes_of(x)
    for axis, item in enumerate(items[1:]):
        item = slice(item % sizes[axis], item % sizes[axis] + 1) if type(item) is int else item
        _require(isinstance(item, slice) and item.step in (None, 1))
        _require(all(end is None or type(end) is int for end in (item.start, item.stop)))
        start, stop, _ = item.indices(sizes[axis])
        found = _along(found, sizes, axis, start, stop - start)
    return found


def _concatenation(call: _Call) -> Term:
    parts, axis = call.arguments(tensors=None, dim=0)
    _require(isinstance(parts, (list, tuple)))
    outer = math.prod(sizes_of(call.node)[: _axis(axis, call.value.dim())])
    return reduce(partial(terms.join, parts=outer), map(call.rows, parts))


def _sum(averages: bool, call: _Call) -> Term:
    x, axes, _ = call.arguments(input=None, dim=None, keepdim=False)
    axes = axes if isinstance(axes, (list, tuple)) else [axes]
    _require(axes)
    found, sizes = call.rows(x), sizes_of(x)
    count = found.width
    for axis in sorted([_axis(each, len(sizes) + 1) for each in axes], reverse=True):
        found, sizes[axis] = terms.fold(found, sizes[axis], math.prod(sizes[axis + 1 :])), 1
    return found / (count // found.width) if averages else found


def _linear(transposed: bool, call: _Call) -> Term:
    """A product with a weight. On a GPU it is left to cuBLAS."""
    if transposed:
        (x, weight), bias = call.arguments(input=None, other=None), None
    else:
        x, weight, bias = call.arguments(input=None, weight=None, bias=None)
    _require(
        value_of(weight).dim() == 2 and value_of(x).dim() > 1 and not cuda.is_on_gpu(call.value)
    )
    found, sizes, width = call.rows(x), sizes_of(weight, 0), sizes_of(call.node)[-1]
    _require(found.width * width == math.prod(sizes) <= MOST_WEIGHTS)
    _require(bias is None or sizes_of(bias, 0) == [width])
    of_bias = -1 if bias is None else call.place(bias, Op.SHARED)
    return terms.product(found, call.place(weight, Op.PRODUCT), width, of_bias, transposed)


def _layer_norm(call: _Call) -> Term:
    x, shape, weight, bias, eps = call.arguments(
        input=None, normalized_shape=None, weight=None, bias=None, eps=1e-5
    )
    _require(_is_number(eps) and len(value_of(shape)) == 1 and call.value.dim() > 1)
    found, count = call.rows(x), sizes_of(x)[-1]
    found = found - terms.spread(terms.fold(found, count) / count, count)
    found = found * terms.spread(1 / _root(terms.fold(found * found, count) / count + eps), count)
    found = found if weight is None else found * call.broadcast(weight)
    return found if bias is None else found + call.broadcast(bias)


def _of_one(op: Op) -> Callable[[_Call], Term]:
    return lambda call: terms.unary(op, call.only_input())


_RESHAPES = (
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "unsqueeze",
    "squeeze",
    "flatten",
    "unflatten",
)
_COPIES = ("contiguous", "clone", "to", "type_as", "float", "double")
_RULES: dict[str, Callable[[_Call], Term]] = {
    **{name: partial(_arithmetic, name) for name in ("add", "sub", "mul", "div")},
    **{
        op.name.lower(): _of_one(op)
        for op in (Op.EXP, Op.SIGMOID, Op.TANH, Op.SQRT, Op.RECIPROCAL, Op.DETACH)
    },
    **dict.fromkeys([*_RESHAPES, *_COPIES], _same_elements),
    **dict.fromkeys(["expand", "expand_as", "repeat"], _expand),
    **dict.fromkeys(["cat", "stack"], _concatenation),
    "neg": lambda call: -call.only_input(),
    "square": lambda call: _POWERS[2](call.only_input()),
    "rsqrt": lambda call: 1 / _root(call.only_input()),
    "pow": _power,
    "softplus": _softplus,
    "dropout": _dropout,
    "getitem": _index,
    "sum": partial(_sum, False),
    "mean": partial(_sum, True),
    "linear": partial(_linear, False),
    "matmul": partial(_linear, True),
    "layer_norm": _layer_norm,
}


def term_of(node: fx.Node, inputs: Inputs) -> Term:
    """Raises ``NotRowWise`` for any other call."""
    value, name = value_of(node), spelling.name_of(node)
    _require(name and isinstance(value, Tensor) and value.dim() and nodes.has_formulas(value))
    call = _Call(node, inputs)
    if gather := spelling.gather_of(node):
        fields = {"tensor": call.place(gather.x, Op.GATHER), "other": inputs.index(gather)}
        found = terms.term(Op.GATHER, math.prod(sizes_of(node)), count=int(gather.wraps), **fields)
    elif activation := nodes.activation_of(node):
        found = terms.activate(call.rows(activation[0]), *activation[1:3])
    else:
        _require(name in _RULES)
        found = _RULES[name](call)
    _require(found.width == math.prod(sizes_of(node)) <= MOST_COLUMNS)
    return found
