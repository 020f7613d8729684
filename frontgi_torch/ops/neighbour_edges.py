"""A neighbour search whose result is an edge list, without padding."""

from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.rules import register_shapes


def neighbour_edges(
    x: Tensor,
    queries: Optional[Tensor],
    batch: Optional[Tensor],
    query_batch: Optional[Tensor],
    k: int,
    radius: float,
    loop: bool,
    cosine: bool,
    neighbour_first: bool,
) -> Tensor:
    """``[2, edges]``: for each query in turn, its nearest ``k`` that are closer than ``radius``."""
    return torch.ops.frontgi.neighbour_edges(
        x, queries, batch, query_batch, k, radius, loop, cosine, neighbour_first, "auto"
    )


def _fake(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


register_shapes("neighbour_edges", _fake)
