"""What the ``models`` suite times: a model, and each form in which its library takes the input."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import subgraph, to_torch_csr_tensor

import frontgi_torch
from benchmarks import graphs, research
from benchmarks import more_architectures as more
from benchmarks.architectures import (
    DGLMoleculeGIN,
    DGLStack,
    Pooled,
    Stack,
    TwoLayerAttention,
    TwoLayerSAGE,
)
from benchmarks.graphs import EdgeList
from benchmarks.peers import import_dgl
from frontgi_torch.loader import NeighborLoader

CLASSES, SEEDS, FANOUTS = 40, 1024, [15, 10]

# The real graph that each stands for, its nodes and its mean degree.
STAND_INS = {
    "cora": (2708, 3.9),
    "github": (37_700, 15.3),
    "dblp2010": (326_186, 5.0),
    "deezer_hu": (47_538, 9.4),
    "tolokers": (11_758, 88.3),
}
BATCHES = 8
FOUR_HEADS = partial(pyg.GAT, heads=4)


class Workload(NamedTuple):
    model: Callable[[float], nn.Module]  # from the dropout rate
    forms: dict[str, tuple[Any, ...]]  # the model's arguments; ours takes the first
    logits: Callable[[Any], Tensor] = lambda out: out  # the rows that have labels
    others: Sequence[dict[str, tuple[Any, ...]]] = ()  # further batches, of other sizes
    is_patched: bool = False  # whether ours runs under patch()


def graph_named(name: str, options: Namespace) -> EdgeList:
    if name in graphs.GPU_SIZED:
        return graphs.gpu_sized(name, options)
    if options.data is not None:
        return graphs.load(options.data, name)
    nodes, degree = STAND_INS[name]
    return graphs.power_law(max(int(nodes * options.scale), 2 * SEEDS), degree)


def features_of(name: str, nodes: int) -> Tensor:
    """Bags of words for Cora, and dense embeddings for the others."""
    return (torch.rand(nodes, 1433) < 0.0127).float() if name == "cora" else torch.randn(nodes, 128)


def as_csr(edge_index: Tensor, sources: int, targets: int) -> Tensor:
    return to_torch_csr_tensor(edge_index.flip(0), size=(targets, sources))


def pyg_forms(x: Tensor, edge_index: Tensor, *rest: Any) -> dict[str, tuple[Any, ...]]:
    return {
        "edge_index": (x, edge_index, *rest),
        "CSR": (x, as_csr(edge_index, len(x), len(x)), *rest),
    }


def labelled_half(out: Tensor) -> Tensor:
    return out[torch.arange(0, len(out), 2, device=out.device)]


def full_graph(name: str, model: Callable[[int, float], nn.Module], options: Namespace) -> Workload:
    graph = graph_named(name, options)
    x = features_of(name, graph.nodes)
    return Workload(partial(model, x.size(1)), pyg_forms(x, graph.edge_index), labelled_half)


def as_dgl(graph: EdgeList) -> Any:
    made = import_dgl().graph(tuple(graph.edge_index.int()), num_nodes=graph.nodes).add_self_loop()
    made.create_formats_()
    return made


def dgl_full_graph(name: str, hidden: list[int], options: Namespace) -> Workload:
    graph = graph_named(name, options)
    x = features_of(name, graph.nodes)
    model = partial(DGLStack, import_dgl().nn.GraphConv, [x.size(1), *hidden, CLASSES])
    return Workload(model, {"DGL": (as_dgl(graph), x)}, labelled_half)


def sampled_blocks(name: str, options: Namespace) -> list[Any]:
    graph, dgl = as_dgl(graph_named(name, options)), import_dgl()
    seeds = torch.randperm(graph.num_nodes(), dtype=torch.int32)[:SEEDS]
    dgl.seed(0)
    return dgl.dataloading.NeighborSampler(FANOUTS).sample_blocks(graph, seeds)[2]


def dgl_blocks(name: str, options: Namespace) -> Workload:
    blocks = sampled_blocks(name, options)
    conv = partial(import_dgl().nn.SAGEConv, aggregator_type="mean")
    x = torch.randn(blocks[0].num_src_nodes(), 128)
    return Workload(partial(DGLStack, conv, [128, 256, CLASSES]), {"DGL": (blocks, x)})


def sampled_subgraph(name: str, options: Namespace) -> Workload:
    """As PyG's NeighborLoader gives it: one graph, whose first nodes are the seeds."""
    block = sampled_blocks(name, options)[0]
    x, edge_index = torch.randn(block.num_src_nodes(), 128), torch.stack(block.edges()).long()
    model = lambda p: pyg.GraphSAGE(128, 256, 2, CLASSES, dropout=p)  # noqa: E731
    return Workload(model, pyg_forms(x, edge_index), lambda out: out[:SEEDS])


