"""Reduces each target's neighbours, with the self term, bias and activation folded in."""

from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.activations import activated, pulled_back, unread_output
from frontgi_torch.ops.core.autograd import Gradients, total, varies
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edge_dot import edge_dot, row_dot
from frontgi_torch.ops.edges import (
    Edges,
    adjoint,
    edges_of_call,
    identity_edges,
    is_linear,
    linear_target_scale,
)
from frontgi_torch.ops.messages import scale_rows, standard_reduction
from frontgi_torch.ops.pick_winners import pick_winners
from frontgi_torch.ops.spared import without_unread
from frontgi_torch.ops.update import column_sums


def aggregate(
    x: Tensor,
    edges: Edges,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    bias: Optional[Tensor] = None,
    activation: str = "none",
) -> Tensor:
    """``activation(reduction + root_scale * root + bias)``.

    ``root_scale`` has one entry, or one per target. Without ``root``, it scales ``x`` itself.
    """
    return torch.ops.frontgi.aggregate(x, *edges, root, root_scale, bias, activation)


def root_rows(call: Any) -> Tensor:
    return call.x if call.root is None else call.root


def has_varying_factors(call: Any) -> bool:
    return varies(call.edge_weight, call.source_scale, call.target_scale, call.loop_weight)


def standard_neighbourhood(call: Any) -> Tensor:
    own = None if call.root_scale is None else scale_rows(root_rows(call), call.root_scale)
    return total(standard_reduction(call.x, edges_of_call(call)), own)


def _decompose(call: Any) -> Tensor:
    out = total(standard_neighbourhood(call), call.bias)
    return activated(out, call.activation).to(call.x.dtype)


def _split(call: Any) -> Optional[Tensor]:
    """Peels off what ``_backward`` leaves out: max and min, and scales beside varying weights."""
    scaled = call.source_scale is not None or call.target_scale is not None
    if is_linear(call) and not (scaled and has_varying_factors(call)):
        return None
    x = call.x
    if varies(call.source_scale) and call.loop_weight is None:
        x = without_unread(x, call.col)
    x = scale_rows(x, call.source_scale)
    unscaled = edges_of_call(call)._replace(source_scale=None, target_scale=None)
    out = aggregate(x, unscaled) if is_linear(call) else pick_winners(x, unscaled)[0]
    out = scale_rows(out, call.target_scale).to(call.x.dtype)
    root = call.root if call.root_scale is None else root_rows(call)
    if root is None and call.bias is None and call.activation == "none":
        return out
    return aggregate(out, identity_edges(out), root, call.root_scale, call.bias, call.activation)


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    grad = pulled_back(grad, out, call.activation)
    edges = edges_of_call(call)

    def of_root_scale() -> Tensor:
        per_target = row_dot(grad, root_rows(call))
        single = call.root_scale.numel() == 1
        return (column_sums(per_target[:, None]) if single else per_target).view_as(call.root_scale)

    def of_message() -> Tensor:
        return scale_rows(grad, linear_target_scale(edges, call.x)).to(grad.dtype)

    own_scale = call.root_scale if call.root is None else None
    rules = {
        "x": lambda: aggregate(grad, adjoint(edges, call.x), root_scale=own_scale),
        "edge_weight": lambda: edge_dot(of_message(), call.x, edges),
        "loop_weight": lambda: row_dot(of_message(), call.x),
        "root": lambda: scale_rows(grad, call.root_scale),
        "root_scale": of_root_scale,
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _unread(call: Any, needs: Collection[str]) -> Collection[str]:
    reads_root = "root_scale" in needs
    reads_x = "edge_weight" in needs or "loop_weight" in needs or (reads_root and call.root is None)
    rows = ("x",) * (not reads_x) + ("root",) * (not reads_root)
    return ("bias", *rows, *unread_output(call.activation))


define(
    "aggregate",
    fake=lambda call: call.x.new_empty(call.rowptr.size(0) - 1, call.x.size(1)),
    decompose=_decompose,
    backward=_backward,
    unread=_unread,
    split=_split,
)
