"""Runs GIN's network on our kernels, as far as it is made of plain layers."""

from functools import partial
from typing import Any, List, Optional, Tuple

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Identity, Linear, ReLU, Sequential

from frontgi_torch import functional
from frontgi_torch.batch_norm import rectified_norm
from frontgi_torch.functional import Dense, Edges
from frontgi_torch.plain_modules import is_plain, is_plain_linear, pyg_type

# A step that stands for ``torch.relu``.
RELU = ReLU()


def fold_into(
    layers: List[Dense],
    index: int,
    statistics: Tuple[Tensor, Tensor],
    eps: float,
    weight: Optional[Tensor],
    bias: Optional[Tensor],
) -> None:
    layers[index] = functional.fold_batch_norm(layers[index], statistics, eps, weight, bias)


def rectify(layers: List[Dense], index: int) -> None:
    layers[index] = Dense(layers[index].weight, layers[index].bias, "relu")


def steps_of(network: Any) -> list[Any]:
    """What calling ``network`` does, in order, without the steps that do nothing."""
    if type(network) in (Linear, BatchNorm1d, ReLU):
        return [network]
    if is_plain(network, Sequential):
        return [step for child in network for step in steps_of(child)]
    if is_plain(network, pyg_type("MLP")) and not network.supports_norm_batch:
        return _steps_of_pyg_mlp(network)
    if is_plain(network, pyg_type("BatchNorm")) and not (
        network.allow_single_element and network.training
    ):
        return [network.module]
    idle = (
        network is None
        or is_plain(network, Identity)
        or (is_plain(network, Dropout) and not network.training)
    )
    return [] if idle else [network]


def _steps_of_pyg_mlp(mlp: Any) -> list[Any]:
    steps = []
    for index, (linear, dropout) in enumerate(zip(mlp.lins, mlp.dropout, strict=True)):
        steps.append(linear)
        if index < len(mlp.norms):
            norm, act = steps_of(mlp.norms[index]), steps_of(mlp.act)
            steps += act + norm if mlp.act_first else norm + act
        if dropout > 0 and mlp.training:
            steps.append(partial(torch.nn.functional.dropout, p=dropout))
    return steps


def _take_dense_layers(steps: list[Any], fold_norms: bool) -> List[Dense]:
    """Removes the leading linear layers from ``steps``, each with its fixed batch norm and ReLU."""
    layers: List[Dense] = []
    while steps and is_plain_linear(steps[0]):
        linear = steps.pop(0)
        layers.append(Dense(linear.weight, linear.bias))
        norm = steps[0] if steps and fold_norms else None
        if (
            norm is not None
            and is_plain(norm, BatchNorm1d)
            and not norm.training
            and norm.running_mean is not None
        ):
            statistics = (norm.running_mean, norm.running_var)
            fold_into(layers, -1, statistics, norm.eps, norm.weight, norm.bias)
            steps.pop(0)
        if steps and is_plain(steps[0], ReLU):
            rectify(layers, -1)
            steps.pop(0)
    return layers


def gin_with_steps(
    x: Tensor, edges: Edges, steps: list[Any], root_scale: Optional[Tensor], root: Optional[Tensor]
) -> Tensor:
    """``functional.gin`` for any steps: those that cannot be fused are called."""
    # On [batch, nodes, channels], BatchNorm1d takes the nodes for its channels.
    fold_norms = x.dim() == 2
    out = functional.gin(x, edges, _take_dense_layers(steps, fold_norms), root_scale, root)
    while steps:
        step = steps.pop(0)
        if is_plain(step, BatchNorm1d) and steps and is_plain(steps[0], ReLU):
            out = rectified_norm(step, out)
            steps.pop(0)
        else:
            out = step(out)
        if isinstance(out, Tensor) and out.dim() >= 2:
            for dense in _take_dense_layers(steps, fold_norms and out.dim() == 2):
                out = functional.linear(out, dense)
    return out


def _is_foldable_norm(module: Any) -> bool:
    return is_plain(module, BatchNorm1d) and module.track_running_stats


def is_dense_sequential(network: Any) -> bool:
    """Whether it is a ``Sequential`` of linear layers, each perhaps with batch norm, then ReLU."""
    if not is_plain(network, Sequential) or len(network) == 0:
        return False
    previous = None
    for module in network:
        fits = (
            is_plain_linear(module)
            or (previous is not None and is_plain(module, ReLU))
            or (_is_foldable_norm(module) and is_plain_linear(previous))
        )
        if not fits:
            return False
        previous = module
    return True


def is_dense_pyg_mlp(network: Any) -> bool:
    """The same for PyG's ``MLP``, which may also have dropout."""
    return (
        is_plain(network, pyg_type("MLP"))
        and is_plain(network.act, ReLU)
        and not network.act_first
        and all(is_plain_linear(linear) for linear in network.lins)
        and all(
            is_plain(norm, Identity)
            or (is_plain(norm, pyg_type("BatchNorm")) and _is_foldable_norm(norm.module))
            for norm in network.norms
        )
    )
