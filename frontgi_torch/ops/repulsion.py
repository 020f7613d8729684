"""The repulsive potential of object condensation, without a table of points by centres."""

from typing import Any, Collection, NamedTuple

import torch
from torch import Tensor

from frontgi_torch.ops.core.autograd import Gradients
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edges import real_dtype


class Labelled(NamedTuple):
    x: Tensor
    group: Tensor  # ascending
    label: Tensor


def repulsion(points: Labelled, centres: Labelled, charge: Tensor) -> Tensor:
    """Each point's sum of ``charge * relu(1 - distance)`` over its group's centres of other labels."""
    return torch.ops.frontgi.repulsion(
        points.x, points.group, points.label, centres.x, centres.group, centres.label, charge
    )[0]


def _decompose(call: Any) -> tuple[Tensor, Tensor]:
    dtype = real_dtype(call.x.dtype)
    offsets = call.x.to(dtype)[:, None] - call.centres.to(dtype)
    squares = offsets.square().sum(2)
    repels = (call.group[:, None] == call.centre_group) & (call.label[:, None] != call.centre_label)
    charge = call.charge.to(dtype).where(repels & ~(squares >= 1), 0)
    distance = squares.where(squares != 0, 1).sqrt()
    potential = (charge * (1 - distance.where(squares != 0, 0))).sum(1)
    return potential, -((charge / distance).where(squares != 0, 0)[..., None] * offsets).sum(1)


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    if grads[1] is not None:  # a second derivative, which does need the table

        def of(x: Tensor, centres: Tensor, charge: Tensor) -> tuple[Tensor, Tensor]:
            return _decompose(call._replace(x=x, centres=centres, charge=charge))

        pull_back = torch.func.vjp(of, call.x, call.centres, call.charge)[1]
        found = pull_back((torch.zeros_like(out[0]) if grads[0] is None else grads[0], grads[1]))
        return dict(zip(("x", "centres", "charge"), found, strict=True))

    found = {"x": grads[0][:, None] * out[1]}
    if "centres" in needs or "charge" in needs:  # the potential is symmetric in its two ends
        potential, gradient = native.repulsion(*call[3:6], *call[:3], grads[0])
        found |= {"centres": call.charge[:, None] * gradient, "charge": potential}
    return {name: found[name] for name in needs}


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    gradient = call.x.new_empty(call.x.shape, dtype=real_dtype(call.x.dtype))
    return gradient.new_empty(call.x.size(0)), gradient


define(
    "repulsion", fake=_fake, decompose=_decompose, backward=_backward, unread=lambda call, needs: ()
)
