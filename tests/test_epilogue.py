"""The epilogue's values and gradients against torch's own operators in float64."""

import pytest
import torch
import torch.nn.functional as F
from support import FLOATS, assert_near

from frontgi_torch import functional, ops
from frontgi_torch.functional import Norm

ACTIVATIONS = {
    "none": lambda z: z,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
    "silu": F.silu,
}
NORMS = {
    "none": lambda x, weight, bias, mean, variance: x,
    "fixed": lambda x, weight, bias, mean, variance: F.batch_norm(x, mean, variance, weight, bias),
    "batch": lambda x, weight, bias, mean, variance: F.batch_norm(
        x, None, None, weight, bias, True
    ),
    "layer": lambda x, weight, bias, mean, variance: F.layer_norm(x, x.shape[1:], weight, bias),
}


def ours(kind, activation, p, x, residual, weight, bias, mean, variance):
    norm = Norm(kind, weight, bias, 1e-5, *(mean, variance) * (kind == "fixed"))
    torch.manual_seed(1)
    return functional.epilogue(x, None if kind == "none" else norm, activation, None, p, residual)


def reference(kind, activation, p, dtype, x, residual, *terms):
    torch.manual_seed(1)
    kept = (F.dropout(torch.ones_like(x, dtype=dtype), p) != 0).double() / (1 - p)
    return ACTIVATIONS[activation](NORMS[kind](x, *terms)) * kept + residual


def outcome(function, inputs, outer):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:4]]
    out = function(*leaves, *inputs[4:])
    return out, *torch.autograd.grad(out, leaves, outer.to(out), materialize_grads=True)


def random_inputs(rows, width, dtype):
    terms = torch.randn(3, width), torch.rand(1, width) + 0.5
    return [tensor.to(dtype) for tensor in (*torch.randn(2, rows, width), *torch.cat(terms))]


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_values_and_gradients(isa, kind, dtype):
    shapes = [(130, 3), (7, 16), (300, 17), (33, 40), (129, 100), (5, 8), (260, 31)]
    for (rows, width), activation in zip(
        shapes * 2, [*ACTIVATIONS, *reversed(ACTIVATIONS)], strict=True
    ):
        p = 0.3 * (width % 2)
        inputs, outer = random_inputs(rows, width, dtype), torch.randn(rows, width).to(dtype)
        actual = outcome(lambda *t: ours(kind, activation, p, *t), inputs, outer)
        doubles = [tensor.double() for tensor in inputs]
        expected = outcome(lambda *t: reference(kind, activation, p, dtype, *t), doubles, outer)
        for mine, wanted in zip(actual, expected, strict=True):
            assert mine.dtype == dtype
            assert_near(mine, wanted, 16 if dtype.itemsize == 2 else 64)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_keeps_its_precision_and_its_special_values(isa, activation):
    sizes = torch.logspace(-20, 1.9, 3000)
    x = torch.cat([sizes, -sizes, torch.tensor([0, torch.nan, 1e30, -1e30])])[None]
    found = []
    for function, z in [
        (lambda z: functional.epilogue(z, None, activation), x),
        (ACTIVATIONS[activation], x.double()),
    ]:
        out = function(z.requires_grad_())
        found.append((out.double(), torch.autograd.grad(out.sum(), z)[0].double()[:, :-3]))
    torch.testing.assert_close(found[0][0], found[1][0], rtol=2e-6, atol=1e-7, equal_nan=True)
    torch.testing.assert_close(found[0][1], found[1][1], rtol=2e-6, atol=1e-6)


@pytest.mark.cpu_only
def test_a_batch_norm_survives_a_large_mean_and_an_outlier(isa):
    x = torch.randn(100_000, 5) + 1e4
    x[0] = 1e6
    moments = ops.epilogue(x, Norm("batch"), "none", 0, None)[1]
    torch.testing.assert_close(
        moments.double(),
        torch.stack([x.double().mean(0), x.double().var(0, correction=0)]),
        rtol=1e-5,
        atol=0,
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", NORMS)
def test_the_same_bits_on_any_threads_and_in_any_layout(kind, set_threads):
    inputs, outer, found = random_inputs(5000, 70, torch.float32), torch.randn(5000, 70), []
    for threads, dress in [
        (1, torch.clone),
        (2, lambda x: x.T.contiguous().T),
        (5, lambda x: F.pad(x, (1, 2))[:, 1:-2]),
    ]:
        set_threads(threads)
        dressed = [*map(dress, inputs[:2]), *inputs[2:]]
        found.append(outcome(lambda *t: ours(kind, "silu", 0.0, *t), dressed, dress(outer)))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (0, 3), (3, 0), (2, 3, 5)])
def test_any_shape(shape):
    x = torch.randn(shape, requires_grad=True)
    out = functional.epilogue(x, None, "relu", residual=x)
    torch.testing.assert_close(out, x.relu() + x)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], 1.0 + (x > 0))


@pytest.mark.cpu_only
def test_a_relu_keeps_one_bit_for_each_element():
    saved, x = [], torch.randn(100, 64, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.nbytes) or t, lambda t: t
    ):
        functional.epilogue(x, None, "relu")
    assert sum(saved) == x.numel() // 8


@pytest.mark.cpu_only
def test_bad_arguments():
    x = torch.ones(4, 3)
    for options, error, text in [
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
        ({"norm": Norm("group")}, ValueError, "norm is 'group'"),
        ({"norm": Norm("fixed")}, ValueError, "mean and variance must be given"),
        ({"norm": Norm("layer", torch.ones(4))}, RuntimeError, r"weight must have shape \[3\]"),
        ({"p": 1.5}, ValueError, "between 0 and 1"),
        ({"residual": x[:2]}, RuntimeError, "residual must have 4 rows"),
    ]:
        with pytest.raises(error, match=text):
            functional.epilogue(x, **options)
