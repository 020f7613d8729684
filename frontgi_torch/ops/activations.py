"""The one table of the activations that the kernels apply."""

from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frontgi_torch.ops.core.huge_pages import in_huge_pages, wants_huge_pages

aten = torch.ops.aten


class Activation(NamedTuple):
    module: type  # the torch module that applies it
    function: str  # and the function of torch.nn.functional that this calls
    apply: Callable[[Tensor, float], Tensor]  # to an input, with the parameter `alpha`
    pull_back: Callable[[Tensor, Tensor, float], Tensor]  # a gradient, given those two
    reads: str  # what an epilogue's backward needs of its input: "nothing", "signs" or "all"
    alpha: str = ""  # the module's name for that parameter


ACTIVATIONS = {
    "none": Activation(nn.Identity, "", lambda z, _: z, lambda grad, z, _: grad, "nothing"),
    "relu": Activation(
        nn.ReLU,
        "relu",
        lambda z, _: z.relu(),
        lambda grad, z, _: aten.threshold_backward(grad, z, 0),
        "signs",
    ),
    "leaky_relu": Activation(
        nn.LeakyReLU,
        "leaky_relu",
        F.leaky_relu,
        lambda grad, z, slope: aten.leaky_relu_backward(grad, z, slope, False),
        "signs",
        "negative_slope",
    ),
    "elu": Activation(
        nn.ELU,
        "elu",
        F.elu,
        lambda grad, z, depth: aten.elu_backward(grad, depth, 1, 1, False, z),
        "all",
        "alpha",
    ),
    "gelu": Activation(
        nn.GELU,
        "gelu",
        lambda z, _: F.gelu(z),
        lambda grad, z, _: aten.gelu_backward(grad, z),
        "all",
    ),
    "gelu_tanh": Activation(
        nn.GELU,
        "gelu",
        lambda z, _: F.gelu(z, approximate="tanh"),
        lambda grad, z, _: aten.gelu_backward(grad, z, approximate="tanh"),
        "all",
    ),
    "silu": Activation(
        nn.SiLU,
        "silu",
        lambda z, _: F.silu(z),
        lambda grad, z, _: grad * z.sigmoid() * (1 + z * (-z).sigmoid()),
        "all",
    ),
}

#: Those that a dense layer applies while its sums are still in registers.
IN_REGISTERS = ("none", "relu")


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ValueError(
            f"activation is '{name}'; expected one of {', '.join(map(repr, ACTIVATIONS))}"
        )
    return ACTIVATIONS[name]


def activated(z: Tensor, name: str, alpha: float = 0) -> Tensor:
    return activation_named(name).apply(z, alpha)


def _rectifies(name: str) -> bool:
    if name not in IN_REGISTERS:
        raise ValueError(f"activation is '{name}'; expected 'none' or 'relu'")
    return name == "relu"


def unread_output(name: str) -> tuple[str, ...]:
    """Of a dense layer. A ReLU's output has the signs of its input, which is never stored."""
    return () if _rectifies(name) else ("out",)


def pulled_back(grad: Tensor, out: Optional[Tensor], name: str) -> Tensor:
    """A dense layer's gradient before its activation, contiguous for the operators that read it."""
    roomy = not torch.is_grad_enabled() and wants_huge_pages(grad)
    if _rectifies(name):
        into: Any = {"grad_input": in_huge_pages(grad)} if roomy else {}
        return aten.threshold_backward(grad, out, 0, **into)
    return (
        in_huge_pages(grad).copy_(grad) if roomy and not grad.is_contiguous() else grad.contiguous()
    )
