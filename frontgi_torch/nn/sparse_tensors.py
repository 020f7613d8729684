"""Reads a ``torch_sparse.SparseTensor``, which PyG treats otherwise than a sparse matrix of torch's.

Some layers ignore its values. Those that add loops replace its diagonal, and keep repeated entries.
"""

from typing import Any

import torch

from frontgi_torch.drop_ins import gate
from frontgi_torch.graph import Graph
from frontgi_torch.ops import standard


def why_not_values(adj_t: Any) -> str:
    if (values := adj_t.storage.value()) is None:
        return ""
    why = gate.why_not_tensor(values) or ("is not a vector" if values.dim() != 1 else "")
    return why and f"the value of its SparseTensor {why}"


def as_edge_list(adj_t: Any) -> Graph:
    """The graph of a ``SparseTensor``, without its values."""
    rowptr, col, _ = adj_t.csr()
    absent = col.new_empty(0)
    return Graph._make((rowptr, col, *[absent] * 5, col.new_empty((adj_t.sparse_size(1), 0))))


def as_matrix(adj_t: Any, without_diagonal: bool = False) -> Graph:
    graph, values = as_edge_list(adj_t), adj_t.storage.value()
    if values is None:
        values = graph.col.new_ones(1, dtype=torch.float32).expand_as(graph.col)
    if without_diagonal:
        values = values.masked_fill(torch.eq(*standard.ends(graph.rowptr, graph.col)), 0)
    return graph._replace(value=values)
