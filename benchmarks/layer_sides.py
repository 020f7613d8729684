"""One layer of each model in each library, with the same weights, on that library's best form of a graph."""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

import frontgi_torch.nn
from benchmarks.graphs import EdgeList
from benchmarks.peers import import_dgl, our_dgl_layers
from frontgi_torch import Graph

MODELS = ["GCN", "SAGE", "GIN", "SGC"]
PRODUCTS = {"GCN": 1, "SAGE": 2, "GIN": 2, "SGC": 1}
HOPS = {"GCN": 1, "SAGE": 1, "GIN": 1, "SGC": 2}

Side = tuple[nn.Module, Callable[[Tensor], Tensor]]


class Forms:
    """A graph as each library likes it, prepared on first use."""

    def __init__(self, graph: EdgeList, device: str) -> None:
        self.edge_index, self.nodes = graph.edge_index.to(device), graph.nodes

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_edge_index(self.edge_index, self.nodes)

    def _csr(self, edge_index: Tensor, weight: Tensor | None) -> Tensor:
        adj_t = to_torch_csr_tensor(edge_index.flip(0), weight, self.nodes)
        # MKL and cuSPARSE take 32-bit indices; torch would convert them at each call.
        return torch.sparse_csr_tensor(
            adj_t.crow_indices().int(), adj_t.col_indices().int(), adj_t.values(), adj_t.shape
        )

    @cached_property
    def csr(self) -> Tensor:
        return self._csr(self.edge_index, None)

    @cached_property
    def csr_for_mean(self) -> Tensor:
        """With 32-bit indices, torch's sparse mean gives wrong gradients."""
        return to_torch_csr_tensor(self.edge_index.flip(0), size=self.nodes)

    @cached_property
    def normalised_csr(self) -> Tensor:
        return self._csr(*gcn_norm(self.edge_index, num_nodes=self.nodes))

    @cached_property
    def dgl(self) -> Any:
        graph = import_dgl().graph(tuple(self.edge_index.int()), num_nodes=self.nodes)
        graph.create_formats_()
        return graph

    @cached_property
    def dgl_with_loops(self) -> Any:
        graph = self.dgl.add_self_loop()
        graph.create_formats_()
        return graph


def mlp(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)
    )


def pyg_style(library: ModuleType, model: str, width: int) -> nn.Module:
    torch.manual_seed(0)
    if model == "GIN":
        return library.GINConv(mlp(width))
    if model == "SGC":
        return library.SGConv(width, width, K=2)
    return getattr(library, f"{model}Conv")(width, width)


def dgl_style(library: ModuleType, model: str, width: int) -> nn.Module:
    state = pyg_style(pyg, model, width).state_dict()
    if model == "GCN":
        layer, state = (
            library.GraphConv(width, width),
            {"weight": state["lin.weight"].t(), "bias": state["bias"]},
        )
    elif model == "SAGE":
        layer = library.SAGEConv(width, width, "mean")
        state = {
            "fc_neigh.weight": state["lin_l.weight"],
            "fc_self.weight": state["lin_r.weight"],
            "fc_self.bias": state["lin_l.bias"],
        }
    elif model == "GIN":
        layer, state = (
            library.GINConv(mlp(width)),
            {key.replace("nn.", "apply_func."): value for key, value in state.items()},
        )
    else:
        layer, state = (
            library.SGConv(width, width, k=2),
            {key.replace("lin.", "fc."): value for key, value in state.items()},
        )
    layer.load_state_dict(state)
    return layer


def ours(model: str, width: int, forms: Forms) -> Side:
    layer, graph = pyg_style(frontgi_torch.nn, model, width), forms.graph
    return layer, lambda x: layer(x, graph)


def on_edge_index(library: ModuleType, model: str, width: int, forms: Forms) -> Side:
    layer = pyg_style(library, model, width)
    return layer, lambda x: layer(x, forms.edge_index)


def pyg_csr(model: str, width: int, forms: Forms) -> Side:
    layer = pyg_style(pyg, model, width)
    adj_t = getattr(forms, {"SAGE": "csr_for_mean", "GIN": "csr"}.get(model, "normalised_csr"))
    if model == "GCN":
        layer.normalize = False
    if model != "SGC":
        return layer, lambda x: layer(x, adj_t)

    def hop(x: Tensor) -> Tensor:
        return layer.propagate(adj_t, x=x, edge_weight=None)

    return layer, lambda x: layer.lin(hop(hop(x)))  # its forward would normalise again


def on_dgl_graph(library: ModuleType, model: str, width: int, forms: Forms) -> Side:
    layer, graph = (
        dgl_style(library, model, width),
        forms.dgl_with_loops if model in ("GCN", "SGC") else forms.dgl,
    )
    return layer, lambda x: layer(graph, x)


SIDES: dict[str, Callable[[str, int, Forms], Side]] = {
    "ours": ours,
    "ours bfloat16": ours,
    "DGL": lambda *case: on_dgl_graph(import_dgl().nn, *case),
    "ours DGLGraph": lambda *case: on_dgl_graph(our_dgl_layers(), *case),
    "PyG CSR": pyg_csr,
    "ours edge_index": lambda *case: on_edge_index(frontgi_torch.nn, *case),
    "PyG edge_index": lambda *case: on_edge_index(pyg, *case),
}
