"""Reads a DGLGraph, or tensors in its place, as a Graph."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Optional, Tuple, Union

import torch
from dgl import DGLError, DGLGraph
from torch import Tensor

from frontgi_torch.graph import Graph, GraphLike, as_graph, edge_weights, in_csr_order, is_matrix
from frontgi_torch.graph.checks import differs, keep_check
from frontgi_torch.graph.shared import shared_graph
from frontgi_torch.ops.core.tracing import is_compiling
from frontgi_torch.ops.standard import row_lengths

#: The sources' features, or those of the sources and of the targets.
Features = Union[Tensor, Tuple[Tensor, Tensor]]


#: A context in which a program is read or run on a graph. ``patch`` replaces it.
while_captured: Callable[[DGLGraph], Any] = nullcontext


def shared_structure(graph: DGLGraph, wants_transpose: bool) -> Graph:
    """DGL keeps its formats and renews them when the graph changes, so nothing is kept here."""
    formats = graph.formats()
    allowed = formats["created"] + formats["not created"]
    if "csc" not in allowed:
        size = (graph.num_src_nodes(), graph.num_dst_nodes())
        edge_index = torch.stack(graph.formats("coo").edges())
        return Graph.from_edge_index(edge_index, size, transpose=wants_transpose)
    rowptr, col, edge_id = graph.adj_tensors("csc")
    absent = t_rowptr = t_col = col.new_empty(0)
    # A block is used once, so its transpose is left to backward, which builds it faster.
    if wants_transpose and "csr" in (formats["created"] if graph.is_block else allowed):
        t_rowptr, t_col, _ = graph.adj_tensors("csr")
    return Graph(
        rowptr,
        col,
        edge_id,
        absent,
        t_rowptr,
        t_col,
        absent,
        col.new_empty((graph.num_src_nodes(), 0)),
    )


def read_ahead(arguments: list[Any]) -> Optional[list[DGLGraph]]:
    """Dynamo cannot call DGL, so each graph of a call holds its structure while a program runs.

    The caller deletes that from the graphs that this returns. None if another thread has one of them.
    """
    listed = [g for each in arguments for g in (each if type(each) in (list, tuple) else [each])]
    graphs = {id(g): g for g in listed if isinstance(g, DGLGraph) and len(g.canonical_etypes) == 1}
    structures = [shared_structure(graph, torch.is_grad_enabled()) for graph in graphs.values()]
    pairs = zip(graphs.values(), structures, strict=True)
    ours = [graph for graph, made in pairs if vars(graph).setdefault("_frontgi", made) is made]
    if len(ours) == len(graphs):
        return ours
    for graph in ours:
        del graph._frontgi
    return None


def is_read_ahead(graph: DGLGraph) -> bool:
    return torch.compiler.is_dynamo_compiling() and hasattr(graph, "_frontgi")


def node_counts(graph: DGLGraph) -> tuple[int, int]:
    if is_read_ahead(graph):
        return graph._frontgi.num_sources, graph._frontgi.num_targets
    return graph.num_src_nodes(), graph.num_dst_nodes()


def split_features(feat: Features) -> Tuple[Tensor, Optional[Tensor]]:
    if isinstance(feat, Tensor):
        return feat, None
    return feat[0], feat[1]


def read_graph(
    graph: GraphLike,
    x: Tensor,
    root: Optional[Tensor],
    weighted: bool,
    counts_out_edges: bool = False,
) -> Graph:
    if not torch.jit.is_scripting():
        if isinstance(graph, DGLGraph):
            wants_transpose = counts_out_edges or torch.is_grad_enabled()
            graph = made = (
                graph._frontgi if is_read_ahead(graph) else shared_structure(graph, wants_transpose)
            )
            if made.num_sources != x.size(0):
                raise DGLError(
                    f"feat has {x.size(0)} rows, but the graph has {made.num_sources} source nodes"
                )
        else:
            targets = None if root is None else root.size(0)
            return shared_graph(graph, x.size(0), targets, weighted, False, False)
    return as_graph(graph, x.size(0), None if root is None else root.size(0), weighted)


def target_rows(graph: Graph, x: Tensor, root: Optional[Tensor]) -> Optional[Tensor]:
    """None where they are ``x`` itself. A block's targets are its leading sources."""
    if root is not None:
        return root
    targets = graph.rowptr.size(0) - 1
    if torch.jit.is_tracing() or targets != x.size(0):
        return x[:targets]
    return None


def is_scalar(edge_weight: Optional[Tensor]) -> bool:
    """Whether there is at most one number per edge."""
    return (
        edge_weight is None
        or edge_weight.dim() == 1
        or (edge_weight.dim() == 2 and edge_weight.size(1) == 1)
    )


def dgl_edge_weights(graph: Graph, edge_weight: Optional[Tensor]) -> Optional[Tensor]:
    """Scalar weights are flattened. DGL's edge ids are empty where the order is already right."""
    if edge_weight is None or is_matrix(graph):
        return edge_weights(graph, edge_weight)
    message = "edge_weight must have one row per edge"
    assert not differs(edge_weight.size(0), graph.col.size(0), message), message
    weights = edge_weight.flatten() if is_scalar(edge_weight) else edge_weight
    return in_csr_order(graph, weights)


def out_degrees(graph: Graph) -> Tensor:
    if graph.t_rowptr.numel() > 0:
        return row_lengths(graph.t_rowptr)
    col = graph.col.long()
    return col.new_zeros(graph.sources.size(0)).scatter_add_(0, col, torch.ones_like(col))


def require_all(holds: Tensor, message: str) -> None:
    if not torch.jit.is_scripting():
        if is_compiling() or torch.jit.is_tracing():
            return keep_check(holds.all(), message)
    if not bool(holds.all()):
        raise DGLError(message)


def require_in_edges(in_degrees: Tensor) -> None:
    require_all(
        in_degrees > 0,
        "There are 0-in-degree nodes in the graph, whose output would ignore their features. "
        "Add self-loops, or construct the layer with allow_zero_in_degree=True.",
    )
