"""The maths of the attention layers, written once. All of it can be scripted.

Features are ``[nodes, heads * channels]``. Numbers that belong to an edge and a head have a row for
each slot, as ``ops/slots.py`` describes. Nothing has a row of channels for each edge.
"""

import math
from typing import List, NamedTuple, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import by_row
from frontgi_torch.graph import Graph
from frontgi_torch.graph.checks import is_present
from frontgi_torch.ops import Dense, Edges, dropout_mask, standard
from frontgi_torch.ops import gpu_attention as one_pass
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.tracing import (
    is_compiling,
    is_lowering,
    is_plain_call,
    records_gradients,
)
from frontgi_torch.ops.dropout import draws_on_cpu
from frontgi_torch.ops.edges import real_dtype, transpose_of


class Attention(NamedTuple):
    """How an edge from ``j`` to ``i`` is scored, where ``e`` is ``edge_attr[slot] @ edge_weight.T``.

    - ``"additive"``, of GAT: ``leaky_relu(vectors[0] . key[j] + vectors[1] . query[i] + vectors[2] . e)``
    - ``"gated"``, of GATv2: ``vectors[0] . leaky_relu(key[j] + query[i] + e)``
    - ``"dot"``, of a transformer: ``query[i] . (key[j] + e) / sqrt(channels)``. The value gains ``e`` too.
    """

    kind: str
    heads: int
    loops: bool
    slope: float
    vectors: List[Tensor]
    edge_attr: Optional[Tensor] = None
    edge_weight: Optional[Tensor] = None


def with_positions(edges: Edges, sources: Tensor) -> Edges:
    """With the transpose that several operators of backward would otherwise each make."""
    if not records_gradients():
        return edges
    t_rowptr, t_col, t_position = transpose_of(edges, sources, True)
    return Edges(edges.rowptr, edges.col, t_rowptr, t_col, t_position)


def from_own_rows(edges: Edges) -> Edges:
    """The same edges, each from a source of its own: its row in a matrix by slot."""
    count = edges.col.size(0)
    ids = torch.arange(count + 1, dtype=torch.int32, device=edges.col.device)
    if not records_gradients():
        return Edges(edges.rowptr, ids[:-1])
    return Edges(edges.rowptr, ids[:-1], ids, standard.row_of_each(edges.rowptr, count), ids[:-1])


def _dots_with(vectors: List[Tensor], x: Tensor, heads: int) -> Tensor:
    """``[nodes, vectors, heads]``, as the scores of edges from each vector to each node."""
    count, nodes = len(vectors), x.size(0)
    ids = torch.arange((nodes + 1) * count, dtype=torch.int32, device=x.device)
    edges = Edges(ids[::count], ids[:count].repeat(nodes))
    if records_gradients():
        t_rowptr = torch.arange(count + 1, device=x.device) * nodes
        t_position = ids[: nodes * count].view(nodes, count).t().flatten()
        edges = Edges(edges.rowptr, edges.col, t_rowptr, ids[:nodes].repeat(count), t_position)
    stacked = torch.stack([vector.flatten() for vector in vectors]).to(x.dtype)
    return ops.edge_scores(x, stacked, edges, False, heads).view(nodes, count, heads)


def score_terms(
    attention: Attention, edges: Edges, query: Optional[Tensor], key: Tensor
) -> Tuple[Optional[Tensor], Optional[Tensor], Optional[Tensor]]:
    """What is added up before the softmax: by slot, by target and by source."""
    heads, vectors = attention.heads, attention.vectors
    attr, weight = attention.edge_attr, attention.edge_weight
    if attention.kind == "additive":
        by_slot: Optional[Tensor] = None
        if attr is not None and weight is not None:
            # Rounded to 16 bits, a score near zero would take the leaky ReLU's other slope.
            dtype = real_dtype(attr.dtype)
            folded = vectors[2].reshape(-1, 1).to(dtype) * weight.to(dtype)
            folded = folded.view(heads, -1, weight.size(1)).sum(1)
            by_slot = by_row.linear(attr.to(dtype), Dense(folded))
        if query is None:
            return by_slot, None, _dots_with(vectors[:1], key, heads)[:, 0]
        if query is key:  # the targets are the leading sources
            both = _dots_with(vectors[:2], key, heads)
            return by_slot, both[: edges.rowptr.size(0) - 1, 1], both[:, 0]
        by_target = _dots_with(vectors[1:2], query, heads)[:, 0]
        return by_slot, by_target, _dots_with(vectors[:1], key, heads)[:, 0]

    assert query is not None
    if attention.kind == "gated":
        scores = ops.edge_scores(
            query, key, edges, attention.loops, heads, vectors[0].flatten(), attention.slope,
            attr, None if weight is None else weight.t(),
        )  # fmt: skip
        return scores, None, None
    scores = ops.edge_scores(query, key, edges, attention.loops, heads)
    if attr is not None and weight is not None:
        # query . (weight @ attr) is (query @ weight) . attr, whose product is per node.
        own, queries, weights = from_own_rows(edges), query.chunk(heads, 1), weight.chunk(heads)
        parts: List[Tensor] = []
        for head in range(heads):
            projected = by_row.linear(queries[head], Dense(weights[head].t()), ignores_unread=True)
            parts.append(ops.edge_scores(projected, attr.to(projected.dtype), own, False, 1))
        scores = scores + torch.cat(parts, 1)
    return scores, None, None


