"""PyG's global pooling, for a ``batch`` in any order."""

from typing import Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate
from frontgi_torch.graph.checks import is_surely
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.tracing import is_compiling

#: The most nodes that a GPU groups in one launch, which itself skips the sort if they are in order.
MOST_IN_ONE_LAUNCH = 1 << 15


def _has_kernel(x: Tensor, batch: Tensor, least: int) -> bool:
    """Below ``least`` elements, PyG has finished before we have sorted the nodes."""
    if not torch.jit.is_scripting():
        if gate.why_not_tensor(x) or gate.why_not_now() or type(batch) not in gate.PLAIN_TENSORS:
            return False
        if is_compiling() or torch.jit.is_tracing():
            least = 0  # a captured program must not depend on the node count
        if not torch.jit.is_tracing() and is_surely(batch.numel(), 1):  # PyG broadcasts it
            return False
    ordinary = x.is_floating_point() and x.dim() >= 2 and batch.dim() == 1
    return ordinary and (least == 0 or x.numel() >= least)


def _pooled(x: Tensor, batch: Tensor, reduce: str, size: Optional[int]) -> Tensor:
    """Without ``size`` the host waits for the GPU anyway, and learns at once if ``batch`` is sorted."""
    if not torch.jit.is_scripting():
        if size is None and cuda.is_eager_on_gpu(batch) and len(batch) > MOST_IN_ONE_LAUNCH:
            highest, descends = torch.stack([batch.max(), (batch[1:] < batch[:-1]).any()]).tolist()
            return functional.readout(x, batch, reduce, highest + 1, not descends)
    return functional.readout(x, batch, reduce, size)


def global_add_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The sum over each graph's nodes. ``batch`` gives each node's graph, of ``size`` graphs."""
    if batch is not None and _has_kernel(x, batch, 1 << 16):
        return _pooled(x, batch, "sum", size)
    return pyg.global_add_pool(x, batch, size)


def global_mean_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The mean over each graph's nodes, and 0 for a graph without any."""
    if batch is not None and _has_kernel(x, batch, 1 << 16):
        return _pooled(x, batch, "mean", size)
    return pyg.global_mean_pool(x, batch, size)


def global_max_pool(x: Tensor, batch: Optional[Tensor], size: Optional[int] = None) -> Tensor:
    """The maximum over each graph's nodes, and 0 for a graph without any."""
    if batch is not None and _has_kernel(x, batch, 0):
        return _pooled(x, batch, "max", size)
    return pyg.global_max_pool(x, batch, size)
