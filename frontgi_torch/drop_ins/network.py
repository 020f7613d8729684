"""The one walker of dense networks: it reads a network as steps, and groups the plain ones."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Optional

import torch.nn.functional as F
from torch import nn

from frontgi_torch.drop_ins import gate
from frontgi_torch.ops import ACTIVATIONS


class NetworkPart(NamedTuple):
    # "linear", "norm", "layer_norm", "dropout" or the name of an activation. Else it is "call".
    kind: str
    path: str  # of `module`, within the layer
    module: Any  # holds the step's weights, and its mode
    call: Any  # does the step as the peer would
    number: float = 0  # dropout's p, or an activation's alpha
    why: str = ""  # of a step that is called although its kind can be fused


class Block(NamedTuple):
    """The steps that make one dense layer."""

    linear: NetworkPart
    norm: Optional[NetworkPart]
    activation: str


def steps_of(part: Any, path: str) -> list[NetworkPart]:
    """What calling ``part`` does, in order."""
    if part is None:
        return []
    if not isinstance(part, nn.Module):
        return [NetworkPart("relu" if gate.is_relu_function(part) else "call", path, part, part)]
    cls = gate.class_of(part)
    # A subclass is never plain, but the report should say so.
    read = next((_READERS[name] for name in gate.known_names(cls) if name in _READERS), None)
    found = "" if read is None else read(part, path)
    return [NetworkPart("call", path, part, part, why=found)] if isinstance(found, str) else found


# Each reader gives a module's steps, or else why it has to be called.


def _read_linear(linear: Any, path: str) -> list[NetworkPart] | str:
    return gate.why_not_linear(linear) or [NetworkPart("linear", path, linear, linear)]


def _read_batch_norm(norm: Any, path: str) -> list[NetworkPart] | str:
    return gate.why_not_batch_norm(norm) or [NetworkPart("norm", path, norm, norm)]


def _read_layer_norm(norm: Any, path: str) -> list[NetworkPart] | str:
    if why := gate.why_not_module(norm, nn.LayerNorm):
        return why
    return [NetworkPart("layer_norm", path, norm, norm)] if len(norm.normalized_shape) == 1 else ""


def _read_activation(name: str, module: Any, path: str) -> list[NetworkPart] | str:
    activation = ACTIVATIONS[name]
    if why := gate.why_not_module(module, activation.module):
        return why
    if name == "gelu":
        name = {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate, "call")
    alpha = getattr(module, activation.alpha) if activation.alpha else 0
    return [] if name == "none" else [NetworkPart(name, path, module, module, alpha)]


def _dropout(p: Any, path: str, module: Any, call: Any) -> list[NetworkPart]:
    kind = "dropout" if isinstance(p, float) and 0 < p < 1 else "call"
    return [] if p == 0 else [NetworkPart(kind, path, module, call, p)]


def _read_dropout(dropout: Any, path: str) -> list[NetworkPart] | str:
    return gate.why_not_module(dropout, nn.Dropout) or _dropout(dropout.p, path, dropout, dropout)


def _read_sequential(sequential: Any, path: str) -> list[NetworkPart] | str:
    # Unlike named_children, this lists a shared module each time that it occurs.
    children = sequential._modules.items()
    return gate.why_not_module(sequential, nn.Sequential) or [
        step for name, child in children for step in steps_of(child, f"{path}.{name}")
    ]


def _read_wrapped_norm(wrapper: Any, path: str) -> list[NetworkPart] | str:
    if why := gate.why_not_module(wrapper, gate.pyg_class("BatchNorm")):
        return why
    inner = steps_of(wrapper.module, f"{path}.module")
    if not wrapper.allow_single_element:
        return inner
    is_fixed = [step.kind for step in inner] == ["norm"] and not wrapper.module.training
    return [inner[0]._replace(call=wrapper)] if is_fixed else ""


def _read_mlp(mlp: Any, path: str) -> list[NetworkPart] | str:
    if why := gate.why_not_module(mlp, gate.pyg_class("MLP")):
        return why
    return "" if mlp.supports_norm_batch else steps_of_mlp(mlp, path)


def steps_of_mlp(mlp: Any, path: str) -> list[NetworkPart]:
    def dropout(p: float) -> list[NetworkPart]:
        return _dropout(p, path, mlp, partial(F.dropout, p=p, training=mlp.training))

    steps, act, linears = [], steps_of(mlp.act, f"{path}.act"), list(mlp.lins)
    for index, (linear, norm) in enumerate(zip(linears, mlp.norms, strict=False)):
        normed = steps_of(norm, f"{path}.norms.{index}")
        steps += steps_of(linear, f"{path}.lins.{index}")
        steps += (act + normed if mlp.act_first else normed + act) + dropout(mlp.dropout[index])
    if mlp.plain_last:
        steps += steps_of(linears[-1], f"{path}.lins.{len(linears) - 1}") + dropout(mlp.dropout[-1])
    return steps


_READERS: dict[str, Callable[[Any, str], list[NetworkPart] | str]] = {
    **{
        f"torch.{activation.module.__name__}": partial(_read_activation, name)
        for name, activation in ACTIVATIONS.items()
        if name != "gelu_tanh"
    },
    "torch.Linear": _read_linear,
    "torch.BatchNorm1d": _read_batch_norm,
    "torch.LayerNorm": _read_layer_norm,
    "torch.Dropout": _read_dropout,
    "torch.Sequential": _read_sequential,
    "torch_geometric.Linear": _read_linear,
    "torch_geometric.BatchNorm": _read_wrapped_norm,
    "torch_geometric.MLP": _read_mlp,
}


def take_blocks(steps: list[NetworkPart]) -> list[Block]:
    """Removes the leading linear layers from ``steps``, each with its batch norm and ReLU."""
    blocks = []
    while steps and steps[0].kind == "linear":
        linear, norm, activation = steps.pop(0), None, "none"
        if steps and steps[0].kind == "norm" and _folds(steps[0], linear):
            norm = steps.pop(0)
        if steps and steps[0].kind == "relu":
            activation = steps.pop(0).kind
        blocks.append(Block(linear, norm, activation))
    return blocks


def _folds(norm: NetworkPart, linear: NetworkPart) -> bool:
    return (
        norm.module.running_mean is not None
        and norm.module.running_var is not None
        and norm.module.num_features == linear.module.weight.size(0)
    )
