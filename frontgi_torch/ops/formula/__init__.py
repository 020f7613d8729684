"""Runs a formula along edges, with derivatives of every order. Only captured programs call it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.formula import assembly, derivatives, standard
from frontgi_torch.ops.formula.terms import Formula, Op, Term

#: For a GPU, by the place of an index among the inputs: the edges in its order, as rowptr and col.
Groups = Mapping[int, tuple[Tensor, Tensor]]


class Runner:
    """A formula for one dtype, with its assembled forms and its derivatives."""

    def __init__(self, formula: Formula, dtype: torch.dtype) -> None:
        self.formula, self.dtype = formula, dtype
        self.whole = assembly.assembled(formula)
        self.extremes = [each for each in formula.sinks if each.op == Op.SCATTER_EXTREME]
        self._derivatives: dict[Any, tuple[Runner, list[int]]] = {}
        self._varying: dict[Any, frozenset[int]] = {}

    def __call__(self, inputs: Sequence[Any], groups: Groups) -> Sequence[Tensor]:
        if torch.is_grad_enabled() and any([x is not None and x.requires_grad for x in inputs]):
            return _Formula.apply(self, groups, *inputs)
        return self.run(inputs, groups)

    def is_native(self, first: Tensor) -> bool:
        if cuda.is_on_gpu(first):
            return self._launches is not None
        return len(self.whole.numbers) <= 2 * assembly.MOST_INSTRUCTIONS

    def run(self, inputs: Sequence[Any], groups: Groups) -> list[Tensor]:
        if not self.is_native(inputs[0]):
            return standard.evaluated(self.formula, inputs, self.dtype)
        if not cuda.is_on_gpu(inputs[0]):
            return self.whole.run(inputs, self.dtype)
        results: dict[int, Tensor] = {}
        for index, part, places in self._launches or ():
            found = part.run(inputs, self.dtype, groups.get(index, (None, None)))
            for at, each in zip(places, found, strict=True):
                results[at] = results[at].add_(each) if at in results else each
        return [results[at] for at in range(len(results))]

    @cached_property
    def _launches(self) -> Optional[list[tuple[int, assembly.Assembled, list[int]]]]:
        """A GPU takes the edges in the order of one index, so it runs once for each that scatters."""
        sinks = self.formula.sinks
        first = next((each.other for each in sinks if each.is_scatter), -1)
        by_index: dict[int, list[Term]] = {}
        for each in sinks:
            by_index.setdefault(each.other if each.is_scatter else first, []).append(each)
        parts = {index: self.formula.part(own) for index, own in by_index.items()}
        found = [(index, assembly.assembled(part), at) for index, (part, at) in parts.items()]
        return found if all(part.fits_a_gpu(len(at), self.dtype) for _, part, at in found) else None

    def varying_results(self, needs: frozenset[int]) -> frozenset[int]:
        if needs not in self._varying:
            flows = derivatives.varying(self.formula, needs)
            self._varying[needs] = frozenset(s.tensor for s in self.formula.sinks if s in flows)
        return self._varying[needs]

    def derivative(
        self, needs: frozenset[int], given: frozenset[int]
    ) -> tuple["Runner", list[int]]:
        if (needs, given) not in self._derivatives:
            formula, of = derivatives.derivative(self.formula, needs, given)
            self._derivatives[needs, given] = Runner(formula, self.dtype), of
        return self._derivatives[needs, given]


def _is_transformed(grad: Tensor) -> bool:
    return (
        internals.in_transform() or internals.in_forward_mode() or internals.is_legacy_batched(grad)
    )


class _Formula(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Runner, groups: Groups, *inputs: Any) -> tuple[Tensor, ...]:
        results = runner.run(inputs, groups)
        needs = frozenset(at for at, wants in enumerate(ctx.needs_input_grad[2:]) if wants)
        varies = runner.varying_results(needs)
        ctx.mark_non_differentiable(*[r for at, r in enumerate(results) if at not in varies])
        ctx.set_materialize_grads(False)

        back = runner.derivative(needs, varies)[0].whole
        read = back.read | {len(inputs) + each.tensor + 1 for each in runner.extremes}
        saved = [
            value if at in read else value.new_empty(value.size(0), 0) if at in back.taken else None
            for at, value in enumerate((*inputs, *results))
        ]
        ctx.save_for_backward(*saved)
        ctx.call = runner, groups, needs, varies
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Optional[Tensor], ...]:
        runner, groups, needs, varies = ctx.call
        saved, count = [*ctx.saved_tensors], len(runner.formula.inputs)
        grads: Any = [None if grad is None else grad.to_dense() for grad in given]
        present = frozenset(at for at in varies if grads[at] is not None)
        back, of = runner.derivative(needs, present)
        if not of:
            return (None,) * (2 + count)
        for each in runner.extremes:
            if each.tensor in present:
                at = count + each.tensor
                # Torch takes the zeros that a scatter starts from for one more tie.
                grads[each.tensor] = grads[each.tensor] / (saved[at + 1] + (saved[at] == 0))

        inputs = [*saved, *grads]
        # An extreme is found again by its value, and so needs the rounding that forward had.
        if any([_is_transformed(grads[at]) for at in present]) or not runner.is_native(saved[0]):
            found = standard.evaluated(back.formula, inputs, back.dtype)
        else:
            found = pooled(grads[min(present)], back, inputs, groups)
        by_input = dict(zip(of, found, strict=True))
        return None, None, *map(by_input.get, range(count))
