"""What captured programs call in place of users' gathers and scatters."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import aggregation, by_row
from frontgi_torch.ops import Dense, standard
from frontgi_torch.ops.formula import Runner
from frontgi_torch.ops.formula.terms import Formula


def scattered(sent: Tensor, index: Tensor, rows: Tensor, reduce: str) -> Tensor:
    """For a scatter that no formula takes. An extreme shares its gradient among ties, as torch's does."""
    shape = [rows.size(0), *sent.shape[1:]]
    if reduce == "sum" and sent.shape[1:].numel() > 0:
        flat = sent.reshape(sent.size(0), sent.shape[1:].numel())
        return by_row.reshaped(aggregation.scatter(flat, index, rows, reduce), shape)
    spread = index.long().view(-1, *[1] * (sent.dim() - 1)).expand_as(sent)
    name = reduce if reduce == "sum" else f"a{reduce}"
    return sent.new_zeros(shape).scatter_reduce_(0, spread, sent, name, include_self=False)


def averaged(sums: Tensor, index: Tensor) -> Tensor:
    counts = standard.count_into(index.long(), sums.size(0)).clamp(min=1)
    return sums / counts.view(-1, *[1] * (sums.dim() - 1))


def product_to_gather(x: Tensor, weight: Tensor, bias: Optional[Tensor], spare_x: bool) -> Tensor:
    """A linear layer on nodes. NaN in a row that no edge reads stays out of the weight's gradient."""
    return by_row.linear(x, Dense(weight, bias), None, None, spare_x, True)


def grouped(index: Tensor, rows: Tensor, wraps: bool) -> tuple[Tensor, Tensor]:
    """Where each row's edges begin, and those edges."""
    index = index.where(index >= 0, index + rows.size(0)) if wraps else index
    edges = torch.arange(index.size(0), dtype=index.dtype, device=index.device)
    return ops.build_csr(torch.stack([edges, index]), index, rows, False, False)[:2]


def prepared(
    formula: Formula, dtype: torch.dtype, indices: list[int], needs: Collection[int]
) -> tuple[Callable[..., Sequence[Tensor]], Collection[int]]:
    """A function of its inputs and of each of these indices ``grouped``, and the inputs that it saves."""
    runner, count, needs = Runner(formula, dtype), len(formula.inputs), frozenset(needs)

    def run_formula(*args: Any) -> Sequence[Tensor]:
        return runner(args[:count], dict(zip(indices, args[count:], strict=True)))

    return run_formula, runner.derivative(needs, runner.varying_results(needs))[0].whole.read
