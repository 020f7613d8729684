"""Object condensation (Kieseler 2020): its loss, and the clustering that follows training."""

from typing import NamedTuple, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph.checks import require_all, require_tensors
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.repulsion import Labelled
from frontgi_torch.points import runs


class CondensationLoss(NamedTuple):
    """The four terms that :func:`condensation_loss` returns. Add them up with weights of your choice."""

    attractive: Tensor
    repulsive: Tensor
    coward: Tensor
    noise: Tensor


def _checked_beta(beta: Tensor, x: Tensor) -> Tensor:
    if x.dim() != 2:
        raise RuntimeError(f"x must be [hits, dimensions], but its shape is {list(x.shape)}")
    beta = beta.squeeze(1) if beta.dim() == 2 else beta
    runs.require_one_each("beta", beta, x)
    return beta


def _total_by(run: Tensor, values: Tensor) -> Tensor:
    """For each entry, the sum over its run."""
    return torch.zeros_like(values).index_add(0, run, values)[run]


def _most_charged(run: Tensor, charge: Tensor) -> Tuple[Tensor, Tensor]:
    """For each hit, the first of its run that has the run's highest charge, and whether that is itself."""
    hits = torch.arange(run.size(0), device=run.device)
    peak = charge.scatter_reduce(0, run, charge, "amax", include_self=False)[run]
    claims = hits.masked_fill(charge < peak, 1 << 62)
    first = hits.scatter_reduce(0, run, claims, "amin", include_self=False)[run]
    return first, first == hits


def condensation_loss(
    beta: Tensor,
    x: Tensor,
    object_id: Tensor,
    batch: Optional[Tensor] = None,
    weights: Optional[Tensor] = None,
    q_min: float = 0.1,
) -> CondensationLoss:
    """The four terms of the loss, each averaged over the events.

    A hit's charge is ``atanh(beta) ** 2 + q_min``. An object's most charged hit attracts the object's
    other hits, and repels all the rest that are within a distance of 1. A term is 0 for an event that
    lacks the objects or the noise that it is about.

    Args:
        beta: for each hit, from 0 to 1, how likely it is to represent its object.
        x: ``[hits, dimensions]``, in the clustering space.
        object_id: each hit's object within its event. Negative ids are noise.
        batch: each hit's event, in any order.
        weights: a factor for each hit's attraction and repulsion.
        q_min: the least charge.
    """
    if not torch.jit.is_scripting():
        require_tensors(beta=beta, x=x, object_id=object_id, batch=batch, weights=weights)
    beta = _checked_beta(beta, x)
    runs.require_ids("object_id", object_id, x)
    require_all(~((beta < 0) | (beta > 1)), "beta must be between 0 and 1")
    dtype = real_dtype(torch.promote_types(beta.dtype, x.dtype))

    # Sorted by event and object, each of which is then a run of hits.
    ids, order = object_id.long().clamp(min=-1).sort(stable=True)
    events = torch.zeros_like(ids)
    if batch is not None:
        runs.require_ids("batch", batch, x)
        events, places = batch[order].sort(stable=True)
        ids, order = ids[places], order[places]
    begins_event = runs.begins_run(events)
    event, run = begins_event.cumsum(0) - 1, (begins_event | runs.begins_run(ids)).cumsum(0) - 1
    beta, x = beta.to(dtype).index_select(0, order), x.to(dtype).index_select(0, order)

    below_one = 1 - 2.0 ** (-53 if dtype == torch.float64 else -24)
    charge = beta.clamp(max=below_one).atanh().square() + q_min
    weighted = charge
    if weights is not None:
        weights = weights.squeeze(1) if weights.dim() == 2 else weights
        runs.require_one_each("weights", weights, x)
        weighted = charge * weights.to(dtype).index_select(0, order)
    centre, is_centre = _most_charged(run, charge.detach())
    is_noise = ids < 0
    is_centre = is_centre & ~is_noise

    ones, event_count = torch.ones_like(run), begins_event.sum()
    in_run, in_event = _total_by(run, ones), _total_by(event, ones)
    objects = _total_by(event, is_centre.long()).clamp(min=1) * event_count
    pull = charge.index_select(0, centre) / (in_run * objects)
    squares = (x - x.index_select(0, centre)).masked_fill(is_noise.unsqueeze(1), 0).square().sum(1)

    centres = is_centre.nonzero()[:, 0]
    push = (charge / ((in_event - in_run).clamp(min=1) * objects)).index_select(0, centres)
    sources = Labelled(x.index_select(0, centres), event[centres], run[centres])
    return CondensationLoss(
        (weighted * pull * squares).sum(),
        (weighted * ops.repulsion(Labelled(x, event, run), sources, push)).sum(),
        ((1 - beta) / objects).index_select(0, centres).sum(),
        (beta / (in_run * event_count)).masked_fill(~is_noise, 0).sum(),
    )


def condense(
    beta: Tensor,
    x: Tensor,
    batch: Optional[Tensor] = None,
    beta_threshold: float = 0.1,
    distance_threshold: float = 0.8,
) -> Tensor:
    """For each hit, the index of its condensation point, or -1 if it has none.

    The hits whose ``beta`` is above ``beta_threshold`` take turns, from the highest ``beta`` down, and
    by index at a tie. One that is still unassigned becomes a condensation point, and takes all the
    unassigned hits of its event that are closer than ``distance_threshold``.
    """
    if not torch.jit.is_scripting():
        require_tensors(beta=beta, x=x, batch=batch)
    beta = _checked_beta(beta, x).detach()
    if not distance_threshold > 0:
        raise ValueError(f"distance_threshold must be positive, but it is {distance_threshold}")
    require_all(x.isfinite(), "x holds NaN or infinity")
    order = beta.sort(stable=True, descending=True)[1]
    splits: Optional[Tensor] = None
    if batch is not None:
        runs.require_ids("batch", batch, x)
        order, splits = runs.by_graph(batch, order)
    points = x.detach() if x.is_floating_point() else x.double()
    may_claim = beta[order] > beta_threshold
    owner = ops.claim_balls(points[order], splits, may_claim, float(distance_threshold))
    return torch.empty_like(order).scatter(0, order, order[owner].masked_fill(owner < 0, -1))
