"""What a captured call does besides giving values: aliases, draws, errors and modes."""

import copy
import functools
import types

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from small_models import capture_of
from torch import nn

import frontgi_torch.nn
from frontgi_torch import convert

pytestmark = pytest.mark.cpu_only

X = torch.linspace(-1, 1, 42, device="cpu").view(7, 6).sin()
X[:4, :4] += 3 * torch.eye(4, device="cpu")
EDGES = torch.arange(40, device="cpu").view(2, 20) ** 2 % 7
OUTSIDE = EDGES + 7


class Around(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.conv, self.norm, self.body = pyg.GCNConv(6, 4), nn.BatchNorm1d(6), body
        self.register_buffer("rate", torch.tensor(1.0))

    def forward(self, x, edges):
        return self.body(self, x, edges)


def assert_alike(body, use):
    def outcome(prepare):
        torch.manual_seed(0)
        model = prepare(Around(body))
        with torch.enable_grad():
            return use(model), [*model.buffers()], torch.is_grad_enabled(), torch.rand(1)

    expected, actual = (
        outcome(lambda model: model),
        outcome(functools.partial(convert, capture=True)),
    )
    torch.testing.assert_close(actual, expected)


def raises(error, model, *arguments):
    model(X.clone(), EDGES.clone())
    with pytest.raises(error):
        model(*arguments)


def plain(self, x, edges):
    return self.conv(x, edges)


@pytest.mark.parametrize("trains", [True, False])
def test_a_detached_copy_of_the_result_is_a_tensor_of_its_own(trains):
    def use(model):
        with torch.set_grad_enabled(trains):
            out, kept = model(X, EDGES)
        return out, out.requires_grad, kept.requires_grad, out is kept

    assert_alike(lambda self, *given: (h := self.conv(*given), h.detach()), use)


def test_an_argument_that_was_also_a_global_is_told_from_it():
    def body(self, x, edges):
        return self.conv(x, edges) + 2 * self.conv(X, EDGES)

    assert_alike(body, lambda model: [model(X, EDGES), model(X * 2, EDGES.flip(0))])


def test_unused_draws_are_still_drawn():
    assert_alike(
        lambda self, x, e: [F.dropout(x), F.dropout(self.conv(x, e))][1], lambda m: m(X, EDGES)
    )
    assert_alike(lambda self, x, e: [torch.randn(3), self.conv(x, e)][1], lambda m: m(X, EDGES))


@pytest.mark.parametrize("changes", [False, True])
def test_an_assert_still_raises(changes):
    def body(self, x, edges):
        assert (x < 50).all()
        return self.conv(x, edges) * (self.rate.mul_(0.5) if changes else 1)

    assert_alike(body, lambda model: raises(AssertionError, model, X + 100, EDGES))


def test_a_singular_matrix_still_raises():
    assert_alike(
        lambda self, x, edges: self.conv(x, edges) @ torch.linalg.inv(x[:4, :4]),
        lambda model: raises(torch.linalg.LinAlgError, model, X * 0, EDGES),
    )


def test_an_error_that_the_model_catches_leaves_its_norm_updated_once():
    def body(self, x, edges):
        h = self.conv(self.norm(x), edges)
        try:
            return h @ torch.linalg.inv(x[:4, :4])
        except RuntimeError:
            return h

    assert_alike(body, lambda model: [model(X, EDGES), model(X * 0, EDGES)])


def test_the_gradient_mode_ends_as_in_the_stock_model():
    def fails_within(self, x, edges):
        with torch.no_grad():
            scale = x[edges[0]].sum()
        return (h := self.conv(x, edges)), h * scale

    def leaves_it_off(self, x, edges):
        torch.set_grad_enabled(False)
        return self.conv(x, edges)

    assert_alike(fails_within, lambda model: raises(IndexError, model, X, OUTSIDE))
    assert_alike(leaves_it_off, lambda model: model(X, EDGES))


def test_a_cached_function_runs_once():
    projection = functools.cache(lambda: torch.randn(4, 2))

    def use(model):
        projection.cache_clear()
        return model(X, EDGES), model(X, EDGES)

    assert_alike(lambda self, x, edges: self.conv(x, edges) @ projection(), use)


def test_a_scalar_that_the_model_changes_is_not_changed_again_for_a_second_derivative():
    assert_alike(
        lambda self, x, edges: self.conv(x, edges) * self.rate.mul_(0.5),
        lambda model: torch.autograd.grad(
            model(X, EDGES).sum(), model.conv.bias, create_graph=True
        ),
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: functools.partial(model.forward),
        lambda model: types.MethodType(torch.no_grad()(model.forward.__func__), model),
    ],
)
def test_a_model_whose_forward_is_wrapped_can_be_copied(wrap):
    def use(model):
        model.forward = wrap(model)
        return copy.deepcopy(copy.deepcopy(model))(X, EDGES)

    assert_alike(plain, use)


def matrix():
    return torch.sparse_coo_tensor(EDGES, torch.ones(20), (7, 7)).to_sparse_csr()


READINGS_OF_A_MATRIX = {
    "length": len,
    "row": lambda adj: adj[0].to_dense().sum(),
    "size of a row": lambda adj: adj[1].size(0),
    "rows": lambda adj: sum(row.to_dense().sum() for row in adj),
    "multiple": lambda adj: (adj * 2)[0].to_dense().sum(),
    "text": lambda adj: str(adj).count("tensor"),
    "likeness": torch.overrides.is_tensor_like,
    "type": lambda adj, kind=type: kind(adj) is torch.Tensor,
    "leaves": lambda adj: torch.utils._pytree.tree_leaves(adj)[0].to_dense().sum(),
}


@pytest.mark.parametrize("read", READINGS_OF_A_MATRIX.values(), ids=READINGS_OF_A_MATRIX)
def test_a_model_that_reads_its_sparse_matrix_sees_the_matrix(read):
    assert_alike(
        lambda self, x, adj: self.conv(x, adj) * read(adj), lambda model: model(X, matrix())
    )


def test_a_subclass_of_our_layer_sees_the_matrix():
    class Scaled(frontgi_torch.nn.GCNConv):
        def forward(self, x, adj):
            return super().forward(x, adj) * adj[0].to_dense().sum()

    layer = Scaled(6, 4)
    expected = layer(X, matrix())
    torch.testing.assert_close(convert(layer, capture=True)(X, matrix()), expected)


@pytest.mark.parametrize("cls", [pyg.GCNConv, frontgi_torch.nn.GCNConv])
def test_a_sparse_matrix_runs_natively(cls):
    (model := convert(cls(6, 4), capture=True))(torch.cat([X, X])[7:], matrix())
    assert "one native program" in capture_of(model)


@pytest.mark.parametrize("cls", [pyg.GCNConv, pyg.SAGEConv])
def test_weights_that_backward_does_not_need_may_change_before_it(cls):
    layer = convert(cls(6, 4), capture=False)
    expected = torch.autograd.grad(layer(X, EDGES).sum(), [*layer.parameters()])
    loss = layer(X, EDGES).sum()
    layer.reset_parameters()
    torch.testing.assert_close(torch.autograd.grad(loss, [*layer.parameters()]), expected)
