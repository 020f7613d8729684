"""The operator that interprets formulas, against the same formulas in torch's own operators."""

import random

import pytest
import torch
from support import assert_near

from frontgi_torch.functional.formulas import grouped
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.formula import Runner, standard, terms
from frontgi_torch.ops.formula.terms import Formula, Op, Shape, sink, term

SOURCES, TARGETS = 37, 29
# The inputs of every formula here.
SOURCE, TARGET, AT_SOURCE, AT_TARGET, AT_EDGE, VECTOR, WEIGHT = range(7)


def shapes(width):
    by_row = [Shape(at, (width,)) for at in (AT_SOURCE, AT_TARGET, AT_EDGE)]
    return (Shape(SOURCE), Shape(TARGET), *by_row, Shape(-1, (width,)), Shape(-1, (width, width)))


def tensors(width, edges, dtype=torch.float64):
    source = torch.randint(-SOURCES, SOURCES, (edges,))
    target = torch.randint(TARGETS - 2, (edges,), dtype=torch.int32)
    target[: edges // 3] = 5
    sizes = [(SOURCES, width), (TARGETS, width), (edges, width), (width,), (width, width)]
    floats = [torch.randn(size, dtype=dtype) for size in sizes]
    return [source, target, *floats[:-1], floats[-1] / width**0.5]


def leaves(width):
    return [
        term(Op.GATHER, width, tensor=AT_SOURCE, other=SOURCE, count=1),
        term(Op.GATHER, width, tensor=AT_TARGET, other=TARGET, count=0),
        term(Op.READ, width, tensor=AT_EDGE),
        term(Op.SHARED, width, tensor=VECTOR),
    ]


def random_step(a, b, has_products):
    width = a.width
    run = random.choice([size for size in range(1, width + 1) if width % size == 0])
    parts, cut = width // run, random.randrange(run)
    steps = [
        lambda: a + b,
        lambda: a - b,
        lambda: a * b,
        lambda: a / (b * b + 1),
        lambda: 0.5 - a,
        lambda: terms.unary(random.choice([Op.SIGMOID, Op.TANH, Op.SOFTPLUS]), a),
        lambda: terms.unary(Op.EXP, terms.unary(Op.TANH, a)),
        lambda: 1 / terms.unary(Op.SQRT, a * a + 1),
        lambda: terms.activate(a, random.choice(terms.ACTIVATION_NAMES[1:]), 0.3),
        lambda: terms.unary(Op.DETACH, a) * b,
        lambda: b * terms.spread(terms.fold(a * b, run) / run, run),
        lambda: b - terms.spread(terms.fold(a, parts, run) / parts, parts, run),
    ]
    if cut:
        steps.append(
            lambda: terms.join(
                terms.take(a, cut, run - cut, parts), terms.take(b, 0, cut, parts), parts
            )
        )
    if has_products:
        steps += [lambda: terms.product(a, WEIGHT, width, VECTOR, random.random() < 0.5)] * 2
    return random.choice(steps)()


def random_formula(width, has_products):
    known = leaves(width)
    for _ in range(random.randint(1, 5)):
        known.append(
            random_step(known[-1 - random.randrange(4)], random.choice(known), has_products)
        )
    last = known[-1] + known[2]  # so that no two edges tie by rounding alone
    sinks = [
        sink(Op.SCATTER_SUM, 0, known[-1], other=TARGET, count=0),
        sink(Op.WRITE, 1, known[-2]),
    ]
    results = [Shape(AT_TARGET, (width,)), Shape(SOURCE, (width,))]
    if random.random() < 0.3:
        sign = random.choice([1.0, -1.0])
        sinks.append(sink(Op.SCATTER_EXTREME, 2, last, other=TARGET, count=0, alpha=sign))
        results += results[:1] * 2
    return Formula(shapes(width), tuple(results), tuple(sinks), frozenset(random.choice([[], [1]])))


def by_operator(formula, inputs):
    groups = {}
    if cuda.is_on_gpu(inputs[0]):
        groups = {at: grouped(inputs[at], inputs[at + 2], at == SOURCE) for at in (SOURCE, TARGET)}
    return Runner(formula, inputs[-1].dtype)(inputs, groups)


def by_torch(formula, inputs):
    return standard.evaluated(formula, inputs, inputs[-1].dtype)


def derivatives(run, formula, inputs, orders):
    varied = [each.clone().requires_grad_() for each in inputs[2:]]
    found = [*run(formula, [*inputs[:2], *varied])[:3]]
    latest = found
    for _ in range(orders):
        loss = sum((each * torch.arange(each.numel()).view_as(each).cos()).sum() for each in latest)
        loss = loss + sum(each.square().sum() for each in (*latest, *varied)) / 100
        latest = torch.autograd.grad(loss, varied, create_graph=True)
        found += latest
    return found


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_and_two_derivatives(seed):
    random.seed(seed)
    width, edges = random.choice([1, 3, 8, 20, 32, 70]), random.choice([0, 1, 150, 700])
    inputs = tensors(width, edges)
    formula = random_formula(width, has_products=not cuda.is_on_gpu(inputs[0]))
    found = [derivatives(run, formula, inputs, 2) for run in (by_operator, by_torch)]
    for actual, expected in zip(*found, strict=True):
        assert_near(actual, expected, 1024)


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(12))
def test_float32_on_each_instruction_set_and_any_number_of_threads(seed, isa, set_threads):
    random.seed(seed)
    inputs = tensors(width := random.choice([1, 5, 16, 48]), 9000, torch.float32)
    formula, found = random_formula(width, has_products=True), []
    for threads in (1, 2, 7):
        set_threads(threads)
        varied = [*inputs[:2], *(each.clone().requires_grad_() for each in inputs[2:])]
        out = by_operator(formula, varied)[0]
        out = out + 0 * varied[-1].sum()
        found.append(
            [out, *torch.autograd.grad(out, varied[2:], out.detach().cos(), materialize_grads=True)]
        )
    assert all(
        torch.equal(*pair) for other in found[1:] for pair in zip(found[0], other, strict=True)
    )
    exact = by_torch(formula, [*inputs[:2], *(each.double() for each in inputs[2:])])
    assert_near(found[0][0], exact[0], 256)


