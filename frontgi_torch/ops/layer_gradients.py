"""All the gradients of a linear layer in one pass, where no derivative of them will be taken."""

from collections.abc import Collection
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.autograd import Gradients
from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.library import REGISTRY, native
from frontgi_torch.ops.core.tracing import is_known, is_lowering
from frontgi_torch.ops.edges import Edges

_TYPES = (torch.float32, torch.float64)
_kernel = native._layer_gradients.default


def has_one_pass(call: Any, grad: Tensor, needs: Collection[str], is_careful: bool) -> bool:
    """If it ``is_careful``, the caller looks at the weight's gradient, as only an eager call can."""
    if not ("x" in needs and "weight" in needs and grad.is_cpu and grad.dtype in _TYPES):
        return False
    if cuda.is_on_gpu(grad) or torch.is_grad_enabled():
        return False
    if not (not is_careful if is_lowering() else is_eager(grad) and type(call.x) is Tensor):
        return False
    conditions = (grad.numel() > 0, call.x.numel() > 0, grad.size(0) == call.x.size(0))
    return all(map(is_known, conditions) if is_lowering() else conditions)


def in_one_pass(
    call: Any,
    grad: Tensor,
    needs: Collection[str],
    rectified: Optional[Tensor],
    back: Optional[Edges],
) -> Gradients:
    """``back`` leads against the layer's edges. Without it, ``rectified`` may be a ReLU's output."""
    graph = (None,) * 7 if back is None else (back.rowptr, back.col, *back[6:], call.root_scale)
    found = _kernel(grad, call.x, call.weight, call.root_weight, "bias" in needs, rectified, *graph)
    named = zip(("x", "weight", "root_weight", "bias"), found, strict=True)
    return {name: gradient for name, gradient in named if name in needs}


def _fake(grad: Tensor, x: Tensor, weight: Tensor, root_weight: Any, *rest: Any) -> Any:
    outputs, inputs = weight.shape
    of_root_weight = x.new_empty(0 if root_weight is None else outputs, inputs)
    of_bias = x.new_empty(outputs if rest[0] else 0)
    return x.new_empty(x.shape), x.new_empty(weight.shape), of_root_weight, of_bias


torch.library.register_fake(_kernel, _fake, lib=REGISTRY)
