"""Dropout's draws: their statistics, and what may and may not change them."""

import pytest
import torch
from support import FLOATS
from torch.utils.checkpoint import checkpoint

from frontgi_torch import functional
from frontgi_torch.ops.library import native

pytestmark = pytest.mark.cpu_only

# A sound generator exceeds this many deviations once in 10^9 tries.
DEVIATIONS = 6.2


def kept(rows, width, p=0.5, seed=None):
    x = torch.ones(rows, width)
    if seed is None:
        return functional.dropout(x, p) != 0
    arguments = (None, None, "none", None, None, 0.0, "none", 0.0, p, torch.tensor(seed), None)
    return native.epilogue(x, *arguments)[0] != 0


def signs(*arguments, **options):
    return kept(*arguments, **options).float() * 2 - 1


@pytest.mark.parametrize("p", [1e-5, 0.1, 0.5, 0.6, 0.999])
@pytest.mark.parametrize("shape", [(4000, 1000), (4_000_000, 1), (1, 4_000_000)])
def test_the_rate(p, shape):
    count = shape[0] * shape[1]
    dropped = count - int(kept(*shape, p).sum())
    assert abs(dropped - p * count) < DEVIATIONS * (count * p * (1 - p)) ** 0.5


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_and_columns_vary_as_binomials_do(axis):
    counts = kept(3000, 3000, 0.3).sum(axis).double()
    statistic = ((counts - 0.7 * 3000) ** 2 / (3000 * 0.21)).sum()
    stats = pytest.importorskip("scipy.stats")
    assert 1e-6 < stats.chi2.cdf(statistic, 3000) < 1 - 1e-6


def test_no_two_rows_and_no_two_columns_are_correlated():
    for draws in (signs(1024, 8192), signs(8192, 1024).T):
        scores = (draws @ draws.T / 8192**0.5)[tuple(torch.triu_indices(1024, 1024, 1))]
        assert scores.abs().max() < DEVIATIONS
        assert abs(scores.square().mean() - 1) < DEVIATIONS * (2 / len(scores)) ** 0.5


def test_no_lag_in_either_direction_is_correlated():
    draws = signs(1024, 2048)
    scores = torch.fft.irfft2(torch.fft.rfft2(draws).abs().square()).flatten()[1:]
    assert scores.abs().max() / draws.numel() ** 0.5 < DEVIATIONS


@pytest.mark.parametrize("step", [1, 16, 256])
def test_every_pattern_of_twelve_columns_is_equally_likely(step):
    bits = kept(1024, 12 * 1024).view(1024, -1, 12, step).transpose(2, 3)
    counts = (bits * 2 ** torch.arange(12)).sum(-1).flatten().bincount(minlength=2**12)
    stats = pytest.importorskip("scipy.stats")
    assert 1e-6 < stats.chisquare(counts).pvalue < 1 - 1e-6


def test_calls_and_neighbouring_seeds_are_independent():
    draws = [signs(256, 256) for _ in range(32)] + [
        signs(256, 256, seed=seed) for seed in range(32)
    ]
    flat = torch.stack(draws).flatten(1)
    assert (flat @ flat.T / 256).fill_diagonal_(0).abs().max() < DEVIATIONS


def test_only_the_seed_and_the_place_decide(isa, set_threads):
    torch.manual_seed(5)
    drawn = kept(3000, 37, 0.4)
    for threads, dtype in zip([1, 2, 3, 5], FLOATS, strict=True):
        set_threads(threads)
        torch.manual_seed(5)
        out = functional.dropout(torch.ones(37, 3000, dtype=dtype).T, 0.4)
        assert torch.equal(out, (drawn.double() / 0.6).to(dtype))
    assert not torch.equal(kept(3000, 37, 0.4), drawn)
    # One value for every instruction set.
    assert (
        int((kept(50, 37, 0.4, seed=2027) * torch.arange(50 * 37).view(50, 37)).sum()) == 1_042_613
    )


def test_backward_draws_again_and_stores_no_mask():
    saved, x = [], torch.randn(300, 50, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.nbytes) or t, lambda t: t
    ):
        out = functional.dropout(x, 0.25)
    assert sum(saved) == 8
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], (out != 0) / 0.75)


def test_the_ends_and_nan_are_as_in_torch():
    x = torch.full((40, 3), torch.nan)
    assert functional.dropout(x, 0.0) is x
    assert functional.dropout(x, 0.5, training=False) is x
    assert functional.dropout(x, 0.5).isnan().all()
    assert not functional.dropout(torch.ones(5), 1.0).any()
    with pytest.raises(ValueError, match="between 0 and 1"):
        functional.dropout(x, 1.5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_replays_it(reentrant):
    x = torch.ones(50, 20, requires_grad=True)
    out = checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, 2 * out.detach())


class Twice(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([functional.dropout(x), functional.dropout(x)])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["script", "trace", "export", "compile"])
def test_a_captured_program_draws_afresh(way):
    x = torch.ones(40, 30, requires_grad=True)
    program = {
        "script": lambda: torch.jit.script(Twice()),
        "trace": lambda: torch.jit.trace(Twice(), x, check_trace=False),
        "export": lambda: torch.export.export(Twice(), (x,)).module(),
        "compile": lambda: torch.compile(Twice(), fullgraph=True),
    }[way]()
    outputs = []
    for seed in (0, 1, 2, 0):
        torch.manual_seed(seed)
        outputs.append(out := program(x))
        assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out.sum(0))
    assert len(torch.cat(outputs[:3]).unique(dim=0)) == 6
    assert torch.equal(outputs[0], outputs[3])
