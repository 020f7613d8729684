"""The one table of the activations that the kernels apply."""

from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frontgi_torch.ops.huge_pages import in_huge_pages, wants_huge_pages


class Activation(NamedTuple):
    module: type  # the torch module that applies it
    functions: tuple[Callable[..., Tensor], ...]  # and the torch functions
    apply: Callable[[Tensor], Tensor]
    derive: Callable[[Tensor, Any], Tensor]  # from the gradient and the output
    reads_output: bool


def _pass_on(grad: Tensor, out: Optional[Tensor]) -> Tensor:
    """Contiguous once, rather than in each operator that reads it."""
    if not torch.is_grad_enabled() and wants_huge_pages(grad) and not grad.is_contiguous():
        return in_huge_pages(grad).copy_(grad)
    return grad.contiguous()


def _derive_relu(grad: Tensor, out: Tensor) -> Tensor:
    roomy = not torch.is_grad_enabled() and wants_huge_pages(grad)
    into = {"grad_input": in_huge_pages(grad)} if roomy else {}
    return torch.ops.aten.threshold_backward(grad, out, 0, **into)


ACTIVATIONS = {
    "none": Activation(nn.Identity, (), lambda x: x, _pass_on, False),
    "relu": Activation(nn.ReLU, (torch.relu, F.relu), torch.relu, _derive_relu, True),
}


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ValueError(f"activation is '{name}'; expected {' or '.join(map(repr, ACTIVATIONS))}")
    return ACTIVATIONS[name]


def unread_output(activation: str) -> tuple[str, ...]:
    return () if activation_named(activation).reads_output else ("out",)
