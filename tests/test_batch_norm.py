"""GIN's training batch norm on the path that large tensors take."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from device_cases import Redirect
from support import assert_near, messy_edges, operators_run
from torch import nn
from torch.utils.checkpoint import checkpoint

from frontgi_torch import convert
from frontgi_torch.fusion.batch_norm import rectified_norm
from frontgi_torch.ops import huge_pages

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def twins(monkeypatch):
    monkeypatch.setattr(huge_pages, "FRESH_BYTES", 0)
    parts = [nn.Linear(6, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 5), nn.ReLU()]
    theirs = pyg.GINConv(nn.Sequential(*parts))
    for parameter in theirs.parameters():
        parameter.data += torch.rand_like(parameter)
    return convert(copy.deepcopy(theirs)), theirs.double()


@pytest.mark.parametrize("order", [1, 2])
def test_values_gradients_and_statistics(twins, order):
    x, edge_index, outer = torch.randn(300, 6) + 3, messy_edges(300), torch.randn(300, 5)

    def results(layer, x):
        leaves = [x.requires_grad_(), layer.nn[0].weight, *layer.nn[1].parameters()]
        out = layer(x, edge_index)
        grads = torch.autograd.grad(out, leaves, outer.to(x), create_graph=order == 2)
        if order == 2:
            grads = torch.autograd.grad(grads[0].square().sum(), leaves[:3])
        return out, *grads, layer.nn[1].running_mean, layer.nn[1].running_var

    with operators_run() as names:
        actual = results(twins[0], x.clone())
    assert "_RectifiedNorm" in names
    assert twins[0].nn[1].num_batches_tracked == 1
    for ours, theirs in zip(actual, results(twins[1], x.double()), strict=True):
        assert_near(ours, theirs, 256)


def test_batched_gradients_and_a_broadcast_gradient(twins):
    x, edge_index, outer = torch.randn(50, 6), messy_edges(50), torch.randn(2, 50, 5)

    def gradients(layer, x):
        out = layer(x.requires_grad_(), edge_index)
        batched = torch.autograd.grad(out, x, outer.to(x), retain_graph=True, is_grads_batched=True)
        return *batched, *torch.autograd.grad(out.sum(), x)

    for ours, theirs in zip(
        gradients(twins[0], x.clone()), gradients(twins[1], x.double()), strict=True
    ):
        assert_near(ours, theirs, 256)


@pytest.mark.parametrize("dress", [lambda x: x.T.contiguous().T, lambda x: x.repeat(1, 2)[:, :9]])
@pytest.mark.parametrize("missing", [None, "weight", "num_batches_tracked"])
def test_other_layouts_and_norms(twins, dress, missing):
    norm, x = twins[0].nn[1], torch.randn(40, 9)
    if missing:
        setattr(norm, missing, None)
    for rows in (x, dress(x)):
        assert_near(rectified_norm(norm, rows), norm(x).relu())


def test_a_checkpoint_recomputes_by_the_same_path(twins):
    x, edge_index = torch.randn(50, 6, requires_grad=True), messy_edges(50)
    out = checkpoint(twins[0], x, edge_index, use_reentrant=False)
    with Redirect(lambda op, args: op(*args)):
        (actual,) = torch.autograd.grad(out.sum(), x)
    assert_near(actual, torch.autograd.grad(twins[1](x.double(), edge_index).sum(), x)[0], 256)
