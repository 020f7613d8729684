"""Reads torch's sparse matrices as PyG does. All of it can be scripted."""

from typing import Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph.checks import require_all
from frontgi_torch.ops import standard
from frontgi_torch.ops.core.tracing import is_plain_call


def by_target(adj_t: Tensor) -> Tuple[Tensor, Tensor, Tensor, Tensor]:
    """``rowptr``, ``col``, each entry's place in the matrix if that is another, and the values.

    No order is assumed, since PyG marks any COO matrix that it meets as coalesced.
    """
    if adj_t.layout == torch.sparse_csr:
        col = adj_t.col_indices()
        return adj_t.crow_indices(), col, col.new_empty(0), adj_t.values()
    if adj_t.layout == torch.sparse_csc:
        target, source = standard.ends(adj_t.ccol_indices(), adj_t.row_indices())
        entries = torch.stack([target, source])
    else:
        adj_t = adj_t.to_sparse().coalesce()
        entries = adj_t.indices()
    targets, sources = entries.new_empty((adj_t.size(0), 0)), entries.new_empty((adj_t.size(1), 0))
    rowptr, col, place = ops.build_csr(entries, sources, targets, True, True)
    return rowptr, col, place, adj_t.values().index_select(0, place)


def is_canonical(rowptr: Tensor, col: Tensor, sources: int) -> bool:
    """Whether it needs no merging. A captured program cannot merge, and raises where it should."""
    source, target = standard.ends(rowptr, col)
    key = target * sources + source
    if is_plain_call():
        return bool((key[1:] > key[:-1]).all())
    key = key.sort()[0]
    require_all(key[1:] > key[:-1], "adj_t repeats an entry; coalesce it before making the Graph")
    return True


def merged(rowptr: Tensor, col: Tensor, value: Tensor, sources: int) -> Tensor:
    """The matrix with its repeated entries added up."""
    source, target = standard.ends(rowptr, col)
    entries, size = torch.stack([target, source]), [rowptr.size(0) - 1, sources]
    return torch.sparse_coo_tensor(entries, value, size).coalesce()
