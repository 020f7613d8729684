"""A formula: how to compute rows for each edge, and where they go.

Each term is a flat row of ``width`` numbers. Tensors are named by their places among the formula's
inputs and results.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, Optional
from weakref import WeakValueDictionary

from frontgi_torch.ops.activations import ACTIVATIONS


class Op(IntEnum):
    """In the order of ``csrc/programs/formula.h``."""

    READ = 0  # the edge's own row of `tensor`
    GATHER = 1  # the row that index `other` names, from column `offset`; `count` allows negatives
    SHARED = 2  # all of `tensor`, the same for every edge
    CONSTANT = 3  # alpha
    # Each element of b serves `count` adjacent ones of a.
    ADD = 4
    SUBTRACT = 5
    MULTIPLY = 6
    DIVIDE = 7
    EQUAL = 8  # 1 where a is b, which is the gathered result of its SCATTER_EXTREME with that alpha
    PULL_BACK = 9  # a times the slope at b of activation number `offset`
    SIGMOID_SLOPE = 10  # a * (1 - b) * b
    AFFINE = 11  # a * alpha + beta
    ACTIVATE = 12
    EXP = 13
    SIGMOID = 14
    TANH = 15
    SOFTPLUS = 16
    SQRT = 17
    RECIPROCAL = 18
    SPREAD = 19  # each run of `offset` columns, `count` times
    FOLD = 20  # the reverse: the sum of those runs, of a or of a * b
    TAKE = 21  # of each of `count` equal parts, the columns from `offset`
    JOIN = 22  # in each of `count` equal parts, a's columns and then b's
    PRODUCT = 23  # a @ tensor.T + other, or with `count`, a @ tensor
    # The sinks, whose `tensor` is a result.
    WRITE = 24
    SCATTER_SUM = 25  # the reverse of GATHER
    SCATTER_EXTREME = (
        26  # the max for an alpha of 1, or the min for -1; the next result counts ties
    )
    TOTAL = 27  # the sum over all edges
    OUTER = 28  # a.T @ b
    # Only Python knows this.
    DETACH = 29


ACTIVATION_NAMES = tuple(ACTIVATIONS)


@dataclass(frozen=True, eq=False)
class Term:
    """Equal terms are one object, so that each is computed once. Make them with ``term``."""

    op: Op
    width: int
    a: Any = None
    b: Any = None
    tensor: int = -1
    other: int = -1
    count: int = 1
    offset: int = 0
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def operands(self) -> list["Term"]:
        return [each for each in (self.a, self.b) if each is not None]

    @property
    def is_sink(self) -> bool:
        return Op.WRITE <= self.op <= Op.OUTER

    @property
    def is_scatter(self) -> bool:
        return self.op in (Op.SCATTER_SUM, Op.SCATTER_EXTREME)

    @property
    def inputs(self) -> list[int]:
        places = (self.other,) if self.is_sink else (self.tensor, self.other)
        return [place for place in places if place >= 0]

    def but(self, **fields: Any) -> "Term":
        return _interned(replace(self, **fields))

    def __add__(self, other: Any) -> "Term":
        return binary(Op.ADD, self, other) if isinstance(other, Term) else affine(self, 1, other)

    def __sub__(self, other: Any) -> "Term":
        return binary(Op.SUBTRACT, self, other) if isinstance(other, Term) else self + -other

    def __mul__(self, other: Any) -> "Term":
        return binary(Op.MULTIPLY, self, other) if isinstance(other, Term) else affine(self, other)

    def __truediv__(self, other: Any) -> "Term":
        return binary(Op.DIVIDE, self, other) if isinstance(other, Term) else self * (1 / other)

    def __rsub__(self, number: float) -> "Term":
        return affine(self, -1, number)

    def __rtruediv__(self, number: float) -> "Term":
        return unary(Op.RECIPROCAL, self) * number

    def __neg__(self) -> "Term":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


_known: WeakValueDictionary[Any, Term] = WeakValueDictionary()


def _interned(made: Term) -> Term:
    return _known.setdefault(tuple(vars(made).values()), made)


def term(op: Op, width: int, a: Any = None, b: Any = None, **fields: Any) -> Term:
    return _interned(Term(op, width, a, b, **fields))


def constant(number: float, width: int) -> Term:
    return term(Op.CONSTANT, width, alpha=float(number))


def unary(op: Op, a: Term) -> Term:
    return term(op, a.width, a)


def binary(op: Op, a: Term, b: Term) -> Term:
    assert a.width == b.width
    return term(op, a.width, a, b)


def affine(a: Term, factor: float, shift: float = 0.0) -> Term:
    if factor == 1 and shift == 0:
        return a
    return term(Op.AFFINE, a.width, a, alpha=float(factor), beta=float(shift))


def activate(a: Term, name: str, alpha: float = 0.0) -> Term:
    return term(Op.ACTIVATE, a.width, a, offset=ACTIVATION_NAMES.index(name), alpha=alpha)


def spread(a: Term, count: int, inner: int = 1) -> Term:
    if count == 1:
        return a
    if a.op == Op.SPREAD and a.offset == inner == 1:
        return spread(a.a, a.count * count)
    return term(Op.SPREAD, a.width * count, a, count=count, offset=inner)


def broadcast(a: Term, sizes: Sequence[int], wanted: Sequence[int]) -> Term:
    """From rows of one shape to another. An axis that is longer than 1 is tiled."""
    for axis in reversed(range(len(wanted))):
        a = spread(a, wanted[axis] // sizes[axis], sizes[axis] * math.prod(wanted[axis + 1 :]))
    return a


def fold(a: Term, count: int, inner: int = 1) -> Term:
    if count == 1:
        return a
    factors = a.operands if a.op == Op.MULTIPLY else [a]
    return term(Op.FOLD, a.width // count, *factors, count=count, offset=inner)


def take(a: Term, start: int, length: int, parts: int = 1) -> Term:
    if length * parts == a.width:
        return a
    if a.op == Op.GATHER and parts == 1:
        return a.but(width=length, offset=a.offset + start)
    return term(Op.TAKE, length * parts, a, count=parts, offset=start)


def join(a: Term, b: Term, parts: int = 1) -> Term:
    return term(Op.JOIN, a.width + b.width, a, b, count=parts)


def product(a: Term, weight: int, width: int, bias: int = -1, transposed: bool = False) -> Term:
    return term(Op.PRODUCT, width, a, tensor=weight, other=bias, count=int(transposed))


def sink(op: Op, result: int, a: Term, b: Optional[Term] = None, **fields: Any) -> Term:
    return term(op, a.width, a, b, tensor=result, **fields)


def in_order(ends: Iterable[Term]) -> list[Term]:
    """These and all that they need, each after its operands."""
    done: dict[Term, None] = {}
    left = [*ends][::-1]
    while left:
        waiting = [each for each in left[-1].operands if each not in done]
        if waiting:
            left.append(waiting[0])
        else:
            done[left.pop()] = None
    return [*done]


def rebuilt(ends: Iterable[Term], change: Callable[[Term, Term], Term]) -> dict[Any, Any]:
    """Each term's ``change(term, the same on changed operands)``."""
    found: dict[Any, Any] = {None: None}
    for each in in_order(ends):
        found[each] = change(each, each.but(a=found[each.a], b=found[each.b]))
    return found


class Shape(NamedTuple):
    rows: int  # the input that has as many rows, or -1 if `sizes` are all its axes
    sizes: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(self.sizes)


@dataclass(frozen=True, eq=False)
class Formula:
    """Its first input has a row for each edge."""

    inputs: tuple[Shape, ...]
    results: tuple[Shape, ...]
    sinks: tuple[Term, ...]
    #: The written results that nothing changes, so that backward may read them.
    kept: frozenset[int] = frozenset()

    def part(self, sinks: list[Term]) -> tuple["Formula", list[int]]:
        """The formula of these sinks alone, and the place here of each of its results."""
        places = {each.tensor for each in sinks}
        places |= {each.tensor + 1 for each in sinks if each.op == Op.SCATTER_EXTREME}
        order = sorted(places)
        moved = tuple(each.but(tensor=order.index(each.tensor)) for each in sinks)
        return Formula(self.inputs, tuple(self.results[at] for at in order), moved), order
