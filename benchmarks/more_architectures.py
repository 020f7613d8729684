"""Models with hops, edge features, several aggregators, relations, or a layer of the user's own."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.models.schnet import GaussianSmearing, InteractionBlock
from torch_geometric.utils import add_self_loops, degree

from benchmarks.architectures import gin_network


class TwoLayers(nn.Module):
    def __init__(self, conv: Callable[[int, int], nn.Module], widths: list[int], p: float) -> None:
        super().__init__()
        self.first, self.second, self.p = conv(*widths[:2]), conv(*widths[1:]), p

    def forward(self, x: Tensor, *graph: Tensor) -> Tensor:
        x = F.dropout(self.first(x, *graph).relu(), self.p, self.training)
        return self.second(x, *graph)


class PredictThenPropagate(nn.Module):
    """A small network on each node, and then layers that keep the width."""

    def __init__(self, convs: list[nn.Module], inputs: int, classes: int, p: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, 64), nn.Linear(64, classes)
        self.convs, self.p = nn.ModuleList(convs), p

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.second(F.dropout(self.first(x).relu(), self.p, self.training))
        for conv in self.convs:
            x = conv(x, edge_index)
        return x


class GCNII(nn.Module):
    def __init__(self, inputs: int, classes: int, p: float) -> None:
        super().__init__()
        self.first, self.last, self.p = nn.Linear(inputs, 64), nn.Linear(64, classes), p
        self.convs = nn.ModuleList(pyg.GCN2Conv(64, 0.1, 0.5, 1 + layer) for layer in range(4))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = start = self.first(x).relu()
        for conv in self.convs:
            x = conv(F.dropout(x, self.p, self.training), start, edge_index).relu()
        return self.last(x)


class OwnConv(pyg.MessagePassing):
    """A GCN layer as PyG's guide has users write it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(aggr="add")
        self.lin = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        source, target = edge_index
        scale = degree(target, x.size(0), dtype=x.dtype).pow(-0.5)
        return self.propagate(edge_index, x=self.lin(x), norm=scale[source] * scale[target])

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return norm.view(-1, 1) * x_j


class WeightedMean(pyg.MessagePassing):
    """A user's own layer: the mean of the neighbours under given weights, beside the node itself."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(aggr="mean")
        self.lin, self.root = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        return self.propagate(edge_index, x=self.lin(x), weight=weight) + self.root(x)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.view(-1, 1) * x_j


class OnMolecules(nn.Module):
    """Layers of one width that read the bonds, a mean over each molecule, and a linear layer."""

    def __init__(self, conv: Callable[[int], nn.Module], width: int, layers: int, p: float) -> None:
        super().__init__()
        self.first, self.last, self.p = nn.Linear(9, width), nn.Linear(width, 2), p
        self.convs = nn.ModuleList(conv(width) for _ in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, bonds: Tensor) -> Tensor:
        x = self.first(x)
        for conv in self.convs:
            x = F.dropout(conv(x, edge_index, bonds).relu(), self.p, self.training)
        return self.last(pyg.global_mean_pool(x, batch))


def gine(width: int) -> nn.Module:
    return pyg.GINEConv(gin_network(width, width), edge_dim=3)


def pna(width: int) -> nn.Module:
    """As in PyG's example on molecules."""
    statistics, scalers = (
        ["mean", "min", "max", "std"],
        ["identity", "amplification", "attenuation"],
    )
    return pyg.PNAConv(width, width, statistics, scalers, torch.tensor([0, 5, 9, 6, 1]), 3, 5)


class Interactions(nn.Module):
    """SchNet after its search: filters from the distances, in three residual blocks."""

    def __init__(self, classes: int, p: Any) -> None:
        super().__init__()
        self.smearing, self.last = GaussianSmearing(0, 5, 50), nn.Linear(128, classes)
        self.blocks = nn.ModuleList(InteractionBlock(128, 50, 128, 5.0) for _ in range(3))

    def forward(self, x: Tensor, edge_index: Tensor, distance: Tensor) -> Tensor:
        smeared = self.smearing(distance)
        for block in self.blocks:
            x = x + block(x, edge_index, distance, smeared)
        return self.last(x)
