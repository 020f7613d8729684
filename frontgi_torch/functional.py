"""Each layer's maths, written once. All of it can be scripted.

A layer is a choice of :class:`Edges` (who sends what to whom) and of dense layers. Features are
``[..., nodes, channels]``, and weights are ``[out, in]``.
"""

from typing import List, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph import Graph, GraphLike, as_graph, edge_weights, is_matrix
from frontgi_torch.ops import Dense, Edges

__all__ = [
    "Dense",
    "Edges",
    "aggregate",
    "fold_batch_norm",
    "gather",
    "gcn",
    "gcn_edges",
    "gin",
    "linear",
    "plain_edges",
    "propagate",
    "sage",
    "scatter",
    "sgc",
]


def plain_edges(graph: Graph, reduce: str = "sum", edge_weight: Optional[Tensor] = None) -> Edges:
    """The graph's edges as they are, with their weights if there are any."""
    weights = edge_weights(graph, edge_weight)
    return Edges(
        graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position, reduce, weights
    )


def gcn_edges(
    graph: Graph,
    edge_weight: Optional[Tensor] = None,
    add_self_loops: bool = True,
    improved: bool = False,
    reduce: str = "sum",
    dtype: torch.dtype = torch.float32,
) -> Edges:
    """The edges under PyG's symmetric normalisation, for features of ``dtype``."""
    weights = edge_weights(graph, edge_weight)
    loops = "as_stored" if not add_self_loops else "add" if is_matrix(graph) else "keep"
    fill = (
        2.0 if improved and weights is not None else 1.0
    )  # PyG ignores `improved` without weights
    scale, loop_weight = ops.gcn_norm(graph.rowptr, graph.col, weights, loops, fill, dtype)
    return Edges(
        graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position, reduce,
        weights, scale, scale, loop_weight if add_self_loops else None,
    )  # fmt: skip


def aggregate(
    x: Tensor,
    graph: GraphLike,
    reduce: str = "sum",
    edge_weight: Optional[Tensor] = None,
    num_targets: Optional[int] = None,
) -> Tensor:
    """The ``"sum"``, ``"mean"``, ``"max"`` or ``"min"`` of each node's incoming neighbours.

    ``graph`` is an ``edge_index``, a sparse ``adj_t`` or a :class:`Graph`. A node without neighbours
    gets 0. ``num_targets`` is needed only for a bipartite ``edge_index``.
    """
    if x.dim() < 2:
        raise ValueError(f"x must be [..., nodes, channels], but its shape is {list(x.shape)}")
    if num_targets is not None and num_targets < 0:
        raise ValueError(f"num_targets must not be negative, but it is {num_targets}")
    made = as_graph(graph, x.size(-2), num_targets, edge_weight is not None)
    return propagate(x, plain_edges(made, "sum" if reduce == "add" else reduce, edge_weight))


def propagate(
    x: Tensor,
    edges: Edges,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    bias: Optional[Tensor] = None,
    activation: str = "none",
) -> Tensor:
    """``activation(reduction + root_scale * root + bias)``; without ``root``, it is ``x``."""
    if x.dim() == 2:
        return ops.aggregate(x, edges, root, root_scale, bias, activation)
    # Side by side, the samples of a batch share one walk over the edges.
    batch = list(x.shape[:-2])
    if root is not None:
        root = root.expand(batch + [-1, -1]).movedim(-2, 0).flatten(1)
    if bias is not None:
        bias = bias.expand(batch + [-1]).flatten()
    out = ops.aggregate(x.movedim(-2, 0).flatten(1), edges, root, root_scale, bias, activation)
    return out.view([out.size(0)] + batch + [x.size(-1)]).movedim(0, -2).contiguous()


def gather(x: Tensor, index: Tensor) -> Tensor:
    """``x[index]``, whose backward has a fixed order of summation on every device."""
    rowptr = torch.arange(index.size(0) + 1, dtype=torch.int32, device=index.device)
    return ops.aggregate(x, Edges(rowptr, index))


def scatter(messages: Tensor, index: Tensor, targets: Tensor, reduce: str) -> Tensor:
    """Reduces each message into row ``index``, which ascends, of as many rows as ``targets`` has."""
    rowptr = torch.searchsorted(index, torch.arange(targets.size(0) + 1, device=index.device))
    ids = torch.arange(index.size(0) + 1, device=index.device)
    return ops.aggregate(messages, Edges(rowptr, ids[:-1], ids, index, ids[:-1], reduce))


