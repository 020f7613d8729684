"""The coefficients of symmetric normalisation, without a rebuilt edge list."""

from typing import Any, Collection, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.core.autograd import Gradients
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.edge_dot import edge_dot
from frontgi_torch.ops.edges import Edges, real_dtype


def gcn_norm(
    rowptr: Tensor,
    col: Tensor,
    edge_weight: Optional[Tensor],
    loops: str,
    fill: float,
    dtype: torch.dtype,
) -> Tuple[Tensor, Tensor]:
    """Each node's weighted in-degree to the power -1/2 (0 for a degree of 0), and its loop's weight.

    ``loops`` is ``"keep"`` (the last stored loop's weight, or ``fill``), ``"add"`` (``fill`` plus the
    stored weights) or ``"as_stored"`` (loops are ordinary edges, and the second result is empty).
    """
    return torch.ops.frontgi.gcn_norm(rowptr, col, edge_weight, loops, fill, dtype)


# As in PyG, each of a node's duplicate loops gets the derivative of the one that is kept.


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    (scale, loop_weight), (of_scale, of_loop) = out, grads
    ones = torch.ones_like(scale)[:, None]
    edges = Edges(call.rowptr, call.col)
    of_degree = torch.zeros_like(scale) if of_scale is None else -0.5 * of_scale * scale**3
    grad = edge_dot(of_degree[:, None], ones, edges)
    if of_loop is not None and call.loops != "as_stored":
        is_loop = edge_dot(ones, ones, edges._replace(loop_weight=loop_weight)) == 0
        grad = grad + edge_dot(of_loop[:, None], ones, edges).where(is_loop, 0)
    return {"edge_weight": grad}


def _decompose(call: Any) -> Tuple[Tensor, Tensor]:
    source, target = standard.ends(call.rowptr, call.col)
    nodes, dtype = call.rowptr.size(0) - 1, real_dtype(call.dtype)
    weight = (torch.ones_like(source) if call.edge_weight is None else call.edge_weight).to(dtype)
    if call.loops == "as_stored":
        degree, loop_weight = standard.sum_into(weight, target, nodes), weight.new_zeros(0)
    else:
        is_loop = source == target
        stored = standard.sum_into(weight.where(is_loop, 0), target, nodes)
        loop_weight = stored + call.fill
        if call.loops == "keep":
            numbers = standard.positions(source.size(0), source) + 1
            last = standard.max_into(numbers * is_loop, target, nodes, 0)
            kept = torch.nn.functional.pad(weight, (1, 0), value=call.fill).gather(0, last)
            loop_weight = kept.detach() + (stored - stored.detach())
        degree = standard.sum_into(weight.where(~is_loop, 0), target, nodes) + loop_weight
    return degree.where(degree != 0, 1).rsqrt().where(degree != 0, 0), loop_weight


def _fake(call: Any) -> Tuple[Tensor, Tensor]:
    nodes, dtype = call.rowptr.size(0) - 1, real_dtype(call.dtype)
    loops = 0 if call.loops == "as_stored" else nodes
    return call.col.new_empty(nodes, dtype=dtype), call.col.new_empty(loops, dtype=dtype)


define(
    "gcn_norm", fake=_fake, decompose=_decompose, backward=_backward, unread=lambda call, needs: ()
)
