"""Writes a formula as the lists of numbers that the native operator takes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from frontgi_torch.ops.core.library import REGISTRY, native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Formula, Op, Term

#: What a GPU's kernel takes: instructions, tensors, and the bytes of an edge's values.
MOST_ON_GPU = 44, 20, 32 << 10

#: The most instructions that the operator takes.
MOST_INSTRUCTIONS = 2000

# A run of so many columns is whole vectors on every instruction set.
_LANES = 16


def _is_by_run(operand: Term) -> bool:
    return operand.op == Op.SPREAD and operand.offset == 1 and operand.count % _LANES == 0


def _simplified(_: Term, step: Term) -> Term:
    """Each of these changes no bit of a result."""
    if step.op == Op.DETACH:
        return step.a
    if step.op == Op.ADD and step.count == 1:
        for plus, minus in (step.operands, step.operands[::-1]):
            if minus.op == Op.AFFINE and (minus.alpha, minus.beta) == (-1, 0):
                step = plus - minus.a
                break
    if step.op in (Op.ADD, Op.MULTIPLY) and _is_by_run(step.a):
        step = step.but(a=step.b, b=step.a)
    if Op.ADD <= step.op <= Op.DIVIDE and _is_by_run(step.b):
        return step.but(b=step.b.a, count=step.b.count)
    return step


class Assembled(NamedTuple):
    taken: list[int]  # the formula's inputs that the operator is given
    read: set[int]  # those of which it needs more than the row count
    code: list[int]
    numbers: list[float]
    shapes: list[int]
    widths: int

    def fits_a_gpu(self, results: int, dtype: torch.dtype) -> bool:
        needed = len(self.numbers) // 2, len(self.taken) + results, self.widths * dtype.itemsize
        return all(count <= most for count, most in zip(needed, MOST_ON_GPU, strict=True))

    def run(self, inputs: Any, dtype: torch.dtype, groups: Any = (None, None)) -> list[Tensor]:
        given = [inputs[at] for at in self.taken]
        return on_gpu(_formula, given, *self[2:5], dtype == torch.float64, *groups)


def assembled(formula: Formula) -> Assembled:
    simple = terms.rebuilt(formula.sinks, _simplified)
    steps = terms.in_order(simple[each] for each in formula.sinks)
    read = {at for step in steps for at in step.inputs}
    taken = sorted({0, *read, *(shape.rows for shape in formula.results)} - {-1})
    input_at = {-1: -1} | {at: place for place, at in enumerate(taken)}
    step_at: dict[Any, int] = {None: -1} | {step: at for at, step in enumerate(steps)}
    code, numbers, shapes = [], [], []
    for step in steps:
        tensor = len(taken) + step.tensor if step.is_sink else input_at[step.tensor]
        code += [int(step.op), step.width, step_at[step.a], step_at[step.b]]
        code += [tensor, input_at[step.other], step.count, step.offset]
        numbers += [step.alpha, step.beta]
    for shape in formula.results:
        shapes += [input_at[shape.rows], len(shape.sizes), *shape.sizes]
    widths = sum(step.width for step in steps if not step.is_sink)
    return Assembled(taken, read, code, numbers, shapes, widths)


_formula = native._formula.default


def _fake(inputs: Any, code: Any, numbers: Any, shapes: Any, is_double: bool, *groups: Any) -> Any:
    results, dtype = [], torch.float64 if is_double else torch.float32
    while shapes:
        (rows, axes), shapes = shapes[:2], shapes[2:]
        first = [] if rows < 0 else [inputs[rows].size(0)]
        results.append(inputs[0].new_empty([*first, *shapes[:axes]], dtype=dtype))
        shapes = shapes[axes:]
    return results


torch.library.register_fake(_formula, _fake, lib=REGISTRY)
