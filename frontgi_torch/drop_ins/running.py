"""Runs a drop-in's network: its plain steps as chains, and the others by calling them."""

from typing import Any, Optional

from torch import Tensor

from frontgi_torch.drop_ins.network import NetworkPart
from frontgi_torch.functional import dense
from frontgi_torch.ops import Edges


def active(steps: list[NetworkPart]) -> list[NetworkPart]:
    return [step for step in steps if step.kind != "dropout" or step.module.training]


def batch_norm_step(norm: Any) -> dense.DenseStep:
    """What a ``BatchNorm1d`` is about to do."""
    mean, variance, momentum = norm.running_mean, norm.running_var, norm.momentum
    batches = norm.num_batches_tracked if norm.training and norm.track_running_stats else None
    if norm.training and not norm.track_running_stats:
        mean = variance = None
    if momentum is None:
        momentum = 0.0 if batches is None else 1 / (float(batches) + 1)
    kind = "batch_norm" if norm.training or (mean is None and variance is None) else "fixed_norm"
    return dense.DenseStep(
        kind, norm.eps, norm.weight, norm.bias, mean, variance, momentum, batches
    )


def _as_data(step: NetworkPart) -> dense.DenseStep:
    if step.kind == "norm":
        return batch_norm_step(step.module)
    if step.kind in ("linear", "layer_norm"):
        eps = getattr(step.module, "eps", 0.0)
        return dense.DenseStep(step.kind, eps, step.module.weight, step.module.bias)
    return dense.DenseStep(step.kind, step.number)


def _take_chain(steps: list[NetworkPart], x: Any, is_fresh: bool) -> list[dense.DenseStep]:
    """Removes the leading plain steps. A norm is called where its module would check the shape."""
    chain: list[dense.DenseStep] = []
    if not isinstance(x, Tensor) or x.dim() < 2:
        return chain
    width = x.size(-1)
    while steps and (step := steps[0]).kind != "call":
        if step.kind == "linear":
            width = step.module.weight.size(0)
        elif (step.kind == "layer_norm" and step.module.normalized_shape[0] != width) or (
            step.kind == "norm" and (x.dim() != 2 or step.module.momentum is None)
        ):
            break
        elif not (chain or is_fresh) and getattr(step.module, "inplace", False):
            break  # the caller must see the change
        chain.append(_as_data(steps.pop(0)))
    return chain


def run(steps: list[NetworkPart], x: Tensor) -> Tensor:
    steps = active(steps)
    while steps:
        chain = _take_chain(steps, x, False)
        x = dense.run(chain, x) if chain else steps.pop(0).call(x)
    return x


def aggregate_into(
    steps: list[NetworkPart],
    x: Tensor,
    edges: Edges,
    root_scale: Optional[Tensor],
    root: Optional[Tensor],
) -> Tensor:
    """``functional.gin`` for any steps."""
    steps = active(steps)
    out = dense.aggregate_into(_take_chain(steps, x, True), x, edges, root_scale, root)
    return run(steps, out)
