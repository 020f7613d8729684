"""Models as users write them, with stock layers and their own ``forward``."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn


class TwoLayerGCN(nn.Module):
    """Kipf and Welling's, as PyG's example has it."""

    def __init__(self, inputs: int, hidden: int, classes: int, p: float) -> None:
        super().__init__()
        self.conv1, self.conv2, self.p = (
            pyg.GCNConv(inputs, hidden),
            pyg.GCNConv(hidden, classes),
            p,
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.dropout(x, p=self.p, training=self.training)
        x = self.conv1(x, edge_index).relu()
        x = F.dropout(x, p=self.p, training=self.training)
        return self.conv2(x, edge_index)


class TwoLayerSAGE(nn.Module):
    """For ``to_hetero``. Tracing would freeze ``self.training``, so its dropout is a module."""

    def __init__(self, inputs: int, hidden: int, classes: int, p: float) -> None:
        super().__init__()
        self.conv1, self.conv2 = pyg.SAGEConv(inputs, hidden), pyg.SAGEConv(hidden, classes)
        self.dropout = nn.Dropout(p)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv2(self.dropout(self.conv1(x, edge_index).relu()), edge_index)


class TwoLayerAttention(nn.Module):
    """The shape of Veličković and others' GAT, as PyG's example has it."""

    def __init__(
        self, conv: Any, inputs: int, heads: int, channels: int, classes: int, p: float
    ) -> None:
        super().__init__()
        self.conv1 = conv(inputs, channels, heads, dropout=p)
        self.conv2, self.p = conv(heads * channels, classes, 1, concat=False, dropout=p), p

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = F.elu(self.conv1(F.dropout(x, p=self.p, training=self.training), edge_index))
        return self.conv2(F.dropout(x, p=self.p, training=self.training), edge_index)


class Stack(nn.Module):
    """The shape of the Open Graph Benchmark's full-batch baselines."""

    def __init__(
        self, conv: Callable[[int, int], nn.Module], widths: Sequence[int], p: float, norms: bool
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(*pair) for pair in pairwise(widths))
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(w) if norms else nn.Identity() for w in widths[1:-1]
        )
        self.p = p

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=False):
            x = F.relu(norm(conv(x, edge_index)))
            x = F.dropout(x, p=self.p, training=self.training)
        return self.convs[-1](x, edge_index)


class SGC(nn.Module):
    def __init__(self, inputs: int, classes: int, p: float) -> None:
        super().__init__()
        self.conv, self.p = pyg.SGConv(inputs, classes, K=2), p

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv(F.dropout(x, p=self.p, training=self.training), edge_index)


def gin_network(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)
    )


class MoleculeGIN(nn.Module):
    """Five layers, a sum over each molecule, and a small classifier."""

    def __init__(self, inputs: int, width: int, classes: int, p: float) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            pyg.GINConv(gin_network(w, width)) for w in [inputs] + [width] * 4
        )
        self.hidden, self.last, self.p = nn.Linear(width, width), nn.Linear(width, classes), p

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        x = self.hidden(pyg.global_add_pool(x, batch)).relu()
        return self.last(F.dropout(x, p=self.p, training=self.training))


class Pooled(nn.Module):
    """One of PyG's stock models, a mean over each molecule, and a linear layer."""

    def __init__(self, encoder: Any, classes: int) -> None:
        super().__init__()
        self.encoder, self.last = encoder, nn.Linear(encoder.out_channels, classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        return self.last(pyg.global_mean_pool(self.encoder(x, edge_index), batch))


class DGLStack(nn.Module):
    """On one graph, or on a sampled block for each layer."""

    def __init__(
        self, conv: Callable[[int, int], nn.Module], widths: Sequence[int], p: float
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv(*pair) for pair in pairwise(widths))
        self.dropout = nn.Dropout(p)

    def forward(self, graphs: Any, h: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            h = layer(graphs[index] if isinstance(graphs, list) else graphs, h)
            if index < len(self.layers) - 1:
                h = self.dropout(F.relu(h))
        return h


class DGLMoleculeGIN(nn.Module):
    def __init__(self, library: Any, inputs: int, width: int, classes: int, p: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            library.GINConv(gin_network(w, width)) for w in [inputs] + [width] * 4
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in self.layers)
        self.pool, self.last, self.p = library.SumPooling(), nn.Linear(width, classes), p

    def forward(self, graph: Any, h: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            h = F.dropout(torch.relu(norm(layer(graph, h))), self.p, self.training)
        return self.last(self.pool(graph, h))
