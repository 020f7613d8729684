"""Every native call made by the derivative tests and by random searches equals its decomposition."""

import random

import fuzz
import pytest
import torch
from support import csr_edges, messy_edges, public_operators
from test_derivatives import CALLS
from torch.utils._python_dispatch import TorchDispatchMode

from frontgi_torch import ops
from frontgi_torch.ops.activations import activation_named
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import DECOMPOSITIONS
from frontgi_torch.ops.pick_winners import pick_winners


class Comparing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.name() in public_operators():
            self.seen.add(op.name())
            expected = DECOMPOSITIONS[op.overloadpacket.__name__](*args)
            torch.testing.assert_close(result, expected, equal_nan=True, msg=lambda m: f"{op}: {m}")
        return result


def test_every_operator_equals_its_decomposition():
    with Comparing() as comparing:
        for make, *options in CALLS.values():
            function, *inputs = make(*options)
            function(*inputs).sum().backward()
            with torch.no_grad():
                function(*inputs)
        ops.neighbour_edges(torch.randn(9, 2), None, None, None, 3, 1.0, False, False, True)
    loops = {f"frontgi::{name}" for name in ("farthest_points", "claim_balls", "periodic_edges")}
    assert comparing.seen == public_operators() - loops


@pytest.mark.cpu_only
def test_random_searches_equal_their_decompositions(monkeypatch):
    # Torch's square root may differ from the kernel's in the last bit, which reorders near ties.
    monkeypatch.setattr(fuzz, "coin", lambda chance=0.5: chance != 0.2 and random.random() < chance)
    with Comparing() as comparing:
        for seed in range(60):
            random.seed(seed)
            fuzz.search_case()
    assert comparing.seen == {"frontgi::select_knn", "frontgi::neighbour_edges"}


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_ties_nans_and_infinities_have_the_same_winner(reduce):
    choices = torch.tensor([0, 1, 1, torch.nan, torch.inf, -torch.inf, -torch.inf])
    x = choices[torch.randint(7, (40, 9))]
    with Comparing() as comparing:
        for loop_weight in (None, torch.ones(40)):
            pick_winners(x, csr_edges(messy_edges(40), 40, reduce=reduce, loop_weight=loop_weight))
    assert "frontgi::pick_winners" in comparing.seen


def test_an_unknown_activation_is_refused():
    with pytest.raises(ValueError, match="activation is 'swish'; expected one of 'none'"):
        activation_named("swish")


def test_a_device_without_kernels_gets_the_decomposition():
    grad, x, elsewhere = *torch.randn(2, 9, 3), torch._C.DispatchKeySet(torch._C.DispatchKey.XPU)
    actual = native.weight_gradient.default.redispatch(elsewhere, grad, x)
    torch.testing.assert_close(actual, grad.T @ x)


@pytest.mark.skipif(torch.version.cuda is not None, reason="is about a torch without CUDA")
def test_under_rocm_each_operator_has_a_kernel_for_what_torch_calls_cuda():
    for name in public_operators():
        assert torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"), name
