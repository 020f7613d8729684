"""The coefficients of symmetric normalisation, without a rebuilt edge list."""

from typing import Any, Collection, NamedTuple, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops.aggregate import aggregate
from frontgi_torch.ops.edge_dot import edge_dot
from frontgi_torch.ops.edges import Edges, real_dtype
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes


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


class _GcnNorm(NamedTuple):
    rowptr: Tensor
    col: Tensor
    edge_weight: Tensor
    loops: str
    fill: float
    dtype: torch.dtype


# As in PyG, each of a node's duplicate loops gets the derivative of the one that is kept.


def _backward(call: _GcnNorm, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    (scale, loop_weight), (of_scale, of_loop) = out, grads
    ones = torch.ones_like(scale)[:, None]
    edges = Edges(call.rowptr, call.col)
    of_degree = torch.zeros_like(scale) if of_scale is None else -0.5 * of_scale * scale**3
    grad = edge_dot(of_degree[:, None], ones, edges)
    if of_loop is not None and call.loops != "as_stored":
        is_loop = edge_dot(ones, ones, edges._replace(loop_weight=loop_weight)) == 0
        grad = grad + edge_dot(of_loop[:, None], ones, edges).where(is_loop, 0)
    return {"edge_weight": grad}


def _jvp(call: _GcnNorm, out: Any, tangent: _GcnNorm) -> Tuple[Tensor, Tensor]:
    scale, loop_weight = (torch.autograd.forward_ad.unpack_dual(part).primal for part in out)
    ones = torch.ones_like(scale)[:, None]
    edges = Edges(call.rowptr, call.col, edge_weight=tangent.edge_weight)
    of_degree = aggregate(ones, edges)[:, 0]
    of_loop = torch.zeros_like(loop_weight)
    if call.loops != "as_stored":
        of_loop = of_degree - aggregate(ones, edges._replace(loop_weight=of_loop))[:, 0]
    return -0.5 * of_degree * scale**3, of_loop


def _fake(*args: Any) -> Tuple[Tensor, Tensor]:
    call = _GcnNorm._make(args)
    nodes, dtype = call.rowptr.size(0) - 1, real_dtype(call.dtype)
    loops = 0 if call.loops == "as_stored" else nodes
    return call.col.new_empty(nodes, dtype=dtype), call.col.new_empty(loops, dtype=dtype)


register_shapes("gcn_norm", _fake)
register_derivatives("gcn_norm", _GcnNorm, _backward, _jvp, lambda call, needs: ())
