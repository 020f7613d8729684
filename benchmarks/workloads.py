"""The cases of the ``models`` suite: a model, and each form in which its library takes the input."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import subgraph, to_torch_csr_tensor

import frontgi_torch
from benchmarks import graphs
from benchmarks import more_architectures as more
from benchmarks.architectures import (
    SGC,
    DGLMoleculeGIN,
    DGLStack,
    MoleculeGIN,
    Pooled,
    Stack,
    TwoLayerAttention,
    TwoLayerGCN,
    TwoLayerSAGE,
)
from benchmarks.graphs import EdgeList
from benchmarks.peers import import_dgl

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


def heterogeneous(name: str, options: Namespace) -> Workload:
    """The graph's even and odd nodes are two types, with a relation for each pair of types."""
    graph, types = graph_named(name, options), ["even", "odd"]
    x = {
        kind: torch.randn(len(range(parity, graph.nodes, 2)), 128)
        for parity, kind in enumerate(types)
    }
    parity, edges = graph.edge_index % 2, {}
    for source, target in ((0, 0), (0, 1), (1, 0), (1, 1)):
        chosen = (parity[0] == source) & (parity[1] == target)
        edges[types[source], "to", types[target]] = graph.edge_index[:, chosen] // 2
    matrices = {key: as_csr(ids, len(x[key[0]]), len(x[key[2]])) for key, ids in edges.items()}

    def model(p: float) -> nn.Module:
        return pyg.to_hetero(TwoLayerSAGE(128, 128, CLASSES, p), (types, list(edges)))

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


class Case(NamedTuple):
    kind: str  # of input
    family: str
    style: str
    make: Callable[[Namespace], Workload]


def _on(name: str, model: Callable[[int, float], nn.Module]) -> Callable[[Namespace], Workload]:
    return partial(full_graph, name, model)


CASES = {
    "cora-gcn": Case(
        "small", "GCN", "own", _on("cora", lambda inputs, p: TwoLayerGCN(inputs, 16, 7, p))
    ),
    "cora-sage": Case("small", "SAGE", "stock", _on("cora", stock(pyg.GraphSAGE, 64, 2))),
    "cora-sgc": Case("small", "SGC", "own", _on("cora", lambda inputs, p: SGC(inputs, 7, p))),
    "cora-dgl-gcn": Case("small", "GCN", "DGL", partial(dgl_full_graph, "cora", [64])),
    "github-gcn": Case(
        "large",
        "GCN",
        "stock",
        _on("github", stock(pyg.GCN, 256, 3, norm="batch_norm", cached=True)),
    ),
    "github-sage": Case("large", "SAGE", "own", _on("github", own(pyg.SAGEConv, 256, norms=True))),
    "github-gin": Case(
        "large", "GIN", "stock", _on("github", stock(pyg.GIN, 128, 3, norm="batch_norm"))
    ),
    "tolokers-sage": Case("large", "SAGE", "stock", _on("tolokers", stock(pyg.GraphSAGE, 128, 3))),
    "dblp-gcn": Case(
        "large",
        "GCN",
        "own",
        _on("dblp2010", own(partial(pyg.GCNConv, cached=True), 128, norms=False)),
    ),
    "dblp-sage": Case("large", "SAGE", "stock", _on("dblp2010", stock(pyg.GraphSAGE, 64, 3))),
    "deezer-sgc": Case(
        "large", "SGC", "own", _on("deezer_hu", lambda inputs, p: SGC(inputs, CLASSES, p))
    ),
    "deezer-dgl-gcn": Case("large", "GCN", "DGL", partial(dgl_full_graph, "deezer_hu", [128, 128])),
    "deezer-hetero": Case("hetero", "SAGE", "stock", partial(heterogeneous, "deezer_hu")),
    "sampled-sage": Case("sampled", "SAGE", "stock", partial(sampled_subgraph, "deezer_hu")),
    "sampled-dgl-sage": Case("sampled", "SAGE", "DGL", partial(dgl_blocks, "deezer_hu")),
    "hiv32-gin": Case(
        "molecules", "GIN", "own", partial(molecule_batch, 32, partial(MoleculeGIN, 9, 32, 2))
    ),
    "hiv32-gcn": Case(
        "molecules", "GCN", "stock", partial(molecule_batch, 32, pooled(pyg.GCN, 64, 4))
    ),
    "hiv32-gat": Case(
        "attention",
        "GAT",
        "stock",
        partial(molecule_batch, 32, pooled(FOUR_HEADS, 64, 4)),
    ),
    "hiv1-gin": Case(
        "one molecule", "GIN", "own", partial(molecule_batch, 1, partial(MoleculeGIN, 9, 32, 2))
    ),
    "hiv1-gcn": Case(
        "one molecule", "GCN", "stock", partial(molecule_batch, 1, pooled(pyg.GCN, 64, 4))
    ),
    "hiv1-gat": Case(
        "one molecule",
        "GAT",
        "stock",
        partial(molecule_batch, 1, pooled(FOUR_HEADS, 64, 4)),
    ),
    "hiv64-gcn": Case(
        "molecules", "GCN", "stock", partial(molecule_batch, 64, pooled(pyg.GCN, 64, 4))
    ),
    "hiv128-dgl-gin": Case("molecules", "GIN", "DGL", partial(dgl_molecule_batch, 128)),
    "hiv128-gin": Case(
        "molecules", "GIN", "own", partial(molecule_batch, 128, partial(MoleculeGIN, 9, 96, 2))
    ),
    "hiv256-gin": Case(
        "molecules", "GIN", "stock", partial(molecule_batch, 256, pooled(pyg.GIN, 128, 5))
    ),
    "cora-gat": Case("attention", "GAT", "own", _on("cora", attending(pyg.GATConv, 8, 8))),
    "github-gat": Case(
        "attention", "GAT", "stock", _on("github", stock(pyg.GAT, 64, 2, heads=4, v2=True))
    ),
    "deezer-transformer": Case(
        "attention", "Transformer", "own", _on("deezer_hu", attending(pyg.TransformerConv, 4, 16))
    ),
}


