"""The maths of the layers that take several hops over one graph. All of it can be scripted."""

from typing import Any, List, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import aggregation, by_row
from frontgi_torch.ops import Dense, Edges, adjoint
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.autograd import varies
from frontgi_torch.ops.edges import real_dtype


def _number(value: float, like: Tensor) -> Tensor:
    return like.new_full([1], value, dtype=real_dtype(like.dtype))


def times(edges: Edges, factor: float, like: Tensor) -> Edges:
    """The same edges with each target's result multiplied by ``factor``."""
    scale = edges.target_scale
    if scale is None:
        scale = _number(1.0, like).expand(edges.rowptr.size(0) - 1)
    return Edges(*edges[:8], scale * factor, edges.loop_weight)


def hop(x: Tensor, edges: Edges, root: Tensor, root_scale: float = 1.0) -> Tensor:
    """``reduce(x) + root_scale * root``, in one pass."""
    return aggregation.propagate(x, edges, root.to(x.dtype), _number(root_scale, x))


def _teleported(x: Tensor, damped: Edges, hops: int, alpha: float) -> Tensor:
    out, share = x, _number(alpha, x)
    for _ in range(hops):
        out = aggregation.propagate(out, damped, x, share)
    return out


class _Teleporting(torch.autograd.Function):
    """The result is a polynomial in the hop, so the gradient is the same polynomial in its adjoint.

    Backward then adds up no gradients of the start, which would take two passes for each hop.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, damped: Edges, hops: int, alpha: float) -> Tensor:
        ctx.save_for_backward(*damped[:5], *damped[6:])
        ctx.options = damped.reduce, hops, alpha
        return _teleported(x, damped, hops, alpha)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Optional[Tensor], ...]:
        saved, (reduce, hops, alpha) = ctx.saved_tensors, ctx.options
        back = adjoint(Edges._make((*saved[:5], reduce, *saved[5:])), grad)
        return _teleported(grad, back, hops, alpha), None, None, None


def _is_one_node(x: Tensor, edges: Edges, hops: int) -> bool:
    is_linear = ops.is_linear(edges) and not varies(*edges[6:])
    return cuda.is_eager_on_gpu(x) and x.dim() == 2 and hops > 0 and is_linear


def teleporting(x: Tensor, edges: Edges, hops: int, alpha: float) -> Tensor:
    """Personalised PageRank: each hop returns a share ``alpha`` of the start."""
    damped = times(edges, 1 - alpha, x)
    if not torch.jit.is_scripting():
        if _is_one_node(x, damped, hops):
            return _Teleporting.apply(x, damped, hops, alpha)
    return _teleported(x, damped, hops, alpha)


def mean_of_hops(x: Tensor, edges: Edges, hops: int, alpha: float) -> Tensor:
    """``alpha * x``, and ``1 - alpha`` times the mean of the results of 1 to ``hops`` hops."""
    if hops <= 0:
        return x * alpha
    out = x
    for _ in range(hops - 1):
        out = hop(out, edges, x)
    return hop(out, times(edges, (1 - alpha) / hops, x), x, alpha)


def narrows(x: Tensor, weight: Tensor) -> bool:
    """Whether to multiply before the hops. In float16, the order decides what overflows."""
    return weight.size(0) < weight.size(1) and not by_row.multiplies_in_float16(x)


def polynomial(x: Tensor, edges: Edges, weights: List[Tensor], bias: Optional[Tensor]) -> Tensor:
    """The sum over ``k`` of ``k`` hops times ``weights[k]``."""
    own = by_row.linear(x, Dense(weights[0], bias))
    if narrows(x, weights[0]) and len(weights) > 1:  # by Horner's rule, on the narrow side
        spare_x = not weights[0].requires_grad
        out = by_row.linear(x, Dense(weights[-1]), None, None, spare_x, True)
        for k in range(len(weights) - 2, 0, -1):
            out = hop(out, edges, by_row.linear(x, Dense(weights[k]), None, None, spare_x, True))
        return hop(out, edges, own)
    for weight in weights[1:]:
        x = aggregation.propagate(x, edges)
        own = own + by_row.linear(x, Dense(weight))
    return own


def chebyshev(x: Tensor, edges: Edges, weights: List[Tensor], bias: Optional[Tensor]) -> Tensor:
    """The sum over ``k`` of the ``k``-th Chebyshev polynomial of the hop, times ``weights[k]``."""
    out, earlier, doubled = by_row.linear(x, Dense(weights[0], bias)), x, times(edges, 2.0, x)
    for k in range(1, len(weights)):
        earlier, x = (
            x,
            aggregation.propagate(x, edges) if k == 1 else hop(x, doubled, earlier, -1.0),
        )
        out = out + by_row.linear(x, Dense(weights[k]))
    return out


def beside_identity(weight: Tensor, beta: float) -> Tensor:
    """GCNII's ``(1 - beta) * I + beta * weight``, from ``[in, out]`` to a dense layer's weight."""
    identity = torch.eye(weight.size(0), dtype=weight.dtype, device=weight.device)
    return torch.lerp(identity, weight.t(), beta)
