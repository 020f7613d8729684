"""The dense update and its weight gradient, each differentiable through the other."""

from typing import Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.huge_pages import in_huge_pages, wants_huge_pages
from frontgi_torch.ops.rules import (
    Gradients,
    register_autocast,
    register_derivatives,
    register_shapes,
    total,
)


class Dense(NamedTuple):
    """``activation(x @ weight.T + bias)``, where the activation is ``"none"`` or ``"relu"``."""

    weight: Tensor
    bias: Optional[Tensor] = None
    activation: str = "none"


def update(
    x: Tensor, dense: Dense, root: Optional[Tensor] = None, root_weight: Optional[Tensor] = None
) -> Tensor:
    """Applies ``dense``, adding ``root @ root_weight.T`` before its activation."""
    return torch.ops.frontgi.update(
        x, dense.weight, root, root_weight, dense.bias, dense.activation
    )


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """``grad.T @ x``, summed in an order that the thread count does not change."""
    return torch.ops.frontgi.weight_gradient(grad, x)


def column_sums(matrix: Tensor) -> Tensor:
    return weight_gradient(matrix.new_ones(matrix.size(0), 1), matrix)[0]


def through_activation(change: Tensor, out: Tensor, activation: str) -> Tensor:
    """A gradient or tangent on the other side of the activation that gave ``out``."""
    roomy = not torch.is_grad_enabled() and wants_huge_pages(change)
    if activation == "relu":
        into = {"grad_input": in_huge_pages(change)} if roomy else {}
        return torch.ops.aten.threshold_backward(change, out, 0, **into)
    if roomy and not change.is_contiguous():
        return in_huge_pages(change).copy_(change)
    return change.contiguous()  # once, rather than in each operator that reads it


class _Update(NamedTuple):
    x: Tensor
    weight: Tensor
    root: Tensor
    root_weight: Tensor
    bias: Tensor
    activation: str


def _update_backward(call: _Update, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    grad = through_activation(grad, out, call.activation)
    rules = {
        "x": lambda: update(grad, Dense(call.weight.t())),
        "root": lambda: update(grad, Dense(call.root_weight.t())),
        "weight": lambda: weight_gradient(grad, call.x),
        "root_weight": lambda: weight_gradient(grad, call.root),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _product(x: Optional[Tensor], weight: Optional[Tensor]) -> Optional[Tensor]:
    return None if x is None or weight is None else update(x, Dense(weight))


def _update_jvp(call: _Update, out: Tensor, tangent: _Update) -> Tensor:
    change = total(
        _product(tangent.x, call.weight),
        _product(call.x, tangent.weight),
        _product(tangent.root, call.root_weight),
        _product(call.root, tangent.root_weight),
        None if tangent.bias is None else tangent.bias.to(out.dtype).expand_as(out),
    )
    return through_activation(change, out, call.activation)


def _update_unread(call: _Update, needs: Collection[str]) -> Collection[str]:
    read = {
        "x": "weight" in needs,
        "root": "root_weight" in needs,
        "out": call.activation == "relu",
    }
    return [name for name, is_read in read.items() if not is_read]


register_shapes("update", lambda x, weight, *_: x.new_empty(x.size(0), weight.size(0)))
register_derivatives("update", _Update, _update_backward, _update_jvp, _update_unread)
register_autocast("update", _Update, ("x", "weight", "root", "root_weight"))


class _WeightGradient(NamedTuple):
    grad: Tensor
    x: Tensor


def _weight_gradient_backward(
    call: _WeightGradient, out: Tensor, outer: Tensor, needs: Collection[str]
) -> Gradients:
    rules = {
        "grad": lambda: update(call.x, Dense(outer)),
        "x": lambda: update(call.grad, Dense(outer.t())),
    }
    return {name: rules[name]() for name in needs}


def _weight_gradient_jvp(call: _WeightGradient, out: Tensor, tangent: _WeightGradient) -> Tensor:
    return total(
        None if tangent.grad is None else weight_gradient(tangent.grad, call.x),
        None if tangent.x is None else weight_gradient(call.grad, tangent.x),
    )


register_shapes("weight_gradient", lambda grad, x: x.new_empty(grad.size(1), x.size(1)))
register_derivatives(
    "weight_gradient",
    _WeightGradient,
    _weight_gradient_backward,
    _weight_gradient_jvp,
    lambda call, needs: ("out",),
)
