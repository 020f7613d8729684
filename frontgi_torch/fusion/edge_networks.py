"""Reduces a dense network over the edges, where its first linear layer has been applied per node.

That layer's result on an edge is ``at_source[j] + at_target[i]``.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from frontgi_torch import functional, messaging, ops
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.fusion import epilogues, running
from frontgi_torch.fusion.network import Step
from frontgi_torch.graph import Graph
from frontgi_torch.ops import Message, standard


class Ends(NamedTuple):
    at_source: Tensor
    at_target: Tensor


def _only_rises(step: Step) -> bool:
    return step.kind == "relu" or (step.kind in ("leaky_relu", "elu") and step.number >= 0)


def _is_foldable_norm(step: Step, width: int, edge_count: int) -> bool:
    """Its statistics are found here only in a program that is simply running."""
    if step.kind != "norm" or step.module.num_features != width:
        return False
    norm = step.module
    if not norm.training and norm.running_mean is not None and norm.running_var is not None:
        return True
    return functional.is_plain_call() and edge_count > 1


def collapses(steps: list[Step], edge_count: int, reduce: str, width: int) -> bool:
    """Whether the reduction commutes with ``steps``, so that they too can run per node."""
    if steps and _is_foldable_norm(steps[0], width, edge_count):
        steps = steps[1:]
    return all(map(_only_rises, steps)) if reduce in ("max", "min") else not steps


def _moments_over_edges(ends: Ends, edges: Edges) -> tuple[Tensor, Tensor]:
    """The mean and variance, in float64 because the two ends' shares may nearly cancel."""
    source, target = ends.at_source.double(), ends.at_target.double()
    count, received = edges.col.size(0), messaging.degrees(edges, target)
    sent = standard.count_into(edges.col.long(), len(source)).double().unsqueeze(1)
    mean = (sent.t() @ source + received.t() @ target)[0] / count
    target = target - mean
    own = sent.t() @ source.square() + received.t() @ target.square()
    squares = own[0] + 2 * (target * ops.aggregate(source, edges)).sum(0)
    return mean, (squares / count).clamp(min=0)


def _scale_and_shift(module: Any, ends: Ends, edges: Edges) -> tuple[Tensor, Tensor]:
    """What a batch norm over the edges does to each column. It keeps the module's statistics too."""
    norm = epilogues.arguments_of(module)
    if (batches := epilogues.batches_of(module)) is not None:
        batches.add_(1)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, variance = _moments_over_edges(ends, edges)
        epilogues.keep_statistics(norm, mean.detach(), variance.detach(), edges.col.size(0))
    assert mean is not None and variance is not None
    dtype = torch.promote_types(ends.at_source.dtype, torch.float32)
    scale = (variance.to(dtype) + norm.eps).rsqrt()
    scale = scale if norm.weight is None else scale * norm.weight
    shift = -mean.to(dtype) * scale
    return scale, shift if norm.bias is None else shift + norm.bias


def per_node(
    steps: list[Step], ends: Ends, graph: Graph, reduce: str, dtype: torch.dtype
) -> Tensor:
    """For steps that collapse. No tensor has a row for each edge."""
    edges, (source, target) = messaging.structure_of(graph), ends
    if steps and steps[0].kind == "norm":
        scale, shift = _scale_and_shift(steps[0].module, ends, edges)
        steps, source, target = steps[1:], source * scale, torch.addcmul(shift, target, scale)
    out = messaging.reduced(source, edges, Message(), [reduce], target)[0].to(dtype)
    return running.run(steps, out)  # these activations keep the 0 of a node without edges


def on_edges(ends: Ends, edge_index: Tensor) -> Tensor:
    """A row for each edge, in one pass. The edges must have been checked."""
    col = torch.stack([edge_index[0], edge_index[1] + ends.at_source.size(0)], 1).flatten()
    rowptr = torch.arange(edge_index.size(1) + 1, device=col.device) * 2
    return ops.aggregate(torch.cat(ends), Edges(rowptr, col))


def in_float64(x: Tensor, weight: Tensor) -> Tensor:
    """``x @ weight.T``. The difference of two such rows is as exact as that of two rows of ``x``."""
    return functional.linear(x.double(), Dense(weight.double()))


def without_unused(rows: Tensor, index: Tensor) -> Tensor:
    """With zeros in the rows that no edge names, whose NaN the peer's gradients would not see."""
    return rows.masked_fill((standard.count_into(index.long(), rows.size(0)) == 0).unsqueeze(1), 0)


def first_linear(steps: list[Step], x: Tensor, inputs: int) -> Any:
    """The first step's module, if it is a linear layer that may be taken apart, or else None."""
    if not steps or steps[0].kind != "linear" or functional.multiplies_in_float16(x):
        return None
    return steps[0].module if steps[0].module.weight.size(1) == inputs else None