def linear(
    x: Tensor, dense: Dense, root: Optional[Tensor] = None, root_weight: Optional[Tensor] = None
) -> Tensor:
    """``activation(x @ weight.T + root @ root_weight.T + bias)``."""
    if x.dim() == 2:
        return ops.update(x, dense, root, root_weight)
    rows = list(x.shape[:-1])
    if root is not None:
        root = root.expand(rows + [-1]).flatten(0, -2)
    out = ops.update(x.flatten(0, -2), dense, root, root_weight)
    return out.view(rows + [out.size(1)])


def _multiplies_first(x: Tensor, edges: Edges, dense: Dense) -> bool:
    """A linear reduction commutes with the weight, so it is done on the narrower side.

    A sampled block is the exception: it has far fewer targets than sources to multiply.
    """
    narrows = ops.is_linear(edges) and dense.weight.size(0) < dense.weight.size(1)
    if not narrows or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return narrows  # a captured program must not depend on the node counts
    return x.size(-2) <= 2 * edges.rowptr.size(0)


def _aggregate_first(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    second: Optional[Dense] = None,
) -> Tensor:
    if x.dim() == 2:
        return ops.aggregate_update(x, edges, dense, root, root_scale, root_weight, second)
    out = propagate(x, edges, None if root_scale is None else root, root_scale)
    out = linear(
        out, dense, None if root_weight is None else x if root is None else root, root_weight
    )
    return out if second is None else linear(out, second)


def gcn(x: Tensor, edges: Edges, dense: Dense) -> Tensor:
    """``reduce(x @ weight.T) + bias``. Max and min see the products, as in PyG."""
    if ops.is_linear(edges) and not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense)
    return propagate(
        linear(x, Dense(dense.weight)), edges, None, None, dense.bias, dense.activation
    )


def sgc(x: Tensor, edges: Edges, dense: Dense, hops: int) -> Tensor:
    """``dense`` after ``hops`` reductions."""
    if hops <= 0:
        return linear(x, dense)
    first = _multiplies_first(x, edges, dense)
    if first:
        x = linear(x, Dense(dense.weight))
    for _ in range(hops - 1):
        x = propagate(x, edges)
    if first:
        return propagate(x, edges, None, None, dense.bias, dense.activation)
    return _aggregate_first(x, edges, dense)


def sage(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root_weight: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """``reduce(x) @ weight.T + root @ root_weight.T + bias``; without ``root``, it is ``x``."""
    if root_weight is None:
        return sgc(x, edges, dense, 1)
    if not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense, root, None, root_weight)
    own = linear(x if root is None else root, Dense(root_weight))
    return propagate(
        linear(x, Dense(dense.weight)), edges, own, x.new_ones(1), dense.bias, dense.activation
    )


def gin(
    x: Tensor,
    edges: Edges,
    mlp: List[Dense],
    root_scale: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """``mlp(reduce(x) + root_scale * root)``; without ``root``, it is ``x``."""
    if len(mlp) == 0:
        return propagate(x, edges, root, root_scale)
    first, done = mlp[0], 1
    if _multiplies_first(x, edges, first):
        if root is not None:
            root = linear(root, Dense(first.weight))
        out = propagate(
            linear(x, Dense(first.weight)), edges, root, root_scale, first.bias, first.activation
        )
    elif len(mlp) == 1:
        out = _aggregate_first(x, edges, first, root, root_scale)
    else:
        out, done = _aggregate_first(x, edges, first, root, root_scale, None, mlp[1]), 2
    for dense in mlp[done:]:
        out = linear(out, dense)
    return out


def fold_batch_norm(
    dense: Dense,
    statistics: Tuple[Tensor, Tensor],
    eps: float,
    weight: Optional[Tensor],
    bias: Optional[Tensor],
) -> Dense:
    """``dense``, then batch norm with a fixed ``(mean, variance)``, as one dense layer."""
    mean, variance = statistics
    narrow = dense.weight.element_size() < 4
    if narrow:
        mean, variance = mean.float(), variance.float()
    scale = (variance + eps).rsqrt_()
    if weight is not None:
        scale = scale * weight
    dense_bias = dense.bias
    centred = -mean if dense_bias is None else dense_bias - mean
    shift = centred * scale if bias is None else torch.addcmul(bias, centred, scale)
    folded = dense.weight * scale.unsqueeze(1)
    return Dense(folded.to(dense.weight.dtype) if narrow else folded, shift, dense.activation)


def require_cached_nodes(cached: int, given: int) -> None:
    if not torch.jit.is_tracing() and cached != given:
        raise ValueError(
            f"cached=True holds a graph of {cached} nodes, but there are now {given}; "
            "use cached=False where the graph changes"
        )
