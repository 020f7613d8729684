"""Whole epochs with their loading, and the loaders on their own. The ``models`` suite runs these."""

import copy
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric
import torch_geometric.nn as pyg
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.utils import unbatch, unbatch_edge_index

import frontgi_torch.loader
from benchmarks.architectures import DGLStack, Pooled
from benchmarks.peers import import_dgl
from benchmarks.workloads import CLASSES, SEEDS, graph_named, molecules

FAN_OUTS, BATCHES = [15, 10, 5], 4
Sides = dict[str, Callable[[], Any]]


def molecule_set(options: Namespace) -> InMemoryDataset:
    x, graph, batch = molecules(max(int(2048 * options.scale), 64), options)
    edge_index = torch_geometric.utils.sort_edge_index(graph.edge_index)
    graphs = [
        Data(atoms, bonds, torch.rand(bonds.size(1), 3), torch.tensor([len(atoms) % 2]))
        for atoms, bonds in zip(
            unbatch(x, batch), unbatch_edge_index(edge_index, batch), strict=False
        )
    ]
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def molecule_loaders(options: Namespace) -> dict[str, Any]:
    dataset = molecule_set(options)
    libraries = {"ours": frontgi_torch.loader, "PyG": torch_geometric.loader}
    loaders = {name: each.DataLoader(dataset, 32, shuffle=True) for name, each in libraries.items()}
    firsts = [next(iter(each.DataLoader(dataset, 32))).to_dict() for each in libraries.values()]
    torch.testing.assert_close(*firsts)
    return loaders


def sampling_loaders(options: Namespace) -> dict[str, Callable[[], Iterable[Any]]]:
    """Each gives a model's arguments and the seeds' labels. PyG's sampler needs another package."""
    graph, dgl = graph_named("dblp2010", options), import_dgl()
    x, y = torch.randn(graph.nodes, 128), torch.randint(CLASSES, (graph.nodes,))
    seeds = torch.randperm(graph.nodes)[: BATCHES * SEEDS]
    ours = frontgi_torch.loader.NeighborLoader(
        Data(x, graph.edge_index, y=y), FAN_OUTS, seeds, batch_size=SEEDS
    )
    theirs = dgl.graph(tuple(graph.edge_index), num_nodes=graph.nodes).formats("csc")
    sampler = dgl.dataloading.NeighborSampler(FAN_OUTS[::-1])

    def by_dgl() -> Iterable[Any]:
        for some in seeds.split(SEEDS):
            inputs, outputs, blocks = sampler.sample(theirs, some)
            yield (blocks, x.index_select(0, inputs)), y[outputs]

    def by_ours() -> Iterable[Any]:
        for batch in ours:
            counts = batch.num_sampled_nodes, batch.num_sampled_edges
            yield (batch.x, batch.edge_index, *[None] * 4, *counts), batch.y[: batch.batch_size]

    return {"ours": by_ours, "DGL": by_dgl}


def drained(batches: Callable[[], Iterable[Any]]) -> None:
    for _ in batches():
        pass


def epoch(model: Any, batches: Callable[[], Iterable[Any]]) -> Callable[[], None]:
    optimiser = torch.optim.Adam(model.parameters())

    def run() -> None:
        for arguments, labels in batches():
            optimiser.zero_grad()
            F.cross_entropy(model(*arguments)[: len(labels)], labels).backward()
            optimiser.step()

    return run


def load_molecules(options: Namespace) -> Sides:
    return {
        name: partial(drained, loader.__iter__)
        for name, loader in molecule_loaders(options).items()
    }


def load_samples(options: Namespace) -> Sides:
    return {name: partial(drained, batches) for name, batches in sampling_loaders(options).items()}


def draw_negatives(options: Namespace) -> Sides:
    graph = graph_named("deezer_hu", options)
    libraries = {"ours": frontgi_torch.loader, "PyG": torch_geometric.utils}
    return {
        name: partial(each.negative_sampling, graph.edge_index, graph.nodes)
        for name, each in libraries.items()
    }


def molecule_epoch(options: Namespace) -> Sides:
    stock, loaders = (
        Pooled(pyg.GCN(9, 64, 4, dropout=0.5, norm="batch_norm"), 2),
        molecule_loaders(options),
    )
    models = {"ours": frontgi_torch.convert(copy.deepcopy(stock), capture=True), "PyG": stock}
    if not options.no_compile:
        models["compiled"] = torch.compile(copy.deepcopy(stock), dynamic=True)

    def batches(name: str) -> Iterable[Any]:
        return (((b.x, b.edge_index, b.batch), b.y) for b in loaders.get(name, loaders["PyG"]))

    return {name: epoch(model, partial(batches, name)) for name, model in models.items()}


def sampled_epoch(options: Namespace) -> Sides:
    """DGL's blocks leave out the rows that no seed needs, so ours is trimmed by PyG's hop counts."""
    loaders, conv = (
        sampling_loaders(options),
        partial(import_dgl().nn.SAGEConv, aggregator_type="mean"),
    )
    ours = frontgi_torch.convert(pyg.GraphSAGE(128, 256, 3, CLASSES, dropout=0.5), capture=True)
    theirs = DGLStack(conv, [128, 256, 256, CLASSES], 0.5)
    return {"ours": epoch(ours, loaders["ours"]), "DGL": epoch(theirs, loaders["DGL"])}


#: With whether each needs DGL.
EPOCHS = {
    "hiv-loading": (load_molecules, False),
    "dblp-sampling": (load_samples, True),
    "deezer-negatives": (draw_negatives, False),
    "hiv-epoch": (molecule_epoch, False),
    "dblp-sampled-epoch": (sampled_epoch, True),
}
