"""Trains on Cora: Kipf and Welling's GCN to about 81% test accuracy, or Veličković's GAT to 83%."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout, elu, normalize
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

from frontgi_torch import Graph, convert
from frontgi_torch.nn import GATConv, GCNConv  # instead of torch_geometric.nn


class GCN(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(features, 16), GCNConv(16, classes)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        x = self.first(dropout(x, 0.5, self.training), graph).relu()
        return self.second(dropout(x, 0.5, self.training), graph)

    def optimizer(self) -> torch.optim.Optimizer:
        decayed = {"params": self.first.parameters(), "weight_decay": 5e-4}
        return torch.optim.Adam([decayed, {"params": self.second.parameters()}], lr=0.01)


class GAT(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = GATConv(features, 8, heads=8, dropout=0.6)
        self.second = GATConv(64, classes, dropout=0.6)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        x = elu(self.first(dropout(x, 0.6, self.training), graph))
        return self.second(dropout(x, 0.6, self.training), graph)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)


#: With each one's epochs.
MODELS = {"gcn": (GCN, 200), "gat": (GAT, 1000)}


def load(npz: Path | None) -> Data:
    if npz is None:
        return Planetoid("data", "Cora")[0]
    with np.load(npz) as arrays:
        keys = ("x", "y", "edge_index", "train_mask", "val_mask", "test_mask")
        return Data(**{key: torch.from_numpy(arrays[key]) for key in keys})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--npz",
        type=Path,
        help="holds x, y, edge_index and the three masks; by default PyG downloads Cora",
    )
    parser.add_argument("--model", choices=list(MODELS), default="gcn")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    data = load(options.npz)
    x, graph = normalize(data.x, p=1), Graph.from_edge_index(data.edge_index, data.num_nodes)
    make, epochs = MODELS[options.model]
    model = convert(make(data.num_features, int(data.y.max()) + 1))  # speeds up its dropout too
    optimizer = model.optimizer()

    best_validation = test_at_best = 0.0
    for epoch in range(1, (options.epochs or epochs) + 1):
        optimizer.zero_grad()
        loss = cross_entropy(model.train()(x, graph)[data.train_mask], data.y[data.train_mask])
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            right = (model.eval()(x, graph).argmax(1) == data.y).float()
        validation = right[data.val_mask].mean().item()
        if validation > best_validation:
            best_validation, test_at_best = validation, right[data.test_mask].mean().item()
        if epoch % 50 == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}, validation accuracy {validation:.1%}")
    print(f"test accuracy {test_at_best:.1%}")


if __name__ == "__main__":
    main()