@pytest.mark.parametrize("op", [Op.EXP, Op.SIGMOID, Op.TANH, Op.SOFTPLUS, Op.SQRT, Op.RECIPROCAL])
def test_functions_are_within_a_few_roundings_everywhere(op, isa):
    special = torch.tensor([0, torch.inf, torch.nan, 1e30, 88.5, 200])
    x = torch.cat([torch.logspace(-20, 1.93, 5000), special])
    x = torch.cat([x, -x])[:, None]
    step = terms.unary(op, term(Op.READ, 1, tensor=0))
    formula = Formula((Shape(0, (1,)),), (Shape(0, (1,)),), (sink(Op.WRITE, 0, step),))
    [actual], [expected] = Runner(formula, x.dtype)([x], {}), by_torch(formula, [x.double()])
    torch.testing.assert_close(actual, expected.float(), rtol=6e-7, atol=2e-38, equal_nan=True)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_an_extreme_shares_its_gradient_among_ties_and_passes_nan_as_torch_does(sign):
    inputs = tensors(4, 600)
    inputs[AT_EDGE] = inputs[AT_EDGE].round().clamp(-1, 0)
    inputs[AT_EDGE][[3, 500], [0, 1]] = torch.nan
    step = sink(Op.SCATTER_EXTREME, 0, leaves(4)[2], other=TARGET, count=0, alpha=sign)
    formula, found = Formula(shapes(4), (Shape(AT_TARGET, (4,)),) * 2, (step,)), []
    for run in (by_operator, by_torch):
        inputs[AT_EDGE] = sent = inputs[AT_EDGE].detach().requires_grad_()
        out = run(formula, inputs)[0]
        found.append([out, *torch.autograd.grad(out, sent, torch.ones_like(out))])
    torch.testing.assert_close(*found, equal_nan=True)


def test_a_batch_of_gradients():
    inputs, (x_j, x_i, e, _) = tensors(3, 40), leaves(3)
    step = sink(Op.SCATTER_EXTREME, 0, x_j * x_i + e, other=TARGET, count=0, alpha=1.0)
    formula, found = Formula(shapes(3), (Shape(AT_TARGET, (3,)),) * 2, (step,)), []
    grads, x = torch.randn(4, TARGETS, 3).double(), inputs[AT_SOURCE].requires_grad_()
    for run in (by_operator, by_torch):
        found.append(torch.autograd.grad(run(formula, inputs)[0], x, grads, is_grads_batched=True))
    torch.testing.assert_close(*found)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("index", "bad"), [(SOURCE, SOURCES), (SOURCE, -SOURCES - 1), (SOURCE, 2**32), (TARGET, -1)]
)
def test_an_index_out_of_range_is_refused(index, bad):
    inputs, (x_j, *_) = tensors(3, 40), leaves(3)
    inputs[index][17] = bad
    step = sink(Op.SCATTER_SUM, 0, x_j, other=TARGET, count=0)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        by_operator(Formula(shapes(3), (Shape(AT_TARGET, (3,)),), (step,)), inputs)


@pytest.mark.cpu_only
def test_spoiled_code_is_refused_or_stays_within_its_tensors():
    refused = 0
    for seed in range(1500):
        random.seed(seed)
        whole, inputs = Runner(random_formula(6, True), torch.float64).whole, tensors(6, 20)
        code, sizes = list(whole.code), list(whole.shapes)
        spoiled = random.choice([code, code, code, sizes])
        spoiled[random.randrange(len(spoiled))] = random.choice(
            [-2, -1, 0, 1, 2, 5, 7, 16, 2**31, 2**62]
        )
        try:
            native._formula(
                [inputs[at] for at in whole.taken], code, whole.numbers, sizes, True, None, None
            )
        except (ValueError, RuntimeError, IndexError):
            refused += 1
    assert refused > 500
