"""The norms, activations, dropout and linear layers of a captured model's own code."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from small_models import NODES, WIDTH, Calling, inputs, outcome
from support import operators_run, run_python
from torch import nn

from frontgi_torch import convert

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("no_size_is_too_small")]

WEIGHT, BIAS = torch.randn(WIDTH, WIDTH, device="cpu"), torch.randn(WIDTH, device="cpu")
FUSED = {
    "F.relu": F.relu,
    "torch.relu": lambda x: torch.relu(input=x),
    "Tensor.relu": lambda x: x.relu(),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": nn.ELU(0.7),
    "gelu": F.gelu,
    "gelu_tanh": nn.GELU("tanh"),
    "silu": F.silu,
    "batch_norm": lambda x: F.batch_norm(x, None, None, BIAS, BIAS, True),
    "fixed_norm": lambda x: F.batch_norm(x, BIAS, BIAS.abs()),
    "layer_norm": lambda x: F.layer_norm(x.view(2, -1, WIDTH), [WIDTH], BIAS),
    "linear": lambda x: F.linear(x, WEIGHT, bias=BIAS),
    "residual": lambda x: x + x.relu(),
    "dropout": F.dropout,
    "torch.dropout": lambda x: torch.dropout(x, 0.3, True),
}
LEFT_TO_TORCH = {
    "dropout in place": lambda x: (F.dropout(h := x * 1, inplace=True), h)[1],
    "in place": lambda x: (F.relu(h := x * 1, inplace=True), h)[1],
    "another layout": lambda x: F.relu(x.T).T.view(-1),
    "integers": lambda x: x * x.long().relu(),
    "a broadcast": lambda x: x + BIAS,
    "a scaled sum": lambda x: torch.add(x, x, alpha=2),
    "promotion": lambda x: x + x.double(),
    "a norm over two axes": lambda x: F.layer_norm(x, x.shape),
    "a norm of sequences": lambda x: F.batch_norm(x[None], None, None, training=True),
    "a vector for a weight": lambda x: F.linear(x, BIAS),
    "a bias that broadcasts": lambda x: F.linear(x, WEIGHT, BIAS[:1]),
    "sparse features": lambda x: x.to_sparse().relu().to_dense(),
    "no dropout": lambda x: F.dropout(x, 0.5, training=False) + F.dropout(x, 0.0)[0],
}


@pytest.mark.parametrize("name", FUSED | LEFT_TO_TORCH)
def test_a_function_gives_what_torch_gives(name):
    model, x = Calling((FUSED | LEFT_TO_TORCH)[name]), inputs()[0]
    expected = outcome(model, x)
    outcome(convert(model, capture=True), x)
    with operators_run() as names:
        actual = outcome(model, x)
    assert bool(names & {"frontgi::_epilogue", "frontgi::update"}) == (name in FUSED)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_batch_norm_keeps_torchs_statistics_and_may_be_called_twice(momentum, dtype):
    norm = nn.BatchNorm1d(WIDTH, momentum=momentum).to(dtype)
    stock = Calling(nn.Sequential(norm, nn.Tanh(), norm))
    model, x = convert(copy.deepcopy(stock), capture=True), inputs()[0].to(dtype)
    outcome(model, x), outcome(stock, x)
    for ours, theirs in zip(model.buffers(), stock.buffers(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-2 * (dtype.itemsize == 2) + 1e-9, rtol=0)


@pytest.mark.parametrize("width", [3, 2 * WIDTH])
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("cls", [pyg.GCNConv, pyg.SAGEConv, pyg.SGConv])
def test_in_inference_a_graph_layer_applies_the_relu_that_alone_reads_it(cls, is_shared, width):
    class Rectified(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = cls(WIDTH, width)

        def forward(self, x, edge_index):
            h = self.conv(x, edge_index)
            return (h.relu(), h) if is_shared else h.relu()

    stock, (x, edge_index) = Rectified(), inputs()
    model, x = convert(copy.deepcopy(stock), capture=True), x.detach()
    x[3, 1] = torch.nan
    with torch.no_grad():
        model(x, edge_index)
        with operators_run() as names:
            actual = model(x, edge_index)
        torch.testing.assert_close(actual, stock(x, edge_index), equal_nan=True)
    assert bool(names & {"frontgi::_epilogue", "aten::relu"}) == is_shared


def test_torchs_errors_stay():
    for function, x, error in [
        (nn.BatchNorm1d(WIDTH), torch.ones(1, WIDTH), ValueError),
        (nn.LayerNorm(3), torch.ones(NODES, WIDTH), RuntimeError),
        (nn.Linear(WIDTH, 3), torch.ones(NODES, WIDTH).double(), RuntimeError),
        (lambda x: F.dropout(x, 2.0), torch.ones(3), ValueError),
    ]:
        with pytest.raises(error):
            convert(Calling(function), capture=True)(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchs_own_dropout_draws_with_our_kernel_in_eager_calls_and_nothing_shows(dtype):
    code = f"""
import torch, torch.nn.functional as F, frontgi_torch
def draws():
    torch.manual_seed(0)
    x, other = torch.ones(99, 77, dtype={dtype}), torch.Generator().manual_seed(1)
    masks = [F.dropout(x, 0.3), F.dropout(x.T), F.dropout(x[:, ::2])]
    masks += [F.dropout1d(x), F.alpha_dropout(x, 0.2, True)]
    return [*masks, x.clone().bernoulli_(0.4, generator=other), torch.get_rng_state()]
expected = draws()
for dropout in (False, True):
    frontgi_torch.convert(torch.nn.Sequential(), dropout=dropout)
    with torch.profiler.profile() as profile:
        assert all(map(torch.equal, draws(), expected))
    assert any("_draw_mask" in event.name for event in profile.events()) == dropout
def with_a_break(x):
    for _ in range(2):
        torch._dynamo.graph_break()
        x = F.dropout(x)
    return x
torch.compile(with_a_break, backend="eager")(torch.ones(9999))
"""
    run_python(code)