def softmax(
    attention: Attention,
    edges: Edges,
    terms: Tuple[Optional[Tensor], Optional[Tensor], Optional[Tensor]],
    sources: Tensor,
    channels: int,
) -> Tensor:
    scale = 1 / math.sqrt(channels) if attention.kind == "dot" else 1.0
    slope = attention.slope if attention.kind == "additive" else 1.0
    return ops.edge_softmax(*terms, edges, sources, attention.loops, scale, slope)


def weighted_sum(
    attention: Attention, edges: Edges, weights: Tensor, value: Tensor, bias: Optional[Tensor]
) -> Tensor:
    out = ops.head_sum(value, weights, edges, attention.loops, bias)
    attr, weight = attention.edge_attr, attention.edge_weight
    if attention.kind != "dot" or attr is None or weight is None:
        return out
    # Each head sums the attributes first, and then multiplies per node.
    own, heads = from_own_rows(edges), attention.heads
    columns, matrices = weights.chunk(heads, 1), weight.chunk(heads)
    parts: List[Tensor] = []
    for head in range(heads):
        summed = ops.head_sum(attr, columns[head], own)
        parts.append(by_row.linear(summed, Dense(matrices[head])))
    return out + torch.cat(parts, 1)


class Shown(NamedTuple):
    """How a layer returns its attention weights."""

    order: Tensor  # the slots that are shown
    like: Tensor  # has their dtype, and two or three axes


class Dropout(NamedTuple):
    """Of the weights. The peer draws its mask in the order of its edges, and then of its loops."""

    p: float
    edge_id: Tensor  # as a Graph's
    sorts_loops_in: bool  # as for a matrix
    like: Tensor  # has the dtype of the peer's weights, on which a GPU's draws depend


class _Mask(NamedTuple):
    p: float
    rows: Optional[Tensor]  # each slot's row of the peer's mask, if it is another than the slot
    size: int
    like: Tensor


def _peers_mask(dropout: Dropout, graph: Edges, adds_loops: bool, sources: int) -> _Mask:
    p, edge_id, sorts_loops_in, like = dropout
    edges = graph.col.size(0)
    if not adds_loops:
        return _Mask(p, edge_id if is_present(edge_id) else None, edges, like)
    loops = _loop_count(graph.rowptr.size(0) - 1, sources)
    if not torch.jit.is_scripting():
        # Neither allows a size that depends on the data, and so neither can hold the peer's layer.
        is_compiled = is_compiling() and not (torch.compiler.is_exporting() or is_lowering())
        if is_compiled or not cuda.may_wait(graph.col):
            return _Mask(p, None, edges + loops, like)

    target = torch.repeat_interleave(standard.row_lengths(graph.rowptr), output_size=edges)
    is_loop = graph.col == target
    if sorts_loops_in:
        ends = slot_ends(graph, loops)
        key = ends[1] * sources + ends[0]
        key = key.masked_fill(torch.nn.functional.pad(is_loop, [0, loops]), 2**62)
        count = (~is_loop).nonzero().size(0) + loops
        return _Mask(p, key.argsort().argsort().clamp(max=count - 1), count, like)
    rows, stored = edge_id, edge_id[is_loop]
    if not is_plain_call() or stored.size(0) > 0:
        earlier = standard.count_into(stored.long(), edges).cumsum(0)
        rows = (rows - earlier.index_select(0, rows)).clamp(min=0)
    left = edges - stored.size(0)
    added = torch.arange(loops, dtype=rows.dtype, device=rows.device) + left
    return _Mask(p, torch.cat([rows, added]), left + loops, like)


def _drawn_by_torch(dropout: _Mask, heads: int) -> Tensor:
    """The factors by slot."""
    drawn = torch.nn.functional.dropout(dropout.like.new_ones((dropout.size, heads)), dropout.p)
    rows = dropout.rows
    return drawn if rows is None else drawn.index_select(0, rows)


