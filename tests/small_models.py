"""Small models, and what one training step of a model gives."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from support import messy_edges
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from frontgi_torch import conversion_report

NODES, WIDTH = 70, 8


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


class Net(nn.Module):
    scale: float

    def __init__(self, p: float = 0.5):
        super().__init__()
        self.first, self.second = pyg.GCNConv(WIDTH, WIDTH), pyg.SAGEConv(WIDTH, 3)
        self.norm, self.p, self.scale = nn.BatchNorm1d(WIDTH), p, 2.0

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.norm(self.first(x, edge_index)).relu() + x
        return self.scale * self.second(F.dropout(h, self.p, self.training), edge_index)


def inputs(nodes=NODES):
    return torch.randn(nodes, WIDTH, requires_grad=True), messy_edges(nodes)


def outcome(model, x, *rest):
    torch.manual_seed(1)
    model.zero_grad()
    x = x.detach().requires_grad_()
    out = model(x, *rest)
    out.square().sum().backward()
    return out, x.grad, [parameter.grad for parameter in model.parameters()]


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def capture_of(model):
    return conversion_report(model).capture
