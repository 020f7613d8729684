"""Reduces the messages of a layer that has no drop-in, where they have a form that the kernels know."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import by_row, messaging
from frontgi_torch.graph import Graph, in_csr_order
from frontgi_torch.ops import Message
from frontgi_torch.ops.difference_sum import difference_sum
from frontgi_torch.ops.spared import spared


class Form(NamedTuple):
    """``scale * activation(x_j + edge)``, or with ``x_j * edge``. Or else ``x_j - own_i``."""

    edge: Optional[Tensor] = None  # a number for each run of adjacent columns
    multiplies: bool = False
    activation: str = "none"
    alpha: float = 0.0
    scale: Optional[Tensor] = None  # a number for each edge
    own: Optional[Tensor] = None


def reduced(
    x: Tensor, graph: Graph, form: Form, names: list[str], dtype: torch.dtype
) -> list[Tensor]:
    """``names`` are among ``"sum"``, ``"squares"``, ``"max"`` and ``"min"``."""
    rows = x.flatten(1).to(dtype)
    if form.own is None:
        outs = _of_messages(rows, graph, form, names)
    else:
        outs = _of_differences(rows, form.own.flatten(1), messaging.structure_of(graph), names)
    if x.dim() == 2:
        return outs
    return [by_row.reshaped(out, [out.size(0), *x.shape[1:]]) for out in outs]


def _of_differences(x: Tensor, own: Tensor, edges: ops.Edges, names: list[str]) -> list[Tensor]:
    if names != ["sum"]:
        return messaging.reduced(x, edges, Message(), names, -own)
    # Subtracting before summing keeps the precision of points that are far from the origin.
    minus = messaging.degrees(edges, x).new_full([1], -1).expand(edges.col.size(0))
    negated = edges._replace(edge_weight=minus)
    return [difference_sum(own.to(minus.dtype), x.to(minus.dtype), negated).to(x.dtype)]


def _of_messages(x: Tensor, graph: Graph, form: Form, names: list[str]) -> list[Tensor]:
    edges = messaging.structure_of(graph)
    edge = None if form.edge is None else form.edge.flatten(1)
    scale = None if form.scale is None else form.scale.flatten()
    is_product = form.multiplies and form.activation == "none"
    if edge is not None and is_product and scale is not None:
        if scale.requires_grad or edge.size(1) < x.size(1):
            edge, scale = edge * scale[:, None], None
    if edge is not None and edge.size(1) < x.size(1):
        if is_product and names == ["sum"]:
            return [ops.head_sum(spared(x), in_csr_order(graph, edge), edges)]
        edge = edge.repeat_interleave(x.size(1) // edge.size(1), 1)
    message = Message(
        None if edge is None else spared(edge.to(x.dtype)),
        None if edge is None else messaging.given_order(graph),
        form.multiplies,
        activation=form.activation,
        alpha=form.alpha,
        scale=None if scale is None else in_csr_order(graph, scale),
    )
    return messaging.reduced(x, edges, message, names)
