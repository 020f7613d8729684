"""The derivative of a formula, which is another formula. So every higher derivative is one too.

It computes the forward terms again, and so needs no saved row for each edge.
"""

import math
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple, Optional

from frontgi_torch.ops.formula import terms
from frontgi_torch.ops.formula.terms import Formula, Op, Shape, Term, sink, term

_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)


def _through_gate(z: Term, gate: Term, slope: Any, curvature: Any) -> Term:
    """The second derivative of ``z * sigmoid(gate)``, given the gate's first two."""
    share = terms.unary(Op.SIGMOID, gate)
    bend = (1 - 2 * share) * slope * slope + curvature
    return share * (1 - share) * (z * bend + 2 * slope)


def _of_activations_input(step: Term, weight: Term, z: Term) -> Optional[Term]:
    """``weight`` times the activation's second derivative."""
    name = terms.ACTIVATION_NAMES[step.offset]
    if name == "elu":
        relu = terms.ACTIVATION_NAMES.index("relu")
        return step.but(a=weight, b=z) - step.but(a=weight, b=z, offset=relu)
    if name == "gelu":
        return weight * terms.unary(Op.EXP, z * z * -0.5) * (2 - z * z) * _BELL_HEIGHT
    if name == "gelu_tanh":
        linear, cubic = 4 * _BELL_HEIGHT, 4 * _BELL_HEIGHT * 0.044715
        gate, slope = z * (z * z * cubic + linear), z * z * (3 * cubic) + linear
        return weight * _through_gate(z, gate, slope, z * (6 * cubic))
    return weight * _through_gate(z, z, 1, 0) if name == "silu" else None


def _padded(step: Term, grad: Term) -> Term:
    """The reverse of a TAKE."""
    before = step.offset * step.count
    after = step.a.width - step.width - before
    parts = [terms.constant(0, before)] * (before > 0) + [grad]
    parts += [terms.constant(0, after)] * (after > 0)
    return reduce(lambda left, right: terms.join(left, right, step.count), parts)


def _of_operands(step: Term, grad: Term, out: Term, a: Any, b: Any) -> tuple[Any, ...]:
    """The gradients of its a and b. Those that nobody asks for are never computed."""
    match step.op:
        case Op.ADD:
            return grad, grad
        case Op.SUBTRACT:
            return grad, -grad
        case Op.MULTIPLY:
            return grad * b, grad * a
        case Op.DIVIDE:
            return grad / b, -(grad * (out / b))
        case Op.PULL_BACK:
            return step.but(a=grad, b=b), _of_activations_input(step, grad * a, b)
        case Op.SIGMOID_SLOPE:
            return step.but(a=grad, b=b), grad * a * (1 - 2 * b)
        case Op.AFFINE:
            return (grad * step.alpha,)
        case Op.ACTIVATE:
            return (step.but(op=Op.PULL_BACK, a=grad, b=a),)
        case Op.EXP:
            return (grad * out,)
        case Op.SIGMOID:
            return (terms.binary(Op.SIGMOID_SLOPE, grad, out),)
        case Op.TANH:
            return (grad * (1 - out * out),)
        case Op.SOFTPLUS:
            return (grad * terms.unary(Op.SIGMOID, a),)
        case Op.SQRT:
            return (grad / (out * 2),)
        case Op.RECIPROCAL:
            return (-(grad * out * out),)
        case Op.SPREAD:
            return (terms.fold(grad, step.count, step.offset),)
        case Op.FOLD:
            each = terms.spread(grad, step.count, step.offset)
            return (each,) if b is None else (each * b, each * a)
        case Op.TAKE:
            return (_padded(step, grad),)
        case Op.JOIN:
            left, right = a.width // step.count, b.width // step.count
            return terms.take(grad, 0, left, step.count), terms.take(grad, left, right, step.count)
        case Op.PRODUCT:
            return (terms.product(grad, step.tensor, a.width, transposed=not step.count),)
    return ()


