"""The fused operator: each tile of aggregated rows is multiplied while it is still in cache."""

from collections import namedtuple
from typing import Any, Collection, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.activations import pulled_back, unread_output
from frontgi_torch.ops.aggregate import (
    aggregate,
    has_varying_factors,
    root_rows,
    standard_neighbourhood,
)
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.autograd import Gradients, node, varies
from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.internals import in_forward_mode
from frontgi_torch.ops.core.library import call_type
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import Edges, adjoint, edges_of_call, is_linear
from frontgi_torch.ops.layer_gradients import has_one_pass, in_one_pass
from frontgi_torch.ops.update import (
    Dense,
    column_sums,
    dense_of_call,
    from_used_rows,
    standard_update,
    update,
    weight_gradient,
)


def aggregate_update(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    second: Optional[Dense] = None,
    spare_x: bool = False,
) -> Tensor:
    """``second(update(aggregate(x, edges, root, root_scale), dense, root, root_weight))``.

    With ``spare_x``, backward reads the aggregate in place of ``x``, as a peer that aggregates first.
    """
    second_weight: Optional[Tensor] = None
    second_bias: Optional[Tensor] = None
    second_activation = "none"
    if second is not None:
        second_weight, second_bias, second_activation = second
    return torch.ops.frontgi.aggregate_update(
        x, *edges, root, root_scale, dense.weight, root_weight, dense.bias, dense.activation,
        second_weight, second_bias, second_activation, spare_x,
    )  # fmt: skip


def _dense_layers(call: Any, aggregated: Tensor, apply: Any = update) -> Tensor:
    root = None if call.root_weight is None else root_rows(call)
    first = (aggregated, dense_of_call(call), root, call.root_weight)
    if call.second_weight is None:
        return apply(*first)
    hidden = pooled(aggregated, apply, *first)
    return apply(hidden, Dense(call.second_weight, call.second_bias, call.second_activation))


def _pulls_back_cheaply(call: Any) -> bool:
    """Whether backward may pull the output's gradient back along the edges, and multiply after.

    That is a loss if the output is the wider side, or if there are more sources than targets. In
    float16 it could overflow where the peer's order does not.
    """
    return (
        is_linear(call)
        and call.x.requires_grad
        and call.x.dtype != torch.float16
        and call.root is None
        and (call.x.size(0) >= call.rowptr.size(0)) is not True  # a symbolic size adds no guard
        and call.second_weight is None
        and call.weight.dim() == 2
        and call.weight.size(0) <= call.weight.size(1)
        and not (in_forward_mode() or has_varying_factors(call) or varies(call.root_scale))
    )


def _split(call: Any) -> Optional[Tensor]:
    """Stays fused where backward can work from ``x`` at no cost, and stores the aggregate elsewhere."""
    pulls_back = _pulls_back_cheaply(call)
    if pulls_back and (not (call.spare_x and varies(call.weight)) or varies(call.root_weight)):
        return None
    root = None if call.root_scale is None else call.root
    aggregated = pooled(call.x, aggregate, call.x, edges_of_call(call), root, call.root_scale)
    return _from_aggregate(aggregated, *call) if pulls_back else _dense_layers(call, aggregated)


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    grad = pulled_back(grad, out, call.activation)
    back = adjoint(edges_of_call(call), call.x)
    if has_one_pass(call, grad, needs, call.spare_x):
        found = in_one_pass(call, grad, needs, None, back)
        if not call.spare_x or found["weight"].isfinite().all():
            return found
    pulled = aggregate(grad, back, root_scale=call.root_scale)
    root = (None, None) if call.root_weight is None else (grad, call.root_weight.t())
    rules = {
        "x": lambda: update(pulled, Dense(call.weight.t()), *root),
        "weight": lambda: (from_used_rows if call.spare_x else weight_gradient)(pulled, call.x),
        "root_weight": lambda: weight_gradient(grad, call.x),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _unread(call: Any, needs: Collection[str]) -> Collection[str]:
    reads_x = "weight" in needs or "root_weight" in needs
    weights = () if "x" in needs else ("weight", "root_weight")
    return ("bias", *weights, *("x",) * (not reads_x), *unread_output(call.activation))


def _backward_from_aggregate(
    call: Any, out: Tensor, grad: Tensor, needs: Collection[str]
) -> Gradients:
    """Here it is backward that is fused, so the step moves as many bytes as with ``_backward``.

    The gradient of ``x`` goes straight to it, and the aggregate gets none.
    """
    grad = pulled_back(grad, out, call.activation)
    back = adjoint(edges_of_call(call), call.x)
    root_weight = None if call.root_weight is None else call.root_weight.t()
    rules = {
        "x": lambda: aggregate_update(
            grad, back, Dense(call.weight.t()), None, call.root_scale, root_weight
        ),
        "weight": lambda: weight_gradient(grad, call.aggregated),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs if name != "aggregated"}


_Call = call_type("aggregate_update")
_Stored: Any = namedtuple("_Stored", ["aggregated", *_Call._fields])  # type: ignore[misc]
_from_aggregate = node(
    "update_from_aggregate",
    _Stored,
    lambda *args: _dense_layers(_Stored._make(args), args[0]),
    _backward_from_aggregate,
    lambda call, needs: ("x", "bias", *unread_output(call.activation)),
)


def _multiply_first(*args: Any) -> Tensor:
    call = _Call._make(args)
    product = pooled(call.x, update, call.x, Dense(call.weight))
    has_root = call.root_weight is not None
    own = pooled(call.x, update, call.x, Dense(call.root_weight)) if has_root else None
    one = None if own is None else own.new_ones(1)
    return aggregate(product, edges_of_call(call), own, one, call.bias, call.activation)


_multiplied_first = node("aggregate_update", _Call, _multiply_first, _backward, _unread)


def can_share_backward(x: Tensor, edges: Edges, weight: Tensor) -> bool:
    """Whether ``multiplied_first`` may serve, which is for training eagerly on the CPU."""
    return (
        is_eager(x)
        and (x.is_cpu and not cuda.is_on_gpu(x) and x.dim() == 2 and x.element_size() >= 4)
        and (torch.is_grad_enabled() and weight.requires_grad)
        and not (torch.is_autocast_enabled("cpu") or has_varying_factors(edges))
        and is_linear(edges)
    )


def multiplied_first(
    x: Tensor, edges: Edges, dense: Dense, root_weight: Optional[Tensor] = None
) -> Tensor:
    """``aggregate_update`` for a weight that narrows, so that its products come before the gather.

    It has the same backward, which takes one pass where its three operators would take five. That
    reads ``x``. Beside a root weight, NaN in a row that no edge reads stays out of the other's gradient.
    """
    first = (dense.weight, root_weight, dense.bias, dense.activation)
    return _multiplied_first(x, *edges, None, None, *first, None, None, "none", varies(root_weight))


def _fake(call: Any) -> Tensor:
    last_weight = call.weight if call.second_weight is None else call.second_weight
    return call.x.new_empty(call.rowptr.size(0) - 1, last_weight.size(0))


def _decompose(call: Any) -> Tensor:
    return _dense_layers(call, standard_neighbourhood(call), standard_update).to(call.x.dtype)


define(
    "aggregate_update",
    fake=_fake,
    decompose=_decompose,
    backward=_backward,
    unread=_unread,
    split=_split,
    autocast=("x", "root", "weight", "root_weight", "second_weight"),
)
