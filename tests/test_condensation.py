"""The condensation loss against the object-condensation package, and the clustering against a loop."""

import pytest
import torch
from test_attention import LargestTensor
from test_clouds import exported, reloaded, squared_distances

from frontgi_torch import condensation_loss, condense


def event(hits=300, dimensions=3, spread=1.0, dtype=torch.float64):
    beta, x, weights = torch.rand(hits), spread * torch.randn(hits, dimensions), torch.rand(hits)
    leaves = [tensor.to(dtype).requires_grad_() for tensor in (beta, x, weights)]
    return *leaves, torch.randint(-3, 20, (hits,)) * 10**12


def by_the_package(beta, x, weights, ids):
    terms = pytest.importorskip("object_condensation.pytorch.losses").condensation_loss(
        beta=beta, x=x, object_id=ids, weights=weights, q_min=0.3, noise_threshold=-1
    )
    return torch.stack([*terms.values()])


def with_gradients(terms, leaves):
    return terms, [
        torch.autograd.grad(t, leaves, retain_graph=True, materialize_grads=True) for t in terms
    ]


@pytest.mark.parametrize(("dimensions", "spread"), [(1, 3.0), (3, 1.0), (3, 0.01), (9, 0.3)])
def test_values_and_gradients_are_the_packages(dimensions, spread, isa):
    beta, x, weights, ids = event(600, dimensions, spread)
    ours = torch.stack(condensation_loss(beta, x, ids, weights=weights, q_min=0.3))
    found = [
        with_gradients(t, (beta, x, weights)) for t in (ours, by_the_package(beta, x, weights, ids))
    ]
    torch.testing.assert_close(*found, rtol=1e-6, atol=1e-7)
    narrow = condensation_loss(beta.float(), x.float(), ids, weights=weights, q_min=0.3)
    torch.testing.assert_close(torch.stack(narrow), ours.float(), rtol=1e-3, atol=0)


def test_the_events_of_an_unsorted_batch_are_averaged(isa):
    *leaves, ids = event(900)
    batch = torch.randint(4, (900,)) ** 2
    each = [by_the_package(*(t[batch == e] for t in (*leaves, ids))) for e in batch.unique()]
    ours = torch.stack(condensation_loss(*leaves[:2], ids, batch, weights=leaves[2], q_min=0.3))
    found = [with_gradients(terms, leaves) for terms in (ours, torch.stack(each).mean(0))]
    torch.testing.assert_close(*found, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("ids", [[-1] * 6, [0] * 6, [0, 0, 1, 1, 2, -1], []], ids=str)
def test_it_stays_finite(dtype, ids):
    beta = torch.tensor([0, 1, 1, 1, 0, 1], dtype=dtype)[: len(ids)].requires_grad_()
    x = torch.zeros(len(ids), 2, dtype=dtype, requires_grad=True)
    loss = condensation_loss(beta, x, torch.tensor(ids).long())
    assert all(t.isfinite().all() for t in (*loss, *torch.autograd.grad(sum(loss), (beta, x))))
    assert loss.attractive == 0 and (loss.noise > 0) == (-1 in ids)


def test_no_tensor_is_hits_by_objects():
    beta, x, _, _ = event(2000, spread=0.01)
    with LargestTensor() as largest:
        sum(condensation_loss(beta, x, torch.arange(2000) % 500)).backward()
    assert largest.elements <= x.numel()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda: {"beta": torch.full((5,), 1.5)}, "beta must be between"),
        (lambda: {"beta": torch.rand(4)}, "beta must have shape"),
        (lambda: {"object_id": torch.rand(5)}, "object_id must hold integers"),
        (lambda: {"batch": torch.arange(6)}, "batch must have shape"),
        (lambda: {"weights": torch.rand(6)}, "weights must have shape"),
    ],
)
def test_it_refuses(change, text):
    sound = {"beta": torch.rand(5, 1), "x": torch.rand(5, 2), "object_id": torch.arange(5)}
    with pytest.raises((ValueError, RuntimeError), match=text):
        condensation_loss(**sound | change())


def plain_condense(beta, x, batch, least, reach):
    owner = torch.full_like(batch, -1)
    for hit in beta.sort(stable=True, descending=True).indices:
        if beta[hit] > least and owner[hit] < 0:
            near = (squared_distances(x, x[hit]) < reach * reach) & (batch == batch[hit])
            owner[near & (owner < 0)] = hit
    return owner


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("events", [1, 5])
def test_condense_equals_a_loop_also_at_ties(dtype, events, isa):
    beta, batch = torch.randint(9, (800,)) / 8, torch.randint(events, (800,))
    for x in (torch.randn(800, 3).to(dtype), torch.randint(24, (800, 2)).to(dtype) / 4):
        found = condense(
            beta, x, batch if events > 1 else None, beta_threshold=0.5, distance_threshold=0.5
        )
        assert torch.equal(found, plain_condense(beta, x, batch, 0.5, 0.5))
    assert condense(beta[:0], x[:0], batch[:0]).shape == (0,)


def loss_and_clusters(beta, x, ids, batch):
    loss = condensation_loss(beta, x, ids, batch, q_min=0.2)
    return loss.attractive + loss.repulsive + loss.coward + loss.noise, condense(beta, x, batch)


def test_scripted_and_exported():
    def inputs(hits):
        beta, x, _, ids = event(hits)
        return beta.detach(), x.detach(), ids, torch.randint(3, (hits,))

    other = inputs(77)
    for captured in (reloaded(loss_and_clusters), exported(loss_and_clusters, *inputs(50))):
        torch.testing.assert_close(captured(*other), loss_and_clusters(*other))
