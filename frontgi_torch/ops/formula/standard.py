"""A formula in standard torch operators, for a batch of gradients and for whatever a GPU cannot take."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.activations import ACTIVATIONS
from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Formula, Op, Term

_FUNCTIONS: dict[Op, Any] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.SIGMOID_SLOPE: lambda a, b: a * (1 - b) * b,
    Op.EXP: torch.exp,
    Op.SIGMOID: torch.sigmoid,
    Op.TANH: torch.tanh,
    Op.SOFTPLUS: lambda a: F.softplus(a, threshold=40),
    Op.SQRT: torch.sqrt,
    Op.RECIPROCAL: torch.reciprocal,
    Op.DETACH: torch.detach,
}


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())


def _extremes(a: Tensor, index: Tensor, rows: int, sign: float) -> Tensor:
    name, spread = "amax" if sign > 0 else "amin", index[:, None].expand_as(a)
    return a.new_zeros(rows, a.size(1)).scatter_reduce(0, spread, a, name, include_self=False)


def _value(step: Term, a: Any, b: Any, inputs: Any, dtype: torch.dtype) -> Tensor:
    if step.op in _FUNCTIONS:
        return _FUNCTIONS[step.op](*[a, b][: len(step.operands)])
    edges, tensor, count, offset = len(inputs[0]), inputs[step.tensor], step.count, step.offset
    match step.op:
        case Op.READ:
            return _rows(tensor)
        case Op.GATHER:
            return _rows(tensor).narrow(1, offset, step.width)[inputs[step.other]]
        case Op.SHARED:
            return tensor.reshape(-1).expand(edges, -1)
        case Op.CONSTANT:
            return inputs[0].new_full((edges, step.width), step.alpha, dtype=dtype)
        case Op.EQUAL:  # b may have been rounded otherwise
            index, rows = inputs[step.b.other].long(), len(inputs[step.b.tensor])
            return (a == _extremes(a.detach(), index, rows, step.alpha)[index]).to(dtype)
        case Op.AFFINE:
            return a * step.alpha + step.beta
        case Op.ACTIVATE:
            return ACTIVATIONS[terms.ACTIVATION_NAMES[offset]].apply(a, step.alpha)
        case Op.PULL_BACK:
            return ACTIVATIONS[terms.ACTIVATION_NAMES[offset]].pull_back(a, b, step.alpha)
        case Op.SPREAD:
            return _rows(
                a.reshape(edges, step.a.width // offset, 1, offset).expand(-1, -1, count, -1)
            )
        case Op.FOLD:
            summed = a if b is None else a * b
            return _rows(summed.reshape(edges, step.width // offset, count, offset).sum(2))
        case Op.TAKE:
            return _rows(_cut(a, count).narrow(2, offset, step.width // count))
        case Op.JOIN:
            return _rows(torch.cat([_cut(a, count), _cut(b, count)], 2))
    return F.linear(
        a, tensor.t() if count else tensor, None if step.other < 0 else inputs[step.other]
    )


def _cut(rows: Tensor, parts: int) -> Tensor:
    return rows.reshape(len(rows), parts, rows.size(1) // parts)


def _sunk(step: Term, a: Tensor, b: Any, inputs: Any, rows: int, width: int) -> list[Tensor]:
    if not step.is_scatter:
        return [a.clone() if step.op == Op.WRITE else a.sum(0) if b is None else a.t() @ b]
    index = inputs[step.other].long()
    index = index.where(index >= 0, index + rows) if step.count else index
    if step.op == Op.SCATTER_SUM:
        sums = standard.sum_into(a, index, rows)
        return [F.pad(sums, (step.offset, width - step.offset - step.width))]
    best = _extremes(a, index, rows, step.alpha)
    return [best, standard.sum_into((a == best[index]).to(a.dtype), index, rows)]


def evaluated(formula: Formula, inputs: Any, dtype: torch.dtype) -> list[Tensor]:
    values: dict[Any, Any] = {None: None}
    results: dict[int, Tensor] = {}
    for step in terms.in_order(formula.sinks):
        a, b = values[step.a], values[step.b]
        if not step.is_sink:
            values[step] = _value(step, a, b, inputs, dtype)
            continue
        shape = formula.results[step.tensor]
        rows = [] if shape.rows < 0 else [len(inputs[shape.rows])]
        for at, found in enumerate(_sunk(step, a, b, inputs, sum(rows), shape.width), step.tensor):
            found = found.reshape(*rows, *shape.sizes) if rows or shape.sizes else found.sum()
            results[at] = results[at] + found if at in results else found
    return [results[at] for at in range(len(formula.results))]
