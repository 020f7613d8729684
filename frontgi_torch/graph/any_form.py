"""Reads a graph of either peer where there are no features to give its node count."""

import sys
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor

from frontgi_torch.graph import Graph, node_counts


def is_edge_index(graph: Any) -> bool:
    return isinstance(graph, Tensor) and graph.layout == torch.strided


def is_dgl_graph(graph: Any) -> bool:
    return isinstance(graph, getattr(sys.modules.get("dgl"), "DGLGraph", ()))


def read_graph(
    graph: Any, num_nodes: Optional[int], square: bool = True, wants_transpose: bool = False
) -> Graph:
    """A transpose that the graph keeps for itself is included if it is wanted."""
    if is_edge_index(graph):
        made, num_nodes = Graph.from_edge_index(graph, num_nodes, transpose=False), None
    elif isinstance(graph, Tensor):
        made = Graph.from_adj_t(graph, transpose=False)
    elif isinstance(graph, tuple) and len(graph) == len(Graph._fields):
        made = graph if isinstance(graph, Graph) else Graph(*graph)
    elif hasattr(graph, "to_torch_sparse_csr_tensor"):  # torch_sparse's SparseTensor
        made = Graph.from_adj_t(graph.to_torch_sparse_csr_tensor(), transpose=False)
    elif is_dgl_graph(graph):
        if len(graph.ntypes) > 1 and square:
            raise ValueError("graph is bipartite or has several node types, whose ids overlap")

        from frontgi_torch.dgl.structure import shared_structure

        made = shared_structure(graph, wants_transpose)
        if made.edge_id.numel() == 0:  # DGL leaves them out where the edges are in order
            made = made._replace(edge_id=torch.arange(made.num_edges).to(made.col))
    else:
        raise TypeError(
            "graph must be an edge_index, a sparse adj_t, a Graph or a DGLGraph, "
            f"but it is {type(graph).__name__}"
        )
    if num_nodes is not None and num_nodes != made.num_targets:
        raise ValueError(f"num_nodes is {num_nodes}, but the graph has {made.num_targets} nodes")
    if square:
        square_size(made)
    return made


def square_size(graph: Any, num_nodes: Optional[int] = None) -> int:
    """The node count of a Graph or an edge_index whose sources are also its targets."""
    if isinstance(graph, Graph):
        sources, targets = graph.num_sources, graph.num_targets
    else:
        sources, targets = node_counts(graph, num_nodes)
    if sources != targets:
        raise ValueError(f"graph is bipartite, with {sources} sources and {targets} targets")
    return targets


def node_ids(name: str, nodes: Any, count: int, device: torch.device) -> Tensor:
    """One node, a sequence of them or a mask, as an int64 vector."""
    if (
        type(nodes) is int and 0 <= nodes < count
    ):  # a small search is over sooner than the checks below
        return torch.full((1,), nodes, device=device)
    if isinstance(nodes, (set, range, slice)):
        nodes = list(range(count)[nodes] if isinstance(nodes, slice) else nodes)
    if isinstance(nodes, tuple) and len(nodes) == 1:  # as torch.where gives
        nodes = nodes[0]
    # The copy serves a reversed or read-only array.
    is_torch = isinstance(nodes, Tensor)
    ids = torch.as_tensor(nodes if is_torch else np.array(nodes), device=device)
    if ids.dtype == torch.uint8:
        raise ValueError(f"{name} is uint8, which may mean ids or a mask; make it int64 or bool")
    if ids.dtype == torch.bool:
        if ids.shape != (count,):
            raise ValueError(f"{name} is a mask of shape {list(ids.shape)} for {count} nodes")
        return ids.nonzero()[:, 0]
    if ids.dim() > 1 or (ids.numel() > 0 and (ids.is_floating_point() or ids.is_complex())):
        raise ValueError(
            f"{name} must be a node, a list of nodes or a mask, "
            f"but it is {ids.dtype} of shape {list(ids.shape)}"
        )
    ids = ids.long().reshape(-1)
    for extreme in map(int, ids.aminmax()) if ids.numel() else ():
        if not 0 <= extreme < count:
            raise IndexError(f"{name} has node {extreme}, but the graph has {count} nodes")
    return ids