def _of_sinks_operands(step: Term, result: int, grad: int, a: Term, b: Any) -> tuple[Term, ...]:
    """``result`` and ``grad`` are the places of the sink's result and of its gradient."""
    if step.op == Op.OUTER:
        return terms.product(b, grad, a.width), terms.product(a, grad, b.width, transposed=True)
    if not step.is_scatter:
        return (term(Op.READ if step.op == Op.WRITE else Op.SHARED, step.width, tensor=grad),)
    gathered = step.but(op=Op.GATHER, a=None, tensor=grad, alpha=0.0)
    if step.op == Op.SCATTER_SUM:
        return (gathered,)
    return (gathered * term(Op.EQUAL, a.width, a, gathered.but(tensor=result), alpha=step.alpha),)


def _of_inputs(step: Term, grad: Term, a: Any) -> list[Term]:
    """The sinks of its inputs' gradients, with the inputs' own places for results."""
    if step.op == Op.PRODUCT:
        factors = (a, grad) if step.count else (grad, a)
        return [sink(Op.OUTER, step.tensor, *factors), sink(Op.TOTAL, step.other, grad)]
    if step.op == Op.GATHER:
        return [step.but(op=Op.SCATTER_SUM, a=grad)]
    if step.op in (Op.READ, Op.SHARED):
        return [sink(Op.WRITE if step.op == Op.READ else Op.TOTAL, step.tensor, grad)]
    return []


def varying(formula: Formula, needs: Collection[int]) -> set[Term]:
    """The terms through which a gradient flows to one of these inputs."""
    found: set[Term] = set()
    for each in terms.in_order(formula.sinks):
        reaches = any(at in needs for at in each.inputs) or not found.isdisjoint(each.operands)
        if reaches and each.op not in (Op.DETACH, Op.EQUAL):
            found.add(each)
    return found


class Derivative(NamedTuple):
    """The formula takes the inputs, the results and then the results' gradients.

    The gradient of an extreme must already be divided among its ties.
    """

    formula: Formula
    of: list[int]  # the input whose gradient each result is


def derivative(formula: Formula, needs: Collection[int], given: Collection[int]) -> Derivative:
    """For the inputs in ``needs``, from the gradients of the results in ``given``."""
    first_result, results = len(formula.inputs), len(formula.results)
    flows, order = varying(formula, needs), terms.in_order(formula.sinks)
    saved = {
        each.a: term(Op.READ, each.width, tensor=first_result + each.tensor)
        for each in formula.sinks
        if each.tensor in formula.kept
    }
    value = terms.rebuilt(formula.sinks, lambda old, new: saved.get(old, new))

    grads: dict[Term, Term] = {}
    sinks: list[Term] = []
    for step in reversed(order):
        a, b = value[step.a], value[step.b]
        if step.is_sink and step.tensor in given:
            result = first_result + step.tensor
            found = _of_sinks_operands(step, result, result + results, a, b)
        elif step in grads:
            found = _of_operands(step, grads[step], value[step], a, b)
            sinks += [each for each in _of_inputs(step, grads[step], a) if each.tensor in needs]
        else:
            continue
        for operand, grad in zip(step.operands, found, strict=False):
            if operand in flows and grad is not None:
                grads[operand] = grads[operand] + grad if operand in grads else grad

    of = sorted({each.tensor for each in sinks})
    further = [
        Shape(-1 if shape.rows < 0 else first_result + at, shape.sizes)
        for at, shape in enumerate(formula.results * 2)
    ]
    sinks = _merged([each.but(tensor=of.index(each.tensor)) for each in sinks])
    inputs = (*formula.inputs, *further)
    return Derivative(Formula(inputs, tuple(inputs[at] for at in of), tuple(sinks)), of)


def _merged(sinks: list[Term]) -> list[Term]:
    """Those that add to the same place, as one. An equal sink would otherwise run only once."""
    found: dict[Term, Term] = {}
    for each in sinks:
        place = each.but(a=None)
        found[place] = each.but(a=found[place].a + each.a) if place in found else each
    return [*found.values()]
