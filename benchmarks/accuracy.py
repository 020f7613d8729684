"""Compares accuracy over several seeds: stock models with converted ones, and DGL's sampler with ours."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE

import frontgi_torch
from benchmarks.architectures import MoleculeGIN, TwoLayerGCN
from benchmarks.peers import import_dgl
from frontgi_torch.loader import NeighborLoader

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


def by_our_sampler(cora: Data, model: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    frontgi_torch.convert(model)
    for batch in NeighborLoader(cora, [5, 5], cora.train_mask, batch_size=32, shuffle=True):
        yield model(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]


def by_dgls_sampler(cora: Data, model: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    dgl, seeds = import_dgl(), cora.train_mask.nonzero()[:, 0]
    graph = dgl.graph(tuple(cora.edge_index), num_nodes=cora.num_nodes)
    for some in seeds[torch.randperm(len(seeds))].split(32):
        inputs, outputs, blocks = dgl.dataloading.NeighborSampler([5, 5]).sample(graph, some)
        x = cora.x[inputs]
        for conv, block in zip(model.convs, blocks, strict=True):
            x = conv((x, x[: block.num_dst_nodes()]), torch.stack(block.edges()))
            x = x if block is blocks[-1] else model.dropout(x.relu())
        yield x, cora.y[outputs]


def sampled_accuracy(cora: Data, batches: Callable[..., Iterator[tuple[Tensor, Tensor]]]) -> float:
    model = GraphSAGE(cora.num_features, 64, 2, 7, dropout=0.5)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(20):
        for logits, labels in batches(cora, model):
            descend(optimiser, logits, labels)
    right = model.eval()(cora.x, cora.edge_index).argmax(1) == cora.y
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

    cora, hiv = (load(options.data / f"{name}.npz") for name in ("cora", "hiv"))
    converting = {"PyG": lambda model: model, "ours": frontgi_torch.convert}
    sampling = {"DGL's sampler": by_dgls_sampler, "ours": by_our_sampler}
    tasks = {
        "Cora GCN, accuracy": (cora_accuracy, cora, converting),
        "Cora sampled GraphSAGE, accuracy": (sampled_accuracy, cora, sampling),
        "HIV GIN, ROC-AUC": (hiv_area_under_roc, molecules_of(hiv), converting),
    }
    for task, (train, data, sides) in tasks.items():
        for side, prepare in sides.items():
            scores = []
            for seed in range(options.seeds):
                torch.manual_seed(seed)
                scores.append(train(data, prepare))
            print(f"{task}, {side}: {mean(scores):.1%}, standard deviation {stdev(scores):.1%}")


if __name__ == "__main__":
    main()
