"""Reduces a dense network over the edges, where its first linear layer has been applied per node.

That layer's result on an edge is ``at_source[j] + at_target[i]``.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from frontgi_torch import functional, ops
from frontgi_torch.drop_ins import running
from frontgi_torch.drop_ins.network import NetworkPart
from frontgi_torch.functional import Dense, Edges, messaging
from frontgi_torch.functional.by_row import multiplies_in_float16
from frontgi_torch.graph import Graph
from frontgi_torch.ops import Message
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.tracing import is_plain_call
from frontgi_torch.ops.spared import without_unread


class Ends(NamedTuple):
    at_source: Tensor
    at_target: Tensor


def _only_rises(step: NetworkPart) -> bool:
    return step.kind == "relu" or (step.kind in ("leaky_relu", "elu") and step.number >= 0)


def _is_foldable_norm(step: NetworkPart, width: int, edge_count: int) -> bool:
    """Its statistics are found here only in a program that is simply running."""
    if step.kind != "norm" or step.module.num_features != width:
        return False
    norm = step.module
    if not norm.training and norm.running_mean is not None and norm.running_var is not None:
        return True
    return is_plain_call() and not internals.in_transform() and edge_count > 1


def keeps_statistics(steps: list[NetworkPart]) -> bool:
    """Whether it may collapse around a batch norm in training, as it does only in an eager call."""
    is_normed = len(steps) > 1 and steps[1].kind == "norm" and steps[1].module.training
    return is_normed and all(map(_only_rises, steps[2:]))


def collapses(
    steps: list[NetworkPart], x: Tensor, edge_count: int, reduce: str, width: int
) -> bool:
    """Whether the reduction commutes with ``steps``, so that they too can run per node.

    The two ends' products nearly cancel far from the origin, so they need a wider type than ``x``.
    """
    if x.dtype == torch.float64:
        return False
    if steps and _is_foldable_norm(steps[0], width, edge_count):
        steps = steps[1:]
    return all(map(_only_rises, steps)) if reduce in ("max", "min") else not steps


def _keep_statistics(norm: Any, mean: Tensor, variance: Tensor, rows: int) -> None:
    """Like torch's kernel, this leaves the version counters, or an earlier call's backward would raise."""
    if norm.batches is not None:
        norm.batches.add_(1)
    if norm.mean is not None and norm.variance is not None:
        for kept, found in ((norm.mean, mean), (norm.variance, variance * (rows / (rows - 1)))):
            kept.data.copy_(kept.double().lerp(found, norm.momentum))


def _normed_reduction(module: Any, ends: Ends, edges: Edges, reduce: str) -> Tensor:
    """The reduction of a batch norm over the edges. It keeps the module's statistics too."""
    sums, squares, most, least = messaging.statistics(
        ends.at_source, edges, Message(), ends.at_target
    )
    norm, count = running.batch_norm_step(module), edges.col.size(0)
    mean, variance = norm.mean, norm.variance
    if norm.kind == "batch_norm":
        mean = sums.sum(0) / count
        variance = (squares.sum(0) / count - mean.square()).clamp(min=0)
        _keep_statistics(norm, mean.detach(), variance.detach(), count)
    assert mean is not None and variance is not None
    scale = (variance.double() + norm.number).rsqrt()
    scale = scale if norm.weight is None else scale * norm.weight
    shift = -mean * scale if norm.bias is None else norm.bias - mean * scale

    degree = messaging.degrees(edges, sums)
    if reduce in ("max", "min"):
        chosen = torch.where(scale >= 0 if reduce == "max" else scale <= 0, most, least)
    else:
        chosen = sums / degree.clamp(min=1)
    out = torch.addcmul(shift, chosen, scale)
    return out * degree if reduce == "sum" else out.masked_fill(degree == 0, 0)


def per_node(
    steps: list[NetworkPart], ends: Ends, graph: Graph, reduce: str, dtype: torch.dtype
) -> Tensor:
    """For steps that collapse, and ends in float64. No tensor has a row for each edge."""
    edges = messaging.structure_of(graph)
    if steps and steps[0].kind == "norm":
        steps, out = steps[1:], _normed_reduction(steps[0].module, ends, edges, reduce)
    else:
        out = messaging.reduced(ends.at_source, edges, Message(), [reduce], ends.at_target)[0]
    return running.run(steps, out.to(dtype))  # these activations keep the 0 of a node without edges


def differences(source: Tensor, target: Tensor, edge_index: Tensor) -> Tensor:
    """``source[j] - target[i]`` for each edge, in one pass. The edges must have been checked."""
    col = torch.stack([edge_index[0], edge_index[1] + source.size(0)], 1).flatten()
    rowptr = torch.arange(edge_index.size(1) + 1, device=col.device) * 2
    return ops.aggregate(torch.cat([source, -target]), Edges(rowptr, col))


def in_float64(x: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``, for the rows that ``index`` names.

    ``weight`` is in float64 already, so that the ends' gradients of it cancel before they are rounded.
    """
    return functional.linear(without_unread(x, index).double(), Dense(weight))


def product_dtype(x: Tensor) -> torch.dtype:
    """The dtype of the peer's linear layer on ``x``."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def first_linear(steps: list[NetworkPart], x: Tensor, inputs: int) -> Any:
    """The first step's module, if it is a linear layer that may be taken apart, or else None."""
    if not steps or steps[0].kind != "linear" or multiplies_in_float16(x):
        return None
    return steps[0].module if steps[0].module.weight.size(1) == inputs else None
