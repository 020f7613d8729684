"""What the DGL drop-ins share: which of their parts may be fused."""

from typing import TYPE_CHECKING, Any, Tuple

import torch
from torch import Tensor

from frontgi_torch.plain_modules import is_plain, is_plain_linear


def is_relu(activation: Any) -> bool:
    return (
        activation is torch.relu
        or activation is torch.nn.functional.relu
        or is_plain(activation, torch.nn.ReLU)
    )


class Layer(torch.nn.Module):
    """A scripted layer cannot look at hooks and types, so it keeps what they were when scripted."""

    # TorchScript cannot ask whether a function is None. A constant also keeps it from compiling the call.
    __constants__: Tuple[str, ...] = ("_scripts_activation", "_scripts_norm")
    _scripts_activation = _scripts_norm = _scripted_plain_linears = False
    _scripted_activation = "none"
    _activation_name = "activation"

    if TYPE_CHECKING:  # TorchScript would take an annotation for the attribute's type
        activation: Any
        norm: Any

    def __prepare_scriptable__(self) -> "Layer":
        self._scripted_plain_linears, self._scripted_activation = self._fusable_parts()
        self._scripts_activation = getattr(self, self._activation_name, None) is not None
        self._scripts_norm = getattr(self, "norm", None) is not None
        return self

    def _activated(self, out: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return out if self.activation is None else self.activation(out)
        return self.activation(out) if self._scripts_activation else out

    def _normed(self, out: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return out if self.norm is None else self.norm(out)
        return self.norm(out) if self._scripts_norm else out

    def _fusable_parts(self) -> Tuple[bool, str]:
        """Whether every linear layer is plain, and the activation that the kernels can apply."""
        if torch.jit.is_scripting():
            return self._scripted_plain_linears, self._scripted_activation
        else:
            return self._inspect()

    def _inspect(self) -> Tuple[bool, str]:
        linears = [child for name, child in self._modules.items() if name.startswith(("fc", "lin"))]
        activation = getattr(self, self._activation_name, None)
        return all(is_plain_linear(linear) for linear in linears), "relu" if is_relu(
            activation
        ) else "none"
