"""All the gradients of a linear layer in one pass, where no derivative of them will be taken."""

from collections.abc import Collection
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops import cuda
from frontgi_torch.ops.autograd import Gradients
from frontgi_torch.ops.edges import Edges
from frontgi_torch.ops.huge_pages import is_eager
from frontgi_torch.ops.library import native

_TYPES = (torch.float32, torch.float64)
_kernel = native._layer_gradients.default


def has_one_pass(call: Any, grad: Tensor, needs: Collection[str]) -> bool:
    return (
        "x" in needs
        and "weight" in needs
        and grad.is_cpu
        and not cuda.is_on_gpu(grad)
        and grad.dtype in _TYPES
        and not torch.is_grad_enabled()
        and is_eager(grad)
        and type(call.x) is Tensor
        and grad.numel() * call.x.numel() > 0
        and len(grad) == len(call.x)
    )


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
