"""PyG's sampling and interpolation of point clouds, without pyg-lib. All of it can be scripted."""

from numbers import Real
from typing import Optional, Tuple, Union

import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph.checks import differs, require_all, require_tensors
from frontgi_torch.ops import Edges
from frontgi_torch.points import runs


def _as_points(x: Tensor) -> Tensor:
    if x.dim() == 0:
        raise RuntimeError("points must have a row for each point, but they have no dimensions")
    return x.detach().unsqueeze(1) if x.dim() == 1 else x.detach().flatten(1)


def _split_ratio(ratio: Union[float, Tensor], x: Tensor) -> Tuple[float, Optional[Tensor]]:
    if isinstance(ratio, Tensor):
        ratios = ratio.detach().to(x.device, torch.float32).flatten()
        require_all((ratios > 0) & (ratios <= 1), "each ratio must be above 0 and at most 1")
        return 1.0, ratios
    return float(ratio), None


def fps(
    x: Tensor,
    batch: Optional[Tensor] = None,
    ratio: Union[float, Tensor] = 0.5,
    random_start: bool = True,
    batch_size: Optional[int] = None,
) -> Tensor:
    """Farthest-point sampling: the indices of ``ceil(ratio * n)`` of each cloud's ``n`` points.

    Each pick is the point that is farthest from the earlier ones, and the lowest index wins a tie.
    The first is drawn from torch's generator, or without ``random_start`` it is the cloud's first
    point. The clouds follow each other by ascending ``batch``. ``batch_size`` is unused. As in PyG,
    the product ``ratio * n`` is rounded to float32. A tensor of ratios has one for each value of
    ``batch``, or one for all.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, batch=batch)
        ratio = ratio if isinstance(ratio, Real) else torch.as_tensor(ratio)
    shared, ratios = _split_ratio(ratio, x)
    points = _as_points(x)
    points = points if points.is_floating_point() else points.double()
    if batch is None:
        start = torch.rand(1, dtype=torch.float64, device=x.device) if random_start else None
        if ratios is not None and ratios.size(0) != 1:
            raise ValueError(f"ratio has {ratios.size(0)} entries, but there is no batch")
        return ops.farthest_points(points, None, shared, start, ratios)
    runs.require_ids("batch", batch, points)
    order, splits = runs.by_graph(batch)
    start = torch.rand_like(splits[1:], dtype=torch.float64) if random_start else None
    if ratios is not None:
        clouds = batch[order[splits[:-1]]].long() * int(ratios.size(0) != 1)
        is_listed = (clouds >= 0) & (clouds < ratios.size(0))
        require_all(is_listed, "ratio needs an entry for each value of batch")
        ratios = ratios[clouds]
    return order[ops.farthest_points(points[order], splits, shared, start, ratios)]


def nearest(
    x: Tensor, y: Tensor, batch_x: Optional[Tensor] = None, batch_y: Optional[Tensor] = None
) -> Tensor:
    """Gives each row of ``x`` the index of the nearest row of ``y``.

    ``batch_x`` and ``batch_y`` give each row's graph. It is an error if ``y`` has no point in a graph
    in which ``x`` has one.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, y=y, batch_x=batch_x, batch_y=batch_y)
    index = ops.select_knn(_as_points(y), 1, None, _as_points(x), None, batch_y, batch_x)[0][:, 0]
    require_all(index >= 0, "y has no point in a graph where x has one")
    return index


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """At each of ``pos_y``, the mean of ``x`` at the ``k`` nearest ``pos_x``, by inverse squared distance.

    As in PyG, only ``x`` gets a gradient, and a point whose graph has no ``pos_x`` gets NaN.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, pos_x=pos_x, pos_y=pos_y, batch_x=batch_x, batch_y=batch_y)
    if x.dim() != 2 or differs(x.size(0), pos_x.size(0), "x must have a row for each of pos_x"):
        raise RuntimeError(f"x must be [{pos_x.size(0)}, channels], but it is {list(x.shape)}")
    index, distance = ops.select_knn(
        _as_points(pos_x), k, None, _as_points(pos_y), None, batch_x, batch_y
    )
    weights = distance.clamp(min=1e-16).reciprocal()
    weights = weights / weights.sum(1, keepdim=True)
    # The padding comes from a last row of zeros.
    padded = F.pad(promoted(x, pos_x), (0, 0, 0, 1))
    padded = padded if padded.is_floating_point() else padded.float()
    rowptr = torch.arange(index.size(0) + 1, device=x.device) * k
    col = torch.ops.frontgi.neighbour_col(index, x)
    return ops.aggregate(padded, Edges(rowptr, col, None, None, None, "sum", weights.flatten()))
