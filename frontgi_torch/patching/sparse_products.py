"""``torch.sparse.mm`` of a sparse and a dense matrix. It is replaced in torch's dispatcher, so scripted
code, and names that have been imported, get it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional.epilogues import is_ordinary
from frontgi_torch.graph.shared import shared_matrix
from frontgi_torch.ops.core import internals

# Autograd's keys serve most calls, and the others those in inference mode.
_KEYS = [
    f"{kind}{device}" for kind in ("Autograd", "Sparse", "SparseCsr") for device in ("CPU", "CUDA")
]


def _is_plain(matrix: Tensor, x: Tensor, reduce: str) -> bool:
    """Torch gives a matrix that is trained a gradient of its own layout."""
    layouts = (torch.sparse_csr,) if reduce else (torch.sparse_csr, torch.sparse_coo)
    return (
        type(matrix) in (Tensor, torch.nn.Parameter)
        and matrix.layout in layouts
        and (matrix.dim(), matrix.dense_dim(), x.dim()) == (2, 0, 2)
        and (matrix.dtype, matrix.device, matrix.size(1)) == (x.dtype, x.device, x.size(0))
        and reduce in ("", "sum", "mean")
        and not (matrix.requires_grad or torch.is_autocast_enabled(x.device.type))
        and not internals.count_dispatch_modes()
        and is_ordinary(x)
    )


@internals.never_compiled
def _product(op: Any, matrix: Tensor, x: Tensor, *reduce: str) -> Tensor:
    if not _is_plain(matrix, x, "".join(reduce)):
        return internals.by_its_parts(op, matrix, x, *reduce)
    return functional.propagate(
        x, functional.plain_edges(shared_matrix(matrix), "".join(reduce) or "sum")
    )


@contextmanager
def _in_dispatcher() -> Iterator[None]:
    with internals.scoped_library("aten", "IMPL") as library:
        for op in (internals.sparse_product.default, internals.sparse_product.reduce):
            for key in _KEYS:
                library.impl(op, partial(_product, op), key)
        yield


def patches() -> Iterator[Any]:
    yield _in_dispatcher()
