"""PyG's global pooling, for a ``batch`` in any order."""

from typing import Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.fusion import gate


def _has_kernel(x: Tensor, batch: Tensor, least: int) -> bool:
    """Below ``least`` elements, PyG has finished before we have sorted the nodes."""
    if not torch.jit.is_scripting():
        if gate.why_not_tensor(x) or gate.why_not_now() or type(batch) not in gate.PLAIN_TENSORS:
            return False
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            least = 0  # a captured program must not depend on the node count
    ordinary = x.is_floating_point() and x.dim() >= 2 and batch.dim() == 1
    return ordinary and (least == 0 or x.numel() >= least)


def global_add_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The sum over each graph's nodes. ``batch`` gives each node's graph, of ``size`` graphs."""
    if batch is not None and _has_kernel(x, batch, 1 << 16):
        return functional.readout(x, batch, "sum", size)
    return pyg.global_add_pool(x, batch, size)


def global_mean_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The mean over each graph's nodes, and 0 for a graph without any."""
    if batch is not None and _has_kernel(x, batch, 1 << 16):
        return functional.readout(x, batch, "mean", size)
    return pyg.global_mean_pool(x, batch, size)


def global_max_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The maximum over each graph's nodes, and 0 for a graph without any."""
    if batch is not None and _has_kernel(x, batch, 0):
        return functional.readout(x, batch, "max", size)
    return pyg.global_max_pool(x, batch, size)
