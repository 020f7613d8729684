"""Runs of equal values in sorted vectors, such as the graphs of a batch. All of it can be scripted."""

from typing import Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.graph.checks import differs


def require_one_each(name: str, vector: Tensor, rows: Tensor) -> None:
    if vector.dim() != 1 or differs(vector.size(0), rows.size(0), f"{name} needs one entry a row"):
        raise RuntimeError(
            f"{name} must have shape [{rows.size(0)}], but it has {list(vector.shape)}"
        )


def require_ids(name: str, ids: Tensor, rows: Tensor) -> None:
    require_one_each(name, ids, rows)
    if ids.is_floating_point() or ids.is_complex():
        raise RuntimeError(f"{name} must hold integers")


def begins_run(values: Tensor) -> Tensor:
    return (values != values.roll(1)) | (torch.arange(values.size(0), device=values.device) == 0)


def by_graph(batch: Tensor, order: Optional[Tensor] = None) -> Tuple[Tensor, Tensor]:
    """The rows graph by graph, within each in ``order``, and the splits between the graphs there are."""
    graphs, places = (batch if order is None else batch[order]).sort(stable=True)
    starts = begins_run(graphs).nonzero()[:, 0]
    splits = torch.cat([starts, torch.ones_like(places).sum(0, keepdim=True)])
    return (places if order is None else order[places]), splits
