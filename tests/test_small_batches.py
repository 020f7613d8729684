"""What a converted model leaves to torch because it is small."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from torch import nn
from torch.utils.checkpoint import checkpoint

from frontgi_torch import conversion_report, convert

pytestmark = pytest.mark.cpu_only


def gin_model(network):
    return pyg.Sequential("x, edge_index", [(pyg.GINConv(network), "x, edge_index -> x")]).double()


def outcome(model, x, edge_index):
    torch.manual_seed(0)
    out = model(x, edge_index)
    return out, torch.autograd.grad(out.square().sum(), [*model.parameters()])


@pytest.mark.parametrize(("nodes", "fused"), [(100, False), (5000, True)])
def test_gins_network_is_fused_once_it_has_enough_rows(nodes, fused):
    stock = gin_model(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)))
    model = convert(copy.deepcopy(stock))
    inputs = torch.randn(nodes, 8).double(), messy_edges(nodes)
    with operators_run() as names:
        actual = outcome(model, *inputs)
    assert "frontgi::aggregate" in names
    assert ("frontgi::update" in names) == fused
    torch.testing.assert_close(actual, outcome(stock, *inputs))


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(pyg.MLP([8, 8, 8], dropout=0.5, norm=None), nn.Dropout(0.5))
        self.recomputes = True

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=False) if self.recomputes else self.inner(x)


def test_a_checkpoint_within_a_small_network_draws_the_same_twice():
    network = Checkpointed()
    model, inputs = convert(gin_model(network)), (torch.randn(100, 8).double(), messy_edges(100))
    recomputed = outcome(model, *inputs)
    network.recomputes = False
    torch.testing.assert_close(recomputed, outcome(model, *inputs))


@pytest.mark.parametrize("trains", [False, True])
def test_a_gin_with_a_batch_norm_in_its_network_is_one_native_program(trains):
    network = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    model = convert(gin_model(network).train(trains), capture=True)
    model(torch.randn(100, 8).double(), messy_edges(100))
    assert "one native program" in conversion_report(model).capture