def _more(family: str, make: Callable[[Namespace], Workload]) -> Case:
    return Case("more layers", family, "own", make)


CASES |= {
    "deezer-lightgcn": _more("LGConv", _on("deezer_hu", after_a_network(pyg.LGConv, 3))),
    "github-appnp": _more("APPNP", _on("github", after_a_network(partial(pyg.APPNP, 10, 0.1)))),
    "deezer-tag": _more("TAG", _on("deezer_hu", two(pyg.TAGConv))),
    "deezer-gcn2": _more(
        "GCNII", _on("deezer_hu", lambda inputs, p: more.GCNII(inputs, CLASSES, p))
    ),
    "deezer-cheb": _more("Cheb", partial(on_edge_index, "deezer_hu", two(pyg.ChebConv, K=3))),
    "deezer-arma": _more(
        "ARMA", partial(on_edge_index, "deezer_hu", two(pyg.ARMAConv, num_stacks=2, num_layers=2))
    ),
    "github-gated": _more(
        "Gated", _on("github", after_a_network(partial(pyg.GatedGraphConv, CLASSES, 3)))
    ),
    "deezer-statistics": _more(
        "SAGE", partial(on_edge_index, "deezer_hu", two(pyg.SAGEConv, aggr=["mean", "max", "std"]))
    ),
    "deezer-rgcn": _more(
        "RGCN",
        partial(
            on_edge_index,
            "deezer_hu",
            two(pyg.RGCNConv, num_relations=20, num_bases=8),
            relations=20,
        ),
    ),
    "github-own": _more("own layer", partial(on_edge_index, "github", two(more.OwnConv))),
    "hiv256-gine": _more("GINE", partial(bonded, 256, more.gine, 128, 5)),
    "hiv128-pna": _more("PNA", partial(bonded, 128, more.pna, 75, 4)),
    "atoms-schnet": _more("SchNet", atoms),
}


def _for_gpu(kind: str, family: str, make: Callable[..., Workload], *arguments: Any) -> Case:
    return Case(kind, family, "GPU", partial(make, "arxiv-like", *arguments))


# These are large enough to fill a GPU, and run only on one unless they are named.
CASES |= {
    "arxiv-gcn": _for_gpu(
        "GPU-sized", "GCN", full_graph, stock(pyg.GCN, 256, 3, norm="batch_norm")
    ),
    "arxiv-sage": _for_gpu("GPU-sized", "SAGE", full_graph, stock(pyg.GraphSAGE, 256, 3)),
    "arxiv-gin": _for_gpu("GPU-sized", "GIN", full_graph, stock(pyg.GIN, 64, 4, norm="batch_norm")),
    "arxiv-appnp": _for_gpu(
        "GPU-sized", "APPNP", full_graph, after_a_network(partial(pyg.APPNP, 10, 0.1))
    ),
    "arxiv-own": _for_gpu(
        "GPU-sized",
        "own layer",
        weighted,
        lambda inputs, p: more.TwoLayers(more.WeightedMean, [inputs, 128, CLASSES], p),
    ),
    "arxiv-gat": _for_gpu("attention", "GAT", on_edge_index, attending(pyg.GATConv, 8, 32)),
    "arxiv-gatv2": _for_gpu("attention", "GATv2", on_edge_index, attending(pyg.GATv2Conv, 4, 32)),
    "arxiv-transformer": _for_gpu(
        "attention", "Transformer", on_edge_index, attending(pyg.TransformerConv, 4, 32)
    ),
}
