"""The one walker of dense networks: it reads a network as steps, and runs the plain ones fused."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.fusion import gate
from frontgi_torch.fusion.batch_norm import rectified_norm


class Step(NamedTuple):
    kind: str  # "linear", "norm", "dropout", "call", or the name of an activation
    path: str  # of `module`, within the layer
    module: Any  # holds the step's weights, and its mode
    call: Any  # does the step as the peer would
    why: str = ""  # of a step that is called although its kind can be fused


class Block(NamedTuple):
    """The steps that make one dense layer."""

    linear: Step
    norm: Optional[Step]
    activation: str


def steps_of(part: Any, path: str) -> list[Step]:
    """What calling ``part`` does, in order."""
    if part is None:
        return []
    kind, why = "call", ""
    if isinstance(part, (nn.Linear, gate.pyg_class("Linear") or ())):
        kind, why = "linear", gate.why_not_linear(part)
    elif isinstance(part, nn.BatchNorm1d):
        kind, why = "norm", gate.why_not_batch_norm(part)
    elif activation := gate.activation_of(part):
        return [] if activation == "none" else [Step(activation, path, part, part)]
    elif isinstance(part, nn.Module):
        for cls, read in _containers():
            if cls is not None and isinstance(part, cls):
                why = gate.why_not_module(part, cls)
                if not why:
                    return read(part, path)
        if isinstance(part, nn.ReLU):
            why = gate.why_not_module(part, nn.ReLU)
    return [Step("call" if why else kind, path, part, part, why)]


def _containers() -> list[tuple[Any, Callable[[Any, str], list[Step]]]]:
    return [
        (nn.Sequential, _steps_of_sequential),
        (gate.pyg_class("MLP"), _steps_of_mlp),
        (gate.pyg_class("BatchNorm"), _steps_of_wrapped_norm),
        (nn.Dropout, lambda part, path: [Step("dropout", path, part, part)] * (part.p != 0)),
    ]


def _steps_of_sequential(sequential: nn.Sequential, path: str) -> list[Step]:
    # Unlike named_children, this lists a shared module each time that it occurs.
    children = sequential._modules.items()
    return [step for name, child in children for step in steps_of(child, f"{path}.{name}")]


def _steps_of_wrapped_norm(wrapper: Any, path: str) -> list[Step]:
    inner = steps_of(wrapper.module, f"{path}.module")
    if not wrapper.allow_single_element:
        return inner
    is_fixed = [step.kind for step in inner] == ["norm"] and not wrapper.module.training
    return [inner[0]._replace(call=wrapper) if is_fixed else Step("call", path, wrapper, wrapper)]


def _steps_of_mlp(mlp: Any, path: str) -> list[Step]:
    if mlp.supports_norm_batch:
        return [Step("call", path, mlp, mlp)]

    def dropout(p: float) -> list[Step]:
        return [Step("dropout", path, mlp, partial(F.dropout, p=p, training=mlp.training))] * (
            p != 0
        )

    steps, act = [], steps_of(mlp.act, f"{path}.act")
    for index, (linear, norm) in enumerate(zip(mlp.lins, mlp.norms, strict=False)):
        normed = steps_of(norm, f"{path}.norms.{index}")
        steps += steps_of(linear, f"{path}.lins.{index}")
        steps += (act + normed if mlp.act_first else normed + act) + dropout(mlp.dropout[index])
    if mlp.plain_last:
        steps += steps_of(mlp.lins[-1], f"{path}.lins.{len(mlp.lins) - 1}") + dropout(
            mlp.dropout[-1]
        )
    return steps


def take_blocks(steps: list[Step], is_fixed: Callable[[Step], bool]) -> list[Block]:
    """Removes the leading linear layers from ``steps``, each with its fixed batch norm and ReLU."""
    blocks = []
    while steps and steps[0].kind == "linear":
        linear, norm, activation = steps.pop(0), None, "none"
        if steps and _folds(steps[0], linear) and is_fixed(steps[0]):
            norm = steps.pop(0)
        if steps and steps[0].kind == "relu":
            activation = steps.pop(0).kind
        blocks.append(Block(linear, norm, activation))
    return blocks


def _folds(step: Step, linear: Step) -> bool:
    return (
        step.kind == "norm"
        and step.module.running_mean is not None
        and step.module.running_var is not None
        and step.module.num_features == linear.module.weight.size(0)
    )


def _take_dense_layers(steps: list[Step], x: Tensor) -> list[Dense]:
    layers = []
    # On [batch, nodes, channels], BatchNorm1d takes the nodes for its channels.
    for block in take_blocks(steps, lambda norm: x.dim() == 2 and not norm.module.training):
        dense = Dense(block.linear.module.weight, block.linear.module.bias, block.activation)
        if block.norm is not None:
            norm = block.norm.module
            statistics = (norm.running_mean, norm.running_var)
            dense = functional.fold_batch_norm(dense, statistics, norm.eps, norm.weight, norm.bias)
        layers.append(dense)
    return layers


def aggregate_into(
    steps: list[Step], x: Tensor, edges: Edges, root_scale: Optional[Tensor], root: Optional[Tensor]
) -> Tensor:
    """``functional.gin`` for any steps: those that cannot be fused are called."""
    steps = [step for step in steps if step.kind != "dropout" or step.module.training]
    leading = _take_dense_layers(steps, x)
    out = functional.gin(x, edges, leading, root_scale, root)
    if not leading and root_scale is not None:  # under autocast, the peer's scale promotes the sum
        out = out.to(torch.promote_types(out.dtype, root_scale.dtype))
    while steps:
        step = steps.pop(0)
        if step.kind == "norm" and step.call is step.module and steps and steps[0].kind == "relu":
            out = rectified_norm(step.module, out)
            steps.pop(0)
        else:
            out = step.call(out)
        if steps and not gate.why_not_tensor(out) and out.dim() >= 2:
            for dense in _take_dense_layers(steps, out):
                out = functional.linear(out, dense)
    return out
