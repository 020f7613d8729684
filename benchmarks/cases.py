"""The cases of the ``models`` suite."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch_geometric.nn as pyg
from torch import nn

from benchmarks import more_architectures as more
from benchmarks import research
from benchmarks.architectures import (
    SGC,
    MoleculeGIN,
    TwoLayerGCN,
)
from benchmarks.workloads import (
    CLASSES,
    FOUR_HEADS,
    Workload,
    after_a_network,
    atoms,
    attending,
    bodies,
    bonded,
    dgl_blocks,
    dgl_full_graph,
    dgl_gates,
    dgl_molecule_batch,
    full_graph,
    heterogeneous,
    links,
    mesh,
    molecule_batch,
    on_edge_index,
    own,
    pooled,
    recommender,
    sampled_subgraph,
    stock,
    three_hops,
    two,
    typed,
    weighted,
    with_edge_features,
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
    "sampled3-sage": Case("three hops", "SAGE", "stock", partial(three_hops, "dblp2010")),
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


def _research(family: str, make: Callable[..., Workload], *arguments: Any) -> Case:
    return Case("any message", family, "own", partial(make, *arguments))


def _residual(conv: Callable[[int], nn.Module]) -> Callable[..., nn.Module]:
    return lambda *_: research.Residual(conv, 128, CLASSES)


def _gen(width: int) -> nn.Module:
    return pyg.GENConv(width, width, learn_t=True, norm="layer", edge_dim=8)


CASES |= {
    "mesh": _research("MeshGraphNet", mesh),
    "bodies-egnn": _research("EGNN", bodies),
    "deezer-gatedgcn": _research(
        "GatedGCN",
        with_edge_features,
        "deezer_hu",
        partial(research.GatedGCN, research.GatedLayer, 128, CLASSES),
    ),
    "deezer-gen": _research("GENConv", with_edge_features, "deezer_hu", _residual(_gen)),
    "github-film": _research(
        "FiLM", on_edge_index, "github", _residual(lambda w: pyg.FiLMConv(w, w))
    ),
    "deezer-cg": _research(
        "CGConv", with_edge_features, "deezer_hu", _residual(partial(pyg.CGConv, dim=8))
    ),
    "github-hgt": _research("HGT", typed, "github"),
    "deezer-links": _research("links", links, "deezer_hu"),
    "github-sparse-mm": Case("patched", "LightGCN", "own", partial(recommender, "github")),
    "deezer-dgl-gatedgcn": Case("patched", "GatedGCN", "DGL", partial(dgl_gates, "deezer_hu")),
}
