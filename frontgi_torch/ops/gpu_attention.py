"""Attention in one walk, for eager calls on a GPU. It stores no weights, and backward scores again."""

from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.edges import Edges, transpose_of
from frontgi_torch.ops.update import column_sums

_forward, _backward = native._attend.default, native._attend_backward.default

# As in cuda/attention/one_pass.h.
_PACKET, _MOST_CHANNELS = 4, 128


def fits(attention: Any, query: Optional[Tensor], key: Tensor, value: Tensor, p: float) -> bool:
    """Edge features need stored weights for their gradient, and the three operators take any sizes."""
    if not cuda.is_eager_on_gpu(key) or attention.edge_attr is not None or not 0 <= p < 1:
        return False
    channels, left = divmod(key.size(1), attention.heads)
    others = [rows for rows in (query, value) if rows is not None]
    return (
        key.dtype != torch.float64
        and (left == 0 and channels % _PACKET == 0 and 0 < channels <= _MOST_CHANNELS)
        and (value is key or attention.kind == "dot")
        and all(type(rows) is Tensor and rows.dtype == key.dtype for rows in others)
        and value.shape == key.shape
        and (query is None or query is key or query.data_ptr() != key.data_ptr())
    )


def _by_head(of_terms: Tensor, rows: Tensor) -> Tensor:
    """A vector's gradient: for each head, the sum of its part of ``rows`` under its terms."""
    heads = of_terms.size(1)
    products = of_terms.t().to(rows.dtype) @ rows[: len(of_terms)]
    return products.view(heads, heads, -1).diagonal().t().flatten()


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, key: Tensor, query: Any, value: Any, vectors: Any, bias: Any, *rest: Any
    ) -> Tensor:
        edges, kept, ctx.options, ctx.by_weights = rest
        given = (key, query, value, vectors, edges.rowptr, edges.col, kept)
        out, normalisers, source_terms = on_gpu(_forward, *given, *ctx.options, bias)
        ctx.save_for_backward(*given, normalisers, source_terms, *edges[2:5])
        ctx.is_shared = query is key
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Optional[Tensor], ...]:
        saved = ctx.saved_tensors
        key, query, value, vectors, rowptr, col, kept = saved[:7]
        query = key if ctx.is_shared else query  # hooks may have unpacked them apart
        edges = Edges(rowptr, col, *saved[9:])
        with torch.autocast(grad.device.type, enabled=False):
            of_bias = column_sums(grad) if ctx.needs_input_grad[4] else None
            if torch.is_grad_enabled() or not cuda.is_eager_on_gpu(grad):
                found = _through_weights(ctx, grad, (key, query, value, vectors), edges, kept)
                return *found, of_bias, None, None, None, None
            transpose = transpose_of(edges, key, True)
            of_key, of_query, *more = on_gpu(
                _backward, grad, key, query, *saved[2:7], *ctx.options, *saved[7:9], *transpose
            )
            of_value = of_vectors = None
            if value is not None:
                of_value = more[0]
            elif len(more) == 1:
                of_vectors = column_sums(more[0])[None]
            elif ctx.needs_input_grad[3]:
                of_first = _by_head(more[0], key)
                of_second = (
                    torch.zeros_like(of_first) if query is None else _by_head(more[1], query)
                )
                of_vectors = torch.stack([of_first, of_second])
        if query is None or (ctx.is_shared and len(more) == 2):
            of_query = None  # which the key's has taken in
        elif len(of_query) < len(query):  # the targets are its leading rows
            of_query = torch.nn.functional.pad(of_query, (0, 0, 0, len(query) - len(of_query)))
        return of_key, of_query, of_value, of_vectors, of_bias, None, None, None, None


def _through_weights(
    ctx: Any, grad: Tensor, inputs: tuple[Any, ...], edges: Edges, kept: Optional[Tensor]
) -> list[Optional[Tensor]]:
    """The same gradients from public operators, for a second derivative or a batch of gradients."""
    builds_graph, needs = torch.is_grad_enabled(), ctx.needs_input_grad[:4]
    with torch.enable_grad():
        # Through views, a tensor that has two roles gets a gradient for each.
        views: list[Any] = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        factors = None if kept is None else kept * ctx.options[-1]
        out = ctx.by_weights(*views, edges, factors)
    wanted = [view for view, need in zip(views, needs, strict=True) if need]
    found = wanted and torch.autograd.grad(
        out, wanted, grad, create_graph=builds_graph, allow_unused=True
    )
    remaining = iter(found)
    return [next(remaining) if need else None for need in needs]


def attend(
    attention: Any,
    edges: Edges,
    query: Optional[Tensor],
    key: Tensor,
    value: Tensor,
    bias: Optional[Tensor],
    p: float,
    kept: Optional[Tensor],
    by_weights: Callable[..., tuple[Tensor, Tensor]],
) -> Tensor:
    """``kept`` is dropout's mask by slot. ``by_weights`` is the same attention in three operators."""
    kind, heads, loops, slope = attention[:4]
    targets, vectors = edges.rowptr.size(0) - 1, None
    if kind != "dot":
        used = attention.vectors[: 1 + (kind == "additive")]
        vectors = torch.stack(used).flatten(1) if len(used) > 1 else used[0].reshape(1, -1)
    bare = attention._replace(vectors=[])

    def again(
        key: Tensor, query: Any, value: Any, vectors: Any, edges: Edges, factors: Any
    ) -> Tensor:
        whole = bare._replace(vectors=[] if vectors is None else list(vectors))
        query = None if query is None else query[:targets]
        value = key if value is None else value
        return by_weights(whole, edges, query, key, value, None, factors, None, None)[0]

    options = (kind, heads, loops, slope, 1 / (1 - p))
    rows = (key, query, value if kind == "dot" else None)
    return _Attend.apply(*rows, vectors, bias, edges, kept, options, again)
