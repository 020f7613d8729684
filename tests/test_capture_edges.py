"""Captured gathers, arithmetic and scatters, against the same code in eager torch."""

import copy
import random

import edge_code
import pytest
import torch
from edge_code import arguments, model_of, outcome
from support import assert_near, operators_run

from frontgi_torch import conversion_report, convert


def check(source, dtype=torch.int64, edges=(50, 83)):
    """Gives the operators that ran, or None if eager torch raises too."""
    stock = model_of(source).train(random.random() < 0.7)
    ours, names = convert(copy.deepcopy(stock), capture=True), set()
    for count, orders in zip(edges, (1, 2), strict=False):
        given = arguments(count, 11 + orders, dtype=dtype)
        try:
            # With int32, the backward of torch's own scatters is wrong.
            expected = outcome(stock, [*given[:-1], given[-1].long()], orders)
        except RuntimeError as error:
            assert any(
                word in str(error) for word in ("inplace", "view size", "single memory", "int64")
            )
            return None
        with operators_run() as ran:
            actual = outcome(ours, given, orders)
        assert (status := conversion_report(ours).capture).startswith("captured"), status
        for pair in zip(actual, expected, strict=True):
            assert_near(*pair, 1 << 16)
        assert actual[0].is_contiguous() or not expected[0].is_contiguous()
        names |= ran
    return names


def check_seed(seed):
    random.seed(seed), torch.manual_seed(seed)
    source = edge_code.random_source()
    try:
        return check(
            source,
            random.choice([torch.int64] * 3 + [torch.int32]),
            random.choice([(50, 83)] * 6 + [(0, 1), (7, 2)]),
        )
    except Exception as error:
        raise AssertionError(f"seed {seed}\n{source}") from error


@pytest.mark.parametrize("block", range(4))
def test_random_programs(block, request):
    count = 150 if request.config.option.all else 5
    found = [check_seed(block * 1000 + seed) for seed in range(count)]
    assert sum("frontgi::_formula" in (names or ()) for names in found) > count / 3