def three_hops(name: str, options: Namespace) -> Workload:
    graph = graph_named(name, options)
    data = Data(torch.randn(graph.nodes, 128), graph.edge_index)
    batch = next(iter(NeighborLoader(data, [15, 10, 5], batch_size=SEEDS, shuffle=True)))
    model = lambda p: pyg.GraphSAGE(128, 256, 3, CLASSES, dropout=p)  # noqa: E731
    return Workload(model, pyg_forms(batch.x, batch.edge_index), lambda out: out[:SEEDS])


def molecules(count: int, options: Namespace) -> tuple[Tensor, EdgeList, Tensor]:
    if options.data is None:
        batch = torch.arange(25 * count) // 25
        edge_index = graphs.banded(len(batch), 3.4).edge_index
        edge_index = edge_index[:, batch[edge_index[0]] == batch[edge_index[1]]]
        return torch.randn(len(batch), 9), EdgeList(edge_index, len(batch)), batch
    graph = graphs.load(options.data, f"hiv-{count}")
    with np.load(options.data / "hiv.npz") as arrays:
        x, batch = (torch.tensor(arrays[key][: graph.nodes]) for key in ("x", "batch"))
    return x, graph, batch.long()


def molecule_batch(count: int, model: Callable[[float], nn.Module], options: Namespace) -> Workload:
    """Eight batches in turn. Generated molecules have one size, so there each loses some atoms."""
    x, graph, batch = molecules(BATCHES * count, options)
    found = []
    for index in range(BATCHES):
        nodes = (batch // count == index).nonzero()[:, 0]
        nodes = nodes[: len(nodes) - index * (options.data is None)]
        edge_index = subgraph(nodes, graph.edge_index, relabel_nodes=True, num_nodes=len(x))[0]
        found.append(pyg_forms(x[nodes], edge_index, batch[nodes] - index * count))
    return Workload(model, found[0], others=found[1:])


def dgl_molecule_batch(count: int, options: Namespace) -> Workload:
    (x, graph, batch), dgl = molecules(count, options), import_dgl()
    made = dgl.graph(tuple(graph.edge_index.int()), num_nodes=graph.nodes)
    made.set_batch_num_nodes(batch.bincount().int())
    made.set_batch_num_edges(batch[graph.edge_index[0]].bincount(minlength=count).int())
    return Workload(partial(DGLMoleculeGIN, dgl.nn, 9, 64, 2), {"DGL": (made, x)})


def two_types(name: str, options: Namespace) -> tuple[dict[str, Tensor], dict[Any, Tensor]]:
    """The graph's even and odd nodes, with a relation for each pair of types."""
    graph, types = graph_named(name, options), ["even", "odd"]
    x = {
        kind: torch.randn(len(range(parity, graph.nodes, 2)), 128)
        for parity, kind in enumerate(types)
    }
    parity, edges = graph.edge_index % 2, {}
    for source, target in ((0, 0), (0, 1), (1, 0), (1, 1)):
        chosen = (parity[0] == source) & (parity[1] == target)
        edges[types[source], "to", types[target]] = graph.edge_index[:, chosen] // 2
    return x, edges


def heterogeneous(name: str, options: Namespace) -> Workload:
    x, edges = two_types(name, options)
    matrices = {key: as_csr(ids, len(x[key[0]]), len(x[key[2]])) for key, ids in edges.items()}

    def model(p: float) -> nn.Module:
        return pyg.to_hetero(TwoLayerSAGE(128, 128, CLASSES, p), (list(x), list(edges)))

    return Workload(
        model, {"edge_index": (x, edges), "CSR": (x, matrices)}, lambda out: out["even"]
    )


def stock(cls: Any, width: int, layers: int, **options: Any) -> Callable[[int, float], nn.Module]:
    return lambda inputs, p: cls(inputs, width, layers, CLASSES, dropout=p, **options)


def own(conv: Any, width: int, norms: bool) -> Callable[[int, float], nn.Module]:
    return lambda inputs, p: Stack(conv, [inputs, width, width, CLASSES], p, norms)


def pooled(cls: Any, width: int, layers: int) -> Callable[[float], nn.Module]:
    return lambda p: Pooled(cls(9, width, layers, dropout=p, norm="batch_norm"), 2)


def attending(conv: Any, heads: int, channels: int) -> Callable[[int, float], nn.Module]:
    return lambda inputs, p: TwoLayerAttention(conv, inputs, heads, channels, CLASSES, p)


def on_edge_index(
    name: str, model: Callable[[int, float], nn.Module], options: Namespace, relations: int = 0
) -> Workload:
    """For layers that take no sparse matrix. A few relations have most of the edges."""
    graph = graph_named(name, options)
    x, types = features_of(name, graph.nodes), torch.rand(graph.edge_index.size(1)) ** 3 * relations
    arguments = (x, graph.edge_index, types.long())[: 3 if relations else 2]
    return Workload(partial(model, x.size(1)), {"edge_index": arguments}, labelled_half)


def weighted(name: str, model: Callable[[int, float], nn.Module], options: Namespace) -> Workload:
    work = on_edge_index(name, model, options)
    x, edge_index = work.forms["edge_index"]
    return work._replace(forms={"edge_index": (x, edge_index, torch.rand(edge_index.size(1)))})


def bonded(count: int, conv: Any, width: int, layers: int, options: Namespace) -> Workload:
    x, graph, batch = molecules(count, options)
    arguments = (x, graph.edge_index, batch, torch.rand(graph.edge_index.size(1), 3))
    return Workload(partial(more.OnMolecules, conv, width, layers), {"edge_index": arguments})


def atoms(options: Namespace) -> Workload:
    """64 clouds of 30 atoms, each linked to all those within the cutoff."""
    positions, batch = 6 * torch.rand(64 * 30, 3), torch.arange(64 * 30) // 30
    edge_index = frontgi_torch.radius_graph(positions, 5.0, batch)
    distance = (positions[edge_index[0]] - positions[edge_index[1]]).norm(dim=1)
    return Workload(
        partial(more.Interactions, CLASSES),
        {"edge_index": (torch.randn(len(batch), 128), edge_index, distance)},
    )


def two(conv: Any, **options: Any) -> Callable[[int, float], nn.Module]:
    return lambda inputs, p: more.TwoLayers(partial(conv, **options), [inputs, 64, CLASSES], p)


def after_a_network(
    conv: Callable[[], nn.Module], count: int = 1
) -> Callable[[int, float], nn.Module]:
    return lambda inputs, p: more.PredictThenPropagate(
        [conv() for _ in range(count)], inputs, CLASSES, p
    )


def with_edge_features(name: str, model: Callable[[], nn.Module], options: Namespace) -> Workload:
    work = on_edge_index(name, lambda inputs, p: model(), options)
    x, edge_index = work.forms["edge_index"]
    return work._replace(forms={"edge_index": (x, edge_index, torch.rand(edge_index.size(1), 8))})


def points(count: int, k: int, clouds: int) -> tuple[Tensor, Tensor]:
    positions = torch.rand(count, 3)
    return positions, frontgi_torch.knn_graph(positions, k, torch.arange(count) * clouds // count)


def mesh(options: Namespace) -> Workload:
    """Six edges for each node, as in a mesh of triangles."""
    positions, edge_index = points(max(int(15_000 * options.scale), 100), 6, 1)
    offsets = 20 * (positions[edge_index[0]] - positions[edge_index[1]])
    arguments = (torch.randn(len(positions), 12), edge_index, offsets)
    return Workload(lambda p: research.MeshSimulator(12, 3), {"edge_index": arguments})


def bodies(options: Namespace) -> Workload:
    """Systems of 30 bodies, each linked to the 20 nearest."""
    systems = max(int(256 * options.scale), 4)
    positions, edge_index = points(30 * systems, 20, systems)
    arguments = (torch.randn(len(positions), 16), edge_index, positions)
    return Workload(lambda p: research.EGNN(16, CLASSES), {"edge_index": arguments})


def typed(name: str, options: Namespace) -> Workload:
    x, edges = two_types(name, options)
    return Workload(
        lambda p: research.HGT((list(x), list(edges)), 128, CLASSES), {"edge_index": (x, edges)}
    )


def as_two_classes(scores: Tensor) -> Tensor:
    return torch.stack([scores, -scores], 1)


def links(name: str, options: Namespace) -> Workload:
    """Each edge, and as many random pairs."""
    graph = graph_named(name, options)
    pairs = torch.cat([graph.edge_index, torch.randint_like(graph.edge_index, graph.nodes)], 1)
    arguments = (torch.randn(graph.nodes, 128), graph.edge_index, pairs)
    return Workload(
        lambda p: research.LinkPredictor(128), {"edge_index": arguments}, as_two_classes
    )


def recommender(name: str, options: Namespace) -> Workload:
    graph = graph_named(name, options)
    edge_index, weight = gcn_norm(graph.edge_index, num_nodes=graph.nodes, add_self_loops=False)
    matrix = torch.sparse_coo_tensor(edge_index, weight, [graph.nodes] * 2).coalesce()
    pairs = torch.randint(graph.nodes, (2, 4096))
    forms = {"COO": (pairs, matrix), "CSR": (pairs, matrix.to_sparse_csr())}
    return Workload(
        lambda p: research.LightGCN(graph.nodes), forms, as_two_classes, is_patched=True
    )


def dgl_gates(name: str, options: Namespace) -> Workload:
    graph = as_dgl(graph_named(name, options))
    arguments = (torch.randn(graph.num_nodes(), 128), graph, torch.rand(graph.num_edges(), 8))
    model = lambda p: research.GatedGCN(research.DGLGatedLayer, 128, CLASSES)  # noqa: E731
    return Workload(model, {"DGL": arguments}, labelled_half, is_patched=True)
