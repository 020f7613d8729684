"""The dense update and its weight gradient, each differentiable through the other."""

from typing import Any, Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.activations import activated, pulled_back, unread_output
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.autograd import Gradients, node, total, varies
from frontgi_torch.ops.core.huge_pages import in_huge_pages, is_eager
from frontgi_torch.ops.core.internals import in_forward_mode
from frontgi_torch.ops.core.library import call_type, native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.layer_gradients import has_one_pass, in_one_pass

# From so many elements, a GPU has summed the columns with our kernel sooner than with torch's.
_LEAST_SUMMED = 1 << 21


class Dense(NamedTuple):
    """``activation(x @ weight.T + bias)``, where the activation is ``"none"`` or ``"relu"``."""

    weight: Tensor
    bias: Optional[Tensor] = None
    activation: str = "none"


def update(
    x: Tensor,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    spare_x: bool = False,
    ignores_unread: bool = False,
) -> Tensor:
    """Applies ``dense``, adding ``root @ root_weight.T`` before its activation.

    ``spare_x`` is for a product that the peer takes only after aggregating, so that its backward
    never reads ``x``. Then ``x`` may change before ours too, and may hold NaN in an unused row.
    ``ignores_unread`` gives only the second, where the peer reads ``x`` for another product.
    """
    return torch.ops.frontgi.update(
        x, dense.weight, root, root_weight, dense.bias, dense.activation, spare_x, ignores_unread
    )


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """``grad.T @ x``, summed in an order that the thread count does not change."""
    return torch.ops.frontgi.weight_gradient(grad, x)


def column_sums(matrix: Tensor) -> Tensor:
    if (
        cuda.is_eager_on_gpu(matrix)
        and matrix.numel() >= _LEAST_SUMMED
        and not torch.is_grad_enabled()
    ):
        return on_gpu(native._column_sums.default, matrix).to(matrix.dtype)
    # A GPU's product may round its operands to TF32.
    if cuda.is_on_gpu(matrix) or not matrix.is_cpu:
        return matrix.sum(0, dtype=matrix.dtype)
    return weight_gradient(matrix.new_ones(matrix.size(0), 1), matrix)[0]


def _product(x: Optional[Tensor], weight: Tensor) -> Optional[Tensor]:
    return None if x is None else x.to(real_dtype(x.dtype)) @ weight.to(real_dtype(x.dtype)).t()


def standard_update(
    x: Tensor, dense: Dense, root: Optional[Tensor] = None, root_weight: Any = None
) -> Tensor:
    out = total(_product(x, dense.weight), _product(root, root_weight), dense.bias)
    return activated(out, dense.activation).to(x.dtype)


def dense_of_call(call: Any) -> Dense:
    return Dense(call.weight, call.bias, call.activation)


def from_used_rows(grad: Tensor, x: Tensor) -> Tensor:
    """The weight's gradient, to which a row without a gradient adds nothing, whatever it holds."""
    # A row that is not finite would show in the product. Asking a GPU would wait for it.
    may_ask = x.is_cpu and not cuda.is_on_gpu(x) and is_eager(grad)
    if may_ask and (product := weight_gradient(grad, x)).isfinite().all():
        return product
    # Only what is not finite is dropped: a second derivative still reads the rest.
    used = (grad != 0).any(1, keepdim=True) | x.sum(1, keepdim=True).isfinite()
    return weight_gradient(grad, x.where(used, 0))


def _backward(call: Any, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    is_careful = call.spare_x or call.ignores_unread
    if call.root is None and has_one_pass(call, grad, needs, is_careful):
        found = in_one_pass(call, grad, needs, out, None)
        if not is_careful or found["weight"].isfinite().all():
            return found
    grad = pulled_back(grad, out, call.activation)
    rules = {
        "x": lambda: update(grad, Dense(call.weight.t())),
        "root": lambda: update(grad, Dense(call.root_weight.t())),
        "weight": lambda: (from_used_rows if is_careful else weight_gradient)(grad, call.x),
        "root_weight": lambda: weight_gradient(grad, call.root),
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _unread(call: Any, needs: Collection[str]) -> Collection[str]:
    readers = {"x": "weight", "weight": "x", "root": "root_weight", "root_weight": "root"}
    unread = (name for name, reader in readers.items() if reader not in needs)
    return ("bias", *unread, *unread_output(call.activation))


_recorded = node("update", call_type("update"), native.update.default, _backward, _unread)


def _split(call: Any) -> Optional[Tensor]:
    if not (call.spare_x and varies(call.weight)) or in_forward_mode():
        return None
    x = call.x
    copy = pooled(x, in_huge_pages, x).copy_(x) if x.is_cpu and is_eager(x) else x.clone()
    return _recorded(*call._replace(x=copy))


define(
    "update",
    fake=lambda call: call.x.new_empty(call.x.size(0), call.weight.size(0)),
    decompose=lambda call: standard_update(
        call.x, dense_of_call(call), call.root, call.root_weight
    ),
    backward=_backward,
    unread=_unread,
    split=_split,
    autocast=("x", "weight", "root", "root_weight"),
)


def _weight_gradient_backward(
    call: Any, out: Tensor, outer: Tensor, needs: Collection[str]
) -> Gradients:
    rules = {
        "grad": lambda: update(call.x, Dense(outer)),
        "x": lambda: update(call.grad, Dense(outer.t())),
    }
    return {name: rules[name]() for name in needs}


define(
    "weight_gradient",
    fake=lambda call: call.x.new_empty(call.grad.size(1), call.x.size(1)),
    decompose=lambda call: standard_update(call.grad.t(), Dense(call.x.t())),
    backward=_weight_gradient_backward,
)
