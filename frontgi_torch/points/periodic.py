"""Neighbour lists under periodic boundaries."""

from typing import Any, List, Optional, Tuple, Union

import numpy as np
import torch
from torch import Tensor

from frontgi_torch import ops


def _as_tensor(name: str, value: Any, device: Any) -> Any:
    if isinstance(value, (Tensor, bool)):
        return value
    try:  # the copy serves a reversed or read-only array
        return torch.as_tensor(np.array(value), device=device)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a tensor or an array of numbers: {error}") from None


def _flags(pbc: Union[bool, List[bool], Tensor], like: Tensor) -> Tensor:
    if isinstance(pbc, Tensor):
        return pbc.to(like.device, torch.bool)
    if isinstance(pbc, bool):
        return torch.tensor([pbc, pbc, pbc], dtype=torch.bool, device=like.device)
    return torch.tensor(pbc, dtype=torch.bool, device=like.device)


def periodic_radius_graph(
    pos: Tensor,
    r: float,
    cell: Tensor,
    pbc: Union[bool, List[bool], Tensor] = True,
    batch: Optional[Tensor] = None,
) -> Tuple[Tensor, Tensor]:
    """Every pair for which ``pos[source] - pos[target] + shifts @ cell`` is shorter than ``r``.

    An atom pairs with its own images, but not with itself.

    Args:
        pos: ``[atoms, 3]``. The atoms need not lie inside their cell.
        r: the radius, which may be larger than the cell.
        cell: ``[3, 3]`` with a lattice vector in each row, or ``[graphs, 3, 3]``.
        pbc: which axes are periodic: one flag, three, or ``[graphs, 3]``.
        batch: each atom's graph, in any order.

    Returns:
        ``edge_index``, ``[2, edges]`` by ascending target, and ``shifts``, ``[edges, 3]``. The shifts
        are whole numbers, in float64 if ``cell`` is, and otherwise in float32.
    """
    if not torch.jit.is_scripting():  # ASE gives arrays
        pos = _as_tensor("pos", pos, "cpu")
        cell, pbc = _as_tensor("cell", cell, pos.device), _as_tensor("pbc", pbc, pos.device)
        batch = None if batch is None else _as_tensor("batch", batch, pos.device)
    flags = _flags(pbc, pos)
    flags = flags.expand(3) if flags.dim() == 0 else flags
    if cell.dim() not in [2, 3] or cell.size(-1) != 3 or cell.size(-2) != 3:
        raise RuntimeError(f"cell must be [3, 3] or [graphs, 3, 3], but it is {list(cell.shape)}")
    if flags.dim() > 2 or flags.size(-1) != 3:
        raise RuntimeError(f"pbc must be a flag, [3] or [graphs, 3], but it is {list(flags.shape)}")
    pos = pos if pos.is_floating_point() else pos.double()
    cell = cell if cell.is_floating_point() else cell.to(pos.dtype)
    cells = cell.detach().reshape(-1, 9)
    return ops.periodic_edges(pos.detach(), cells, flags.reshape(-1, 3), batch, float(r))
