"""From one seed, dropout gives torch's result and leaves the generator where torch does."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from drop_ins import inputs
from support import FLOATS, assert_near, messy_edges, operators_run
from torch.utils.checkpoint import checkpoint

import frontgi_torch.nn
from frontgi_torch import convert, functional
from frontgi_torch.ops import dropout_mask
from frontgi_torch.ops.core.library import native


def outcome(dropout, x, p, words_before=0):
    """The result, the gradient and the draws that follow."""
    torch.manual_seed(5)
    torch.rand(words_before)
    x = x.detach().requires_grad_()
    out = dropout(x, p)
    return out, torch.autograd.grad(out, x, x.detach())[0], torch.rand(3)


def assert_is_torchs(x, p, words_before=0, dropout=functional.dropout):
    ours, theirs = (outcome(each, x, p, words_before) for each in (dropout, F.dropout))
    assert torch.equal(ours[0] == 0, theirs[0] == 0) and torch.equal(ours[2], theirs[2])
    assert ours[0].stride() == theirs[0].stride() and not ours[0]._is_view()
    assert_near(ours[0], theirs[0])
    assert_near(ours[1], theirs[1])


@pytest.mark.cpu_only
def test_this_torch_draws_as_we_do():
    assert dropout_mask.agrees_with_torch()


@pytest.mark.cpu_only
@pytest.mark.parametrize("words_before", [0, 1, 2, 311, 622, 623, 624, 625])
def test_from_any_place_in_the_generator_to_any_other(isa, words_before):
    for bits in (0, 1, 7, 31, 33, 311, 312, 313, 624, 1247, 1248, 1249, 2496, 5001):
        generator = torch.Generator().manual_seed(bits)
        torch.rand(words_before, generator=generator)
        mask, state = native._draw_mask(generator.get_state(), bits, 0.3)
        expected = torch.empty(bits).bernoulli_(0.3, generator=generator)
        assert torch.equal(dropout_mask.unpacked(mask, bits).float(), expected)
        assert torch.equal(state, generator.get_state())


@pytest.mark.cpu_only
def test_the_second_word_decides_where_the_first_cannot(isa):
    generator = torch.Generator().manual_seed(1)
    state, fractions = (
        generator.get_state(),
        torch.rand(40, dtype=torch.float64, generator=generator),
    )
    for fraction in fractions.tolist():
        for keep in (fraction, fraction + 2**-53):
            mask = native._draw_mask(state, 40, keep)[0]
            assert torch.equal(dropout_mask.unpacked(mask, 40).bool(), fractions < keep)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_on_any_number_of_threads(set_threads, threads):
    set_threads(threads)
    assert_is_torchs(torch.randn(30_011, 37), 0.4, 5)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [1e-9, 0.3, 0.5, 0.999, 1.0])
def test_any_type_shape_and_strides(dtype, p):
    x = torch.randn(6, 7, 11).to(dtype)
    for dressed in (x, x[0], x[0, 0], x[0, 0, 0], x[:0], x.permute(2, 0, 1), x[0].T, x[:, 1, ::2]):
        assert_is_torchs(dressed, p, 1)
        assert_is_torchs(dressed, p, 1, lambda x, p: functional.epilogue(x, p=p))
    assert_is_torchs(x[0, 0].expand(5, -1), p)


@pytest.mark.cpu_only
def test_backward_keeps_one_bit_for_each_element():
    saved, x = [], torch.randn(300, 48, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.nbytes) or t, lambda t: t
    ):
        functional.dropout(x, 0.25)
    assert sum(saved) == x.numel() // 8 + 4


@pytest.mark.cpu_only
@pytest.mark.parametrize("width", [1, 3, 8, 25, 70])
def test_rows_of_a_mask_are_gathered(width):
    mask, rows = dropout_mask.next_mask(50 * width, 0.5), torch.randint(50, (9001,))
    found = dropout_mask.unpacked(dropout_mask.gather_rows(mask, width, rows), 9001 * width)
    assert torch.equal(found, dropout_mask.unpacked(mask, 50 * width).view(50, -1)[rows].flatten())


@pytest.mark.cpu_only
def test_torch_draws_if_its_method_is_another(monkeypatch):
    monkeypatch.setattr(dropout_mask, "agrees_with_torch", lambda: False)
    with operators_run() as names:
        assert_is_torchs(torch.randn(30, 7), 0.3)
    assert "frontgi::_draw_mask" not in names


@pytest.mark.cpu_only
def test_threads_that_draw_at_once_get_different_masks():
    masks = []

    def draw(dropout):
        masks.extend(dropout(torch.ones(20_000), 0.5) for _ in range(40))

    dropouts = (functional.dropout, functional.dropout, F.dropout)
    threads = [threading.Thread(target=draw, args=[dropout]) for dropout in dropouts]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(torch.stack(masks[:120]).unique(dim=0)) >= 118  # torch's draws take no lock of ours


def test_the_ends_and_nan_are_as_in_torch():
    x = torch.full((40, 3), torch.nan)
    assert functional.dropout(x, 0.0) is x
    assert functional.dropout(x, 0.5, training=False) is x
    assert functional.dropout(x, 0.5).isnan().all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        functional.dropout(x, 1.5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_replays_it(reentrant):
    x = torch.ones(50, 20, requires_grad=True)
    out = checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, 2 * out.detach())


class Dropping(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.conv = library.GATConv(8, 4, 2, dropout=0.4)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return functional.epilogue(self.conv(functional.dropout(x), edge_index), p=0.2)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["script", "trace", "export"])
def test_a_saved_program_draws_the_same_at_any_size(way):
    stock, ours = Dropping(pyg), Dropping(frontgi_torch.nn)
    ours.load_state_dict(stock.state_dict())
    example, sizes = inputs(17, torch.float32)[:2], [{i: torch.export.Dim.DYNAMIC} for i in (0, 1)]
    program = {
        "script": lambda: torch.jit.script(ours),
        "trace": lambda: torch.jit.trace(ours, example, check_trace=False),
        "export": lambda: torch.export.export(ours, example, dynamic_shapes=sizes).module(),
    }[way]()
    other, found = inputs(40, torch.float32)[:2], []
    for model in (stock, program):
        torch.manual_seed(3)
        found.append([model(*other), torch.rand(1)])
    torch.testing.assert_close(*found)


class WithOwnDropout(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.hops = pyg.TransformerConv(8, 4, 2, dropout=0.3), pyg.APPNP(2, 0.1, 0.4)
        self.head = torch.nn.Sequential(torch.nn.Dropout(0.2, True), torch.nn.Linear(8, 3))

    def forward(self, x, edge_index):
        x = F.dropout(self.first(F.dropout(x, 0.6), edge_index).relu(), 0.1)
        return self.head(self.hops(x, edge_index))


MODELS = {
    "GCN": lambda nn: nn.GCN(8, 16, 3, 3, dropout=0.5, norm="batch_norm"),
    "GIN": lambda nn: nn.GIN(8, 16, 2, 3, dropout=0.3),
    "GAT": lambda nn: nn.GAT(8, 16, 2, 3, heads=4, dropout=0.6),
    "GATv2": lambda nn: nn.GAT(8, 15, 2, 3, heads=3, dropout=0.2, v2=True),
    "own": lambda nn: WithOwnDropout(),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_seed_gives_the_stock_models_loss_curve(name, no_size_is_too_small):
    x, edge_index, y = torch.randn(60, 8).double(), messy_edges(60), torch.randint(3, (60,))

    def curve(make):
        torch.manual_seed(1)
        model, losses = make().double(), []
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(8):
            optimiser.zero_grad()
            losses.append(F.cross_entropy(model(x, edge_index), y))
            losses[-1].backward()
            optimiser.step()
        return losses, torch.rand(3)

    expected = curve(lambda: MODELS[name](pyg))
    torch.testing.assert_close(curve(lambda: convert(copy.deepcopy(MODELS[name](pyg)))), expected)
    torch.testing.assert_close(curve(lambda: MODELS[name](frontgi_torch.nn)), expected)