def _dropped(weights: Tensor, dropout: _Mask) -> Tensor:
    p, rows, heads = dropout.p, dropout.rows, weights.size(1)
    if not torch.jit.is_scripting():
        if 0 < p < 1 and draws_on_cpu(weights):
            kept = dropout_mask.next_mask(dropout.size * heads, p)
            if rows is not None:
                kept = dropout_mask.gather_rows(kept, heads, rows)
            # Wide rows fill the vectors.
            flat = weights if is_lowering() else weights.view(-1, math.gcd(weights.numel(), 256))
            return ops.epilogue(flat, ops.Norm("none"), "none", 0.0, None, p, kept)[0].view_as(
                weights
            )
    return weights * _drawn_by_torch(dropout, heads)


def _through(weights: Tensor, shown: Shown) -> Tuple[Tensor, Tensor]:
    """The weights again, made from what is shown of them, so that this gets their gradient."""
    listed = weights.index_select(0, shown.order).to(shown.like.dtype)
    listed = listed.unsqueeze(2) if shown.like.dim() == 3 else listed
    by_slot = torch.zeros_like(weights).index_copy(
        0, shown.order, listed.flatten(1).to(weights.dtype)
    )
    return by_slot, listed


def attend(
    attention: Attention,
    edges: Edges,
    query: Optional[Tensor],
    key: Tensor,
    value: Tensor,
    bias: Optional[Tensor] = None,
    factors: Optional[Tensor] = None,
    dropout: Optional[Dropout] = None,
    shown: Optional[Shown] = None,
) -> Tuple[Tensor, Tensor]:
    """The weighted sum of the values, and the weights, which mean something only as ``shown``.

    A transformer shows them before ``factors`` and dropout, and the others after.
    """
    if not torch.jit.is_scripting():
        for rows in (query, key, value):
            if rows is not None and hasattr(
                rows, "recording"
            ):  # infer must see the whole hop at once
                recording, features = rows.recording, (query, key, value)
                return recording.attend(
                    attention, edges, features, bias, factors, dropout, shown
                ), rows

    edges = with_positions(edges, value)
    mask: Optional[_Mask] = None
    if dropout is not None:
        mask = _peers_mask(dropout, edges, attention.loops, value.size(0))
    if not torch.jit.is_scripting():
        p = 0.0 if dropout is None else dropout.p
        if factors is None and shown is None and one_pass.fits(attention, query, key, value, p):
            kept = None if mask is None else _drawn_by_torch(mask, attention.heads) > 0
            return one_pass.attend(
                attention, edges, query, key, value, bias, p, kept, _by_weights
            ), key
    return _by_weights(attention, edges, query, key, value, bias, factors, mask, shown)


def _by_weights(
    attention: Attention,
    edges: Edges,
    query: Optional[Tensor],
    key: Tensor,
    value: Tensor,
    bias: Optional[Tensor],
    factors: Optional[Tensor],
    dropout: Optional[_Mask],
    shown: Optional[Shown],
) -> Tuple[Tensor, Tensor]:
    """In three steps, which store a weight for each slot and head."""
    sources = value.new_empty((value.size(0), 0))
    terms = score_terms(attention, edges, query, key)
    weights = listed = softmax(attention, edges, terms, sources, key.size(1) // attention.heads)
    if shown is not None and attention.kind == "dot":
        weights, listed = _through(weights, shown)
    if factors is not None:
        weights = weights * factors
    if dropout is not None:
        weights = _dropped(weights, dropout)
    if shown is not None and attention.kind != "dot":
        weights, listed = _through(weights, shown)
    return weighted_sum(attention, edges, weights, value, bias), listed


def loop_count(graph: Graph) -> int:
    """The nodes that are both sources and targets."""
    return _loop_count(graph.rowptr.size(0) - 1, graph.sources.size(0))


def _loop_count(targets: int, sources: int) -> int:
    return min(targets, sources) if torch.jit.is_scripting() else standard.at_most(targets, sources)


def slot_ends(edges: Edges, loops: int) -> Tensor:
    """``[2, slots]``: the source and target of each, where ``loops`` are added."""
    own = torch.arange(loops, device=edges.col.device)
    source, target = standard.ends(edges.rowptr, edges.col)
    return torch.stack([torch.cat([source, own]), torch.cat([target, own])])


def slots_in_order(edges: Edges, edge_id: Tensor, loops: Optional[int]) -> Tensor:
    """The slots as the edges were given. Added ``loops`` come last, and the stored ones are left out."""
    count = edges.col.size(0)
    order = torch.arange(count, device=edges.col.device)
    if is_present(edge_id):
        order = order.scatter(0, edge_id.long(), order)
    if loops is None:
        return order
    source, target = standard.ends(edges.rowptr, edges.col)
    own = torch.arange(count, count + loops, device=order.device)
    return torch.cat([order[(source != target)[order]], own])
