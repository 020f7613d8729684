"""A checkpoint's two runs agree, whatever was different during the first."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from support import messy_edges, operators_run
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from frontgi_torch import convert

NODES, WIDTH = 60, 8


class Block(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv, self.lin = conv, nn.Linear(WIDTH, WIDTH)

    def forward(self, x, edge_index):
        return self.lin(F.dropout(self.conv(x, edge_index).tanh(), 0.5))


class Checkpointed(nn.Module):
    def __init__(self, conv, reentrant):
        super().__init__()
        self.first, self.block, self.reentrant = pyg.GCNConv(WIDTH, WIDTH), Block(conv), reentrant

    def forward(self, x, edge_index):
        x = self.first(x, edge_index)
        for _ in range(2):
            x = checkpoint(self.block, x, edge_index, use_reentrant=self.reentrant)
        return x


def ignore(*_):
    pass


def first_linear(conv):
    return next(part for part in conv.modules() if isinstance(part, (nn.Linear, pyg.Linear)))


CONVS = {
    "sage": lambda: pyg.SAGEConv(WIDTH, WIDTH),
    "lazy sage": lambda: pyg.SAGEConv(-1, WIDTH),
    "gat": lambda: pyg.GATConv(WIDTH, 4, 2, dropout=0.5),
    "lazy gin": lambda: pyg.GINConv(nn.Sequential(pyg.Linear(-1, WIDTH), nn.ReLU(), nn.Dropout())),
}
DURING_FORWARD = {
    "nothing": lambda conv: contextlib.nullcontext(),
    "a hook on a linear layer": lambda conv: first_linear(conv).register_forward_hook(ignore),
    "a hook on message": lambda conv: conv.register_message_forward_hook(ignore),
    "a function mode": lambda conv: BaseTorchFunctionMode(),
    "a dispatch mode": lambda conv: FlopCounterMode(display=False),
}


@pytest.mark.parametrize("conv", CONVS.values(), ids=CONVS)
@pytest.mark.parametrize("during", DURING_FORWARD.values(), ids=DURING_FORWARD)
@pytest.mark.parametrize("reentrant", [False, True])
def test_it_gives_the_stock_models_gradient(conv, during, reentrant):
    x, edge_index = torch.randn(NODES, WIDTH).double().requires_grad_(), messy_edges(NODES)

    def outcome(prepare):
        torch.manual_seed(1)
        model, x.grad = prepare(Checkpointed(conv(), reentrant).double()), None
        with during(model.block.conv):
            out = model(x, edge_index)
        out.square().sum().backward()
        return out, x.grad, [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(outcome(convert), outcome(lambda model: model))


def test_the_layer_is_fast_again_once_those_checkpoints_are_done():
    model = convert(Checkpointed(CONVS["gat"](), False))
    arguments = torch.randn(NODES, WIDTH), messy_edges(NODES)
    with model.block.conv.register_message_forward_hook(ignore):
        loss = model(*arguments).sum()
    loss.backward()
    with operators_run() as names:
        model(*arguments)
    assert "aten::scatter_add_" not in names
