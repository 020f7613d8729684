"""Trains two models over several seeds, as stock PyG and after ``convert``, and compares accuracy."""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import frontgi_torch
from benchmarks.architectures import MoleculeGIN, TwoLayerGCN

Prepare = Callable[[nn.Module], nn.Module]


def load(path: Path) -> Data:
    with np.load(path) as arrays:
        data = Data(**{key: torch.tensor(arrays[key]) for key in arrays if key != "num_nodes"})
    data.edge_index = data.edge_index.long()
    return data


def descend(optimiser: torch.optim.Optimizer, logits: Tensor, labels: Tensor) -> None:
    optimiser.zero_grad()
    F.cross_entropy(logits, labels).backward()
    optimiser.step()


def cora_accuracy(cora: Data, prepare: Prepare) -> float:
    x, model = F.normalize(cora.x, p=1), prepare(TwoLayerGCN(cora.num_features, 16, 7, 0.5))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(200):
        descend(optimiser, model(x, cora.edge_index)[cora.train_mask], cora.y[cora.train_mask])
    right = model.eval()(x, cora.edge_index).argmax(1) == cora.y
    return right[cora.test_mask].float().mean().item()


def molecules_of(hiv: Data) -> list[Data]:
    """Every active molecule and a tenth of the others, shuffled in one fixed way."""
    nodes = F.pad(hiv.batch.bincount().cumsum(0), (1, 0))
    edge_index = hiv.edge_index[:, hiv.edge_index[0].argsort(stable=True)]
    edges = torch.searchsorted(edge_index[0].contiguous(), nodes)
    return [
        Data(
            hiv.x[nodes[i] : nodes[i + 1]],
            edge_index[:, edges[i] : edges[i + 1]] - nodes[i],
            y=hiv.y[i, None],
        )
        for i in torch.randperm(len(hiv.y), generator=torch.Generator().manual_seed(0)).tolist()
        if hiv.y[i] or i % 10 == 0
    ]


def hiv_area_under_roc(molecules: list[Data], prepare: Prepare) -> float:
    held_out, model = len(molecules) // 4, prepare(MoleculeGIN(9, 64, 2, 0.5))
    batches = list(DataLoader(molecules[held_out:], 64, shuffle=True))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    for batch in batches * 15:
        descend(optimiser, model(batch.x, batch.edge_index, batch.batch), batch.y)
    (test,) = DataLoader(molecules[:held_out], held_out)
    score = model.eval()(test.x, test.edge_index, test.batch).diff()[:, 0]
    return (score[test.y == 1, None] > score[test.y == 0]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds cora.npz and hiv.npz")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    tasks = {
        "Cora GCN, accuracy": (cora_accuracy, load(options.data / "cora.npz")),
        "HIV GIN, ROC-AUC": (hiv_area_under_roc, molecules_of(load(options.data / "hiv.npz"))),
    }
    for task, (train, data) in tasks.items():
        for side, prepare in {"PyG": lambda model: model, "ours": frontgi_torch.convert}.items():
            scores = []
            for seed in range(options.seeds):
                torch.manual_seed(seed)
                scores.append(train(data, prepare))
            print(f"{task}, {side}: {mean(scores):.1%}, standard deviation {stdev(scores):.1%}")


if __name__ == "__main__":
    main()
