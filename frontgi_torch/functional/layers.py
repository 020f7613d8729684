"""The layers that sum their neighbours, and the parts that they are made of."""

from typing import Any, List, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import internals, ops
from frontgi_torch.graph import Graph, GraphLike, as_graph, edge_weights, is_matrix
from frontgi_torch.graph.checks import differs, require_tensors
from frontgi_torch.graph.shared import shared_norm
from frontgi_torch.ops import Dense, Edges, Norm, cuda, standard
from frontgi_torch.ops.casts import cast
from frontgi_torch.ops.dropout import draws_on_cpu, epilogue_with_dropout
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.page_pool import pooled
from frontgi_torch.ops.spared import spared
from frontgi_torch.ops.tracing import is_lowering, is_plain_call

#: The least elements of a matrix whose rows a GPU pads inside a layer.
LEAST_PADDED = 1 << 22


def plain_edges(graph: Graph, reduce: str = "sum", edge_weight: Optional[Tensor] = None) -> Edges:
    """Describes how a layer combines neighbours, for :func:`gcn`, :func:`sage` and the like.

    ``reduce`` is ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. ``edge_weight`` has a number for each
    edge, in the order of the ``edge_index`` that the graph was made from.
    """
    weights = edge_weights(graph, edge_weight)
    return Edges(
        graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position, reduce, weights
    )


def _normalisation(
    graph: Graph, weights: Optional[Tensor], loops: str, fill: float, dtype: torch.dtype
) -> Tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():
        if weights is None:
            return shared_norm(graph, loops, fill, dtype)
    return ops.gcn_norm(graph.rowptr, graph.col, weights, loops, fill, dtype)


def gcn_edges(
    graph: Graph,
    edge_weight: Optional[Tensor] = None,
    add_self_loops: bool = True,
    improved: bool = False,
    reduce: str = "sum",
    dtype: torch.dtype = torch.float32,
) -> Edges:
    """Like :func:`plain_edges`, with the symmetric normalisation of PyG's ``GCNConv``.

    ``add_self_loops`` and ``improved`` are as in that layer, and ``dtype`` is that of the features.
    """
    weights = edge_weights(graph, edge_weight)
    loops = "as_stored" if not add_self_loops else "add" if is_matrix(graph) else "keep"
    # PyG ignores `improved` without weights.
    fill = 2.0 if improved and weights is not None else 1.0
    scale, loop_weight = _normalisation(graph, weights, loops, fill, dtype)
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
    """Combines the features of each node's incoming neighbours. A node without any gets 0.

    Args:
        x: the features, ``[..., nodes, channels]``.
        graph: an ``edge_index``, a sparse ``adj_t`` or a :class:`Graph`.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``.
        edge_weight: multiplies each message. It is ``[edges]`` or ``[edges, channels]``.
        num_targets: the rows of the result, needed only for a bipartite ``edge_index``.
    """
    if not torch.jit.is_scripting():
        require_tensors(x=x, edge_weight=edge_weight)
    if x.dim() < 2:
        raise ValueError(f"x must be [..., nodes, channels], but its shape is {list(x.shape)}")
    if num_targets is not None and num_targets < 0:
        raise ValueError(f"num_targets must not be negative, but it is {num_targets}")
    made = as_graph(graph, x.size(-2), num_targets, edge_weight is not None)
    reduce = "sum" if reduce == "add" else reduce
    if edge_weight is not None and edge_weight.dim() == 2 and edge_weight.size(1) > 1:
        return _weighted_by_channel(x, made, reduce, edge_weight)
    return propagate(x, plain_edges(made, reduce, edge_weight))


def _weighted_by_channel(x: Tensor, graph: Graph, reduce: str, weights: Tensor) -> Tensor:
    if reduce not in ["sum", "mean", "max", "min"]:
        raise ValueError(f"reduce is '{reduce}'; expected 'sum', 'mean', 'max' or 'min'")
    if is_matrix(graph) or x.dim() != 2:
        raise ValueError("edge_weight has channels, so x must be a matrix and graph an edge_index")
    if differs(
        weights.size(0), graph.col.size(0), "edge_weight must have a row for each edge"
    ) or differs(weights.size(1), x.size(1), "edge_weight must have the channels of x"):
        raise RuntimeError(
            f"edge_weight has shape {list(weights.shape)}, "
            f"but there are {graph.col.size(0)} edges and {x.size(1)} channels"
        )
    message = ops.Message(weights.to(x.dtype), graph.edge_id, True)
    out = ops.reduce_messages(spared(x), plain_edges(graph), message, reduce in ["max", "min"])
    if reduce == "mean":
        out = out / standard.row_lengths(graph.rowptr).clamp(min=1).to(
            real_dtype(x.dtype)
        ).unsqueeze(1)
    elif reduce != "sum":
        out = standard.split_columns(out, 4)[:, 2 if reduce == "max" else 3].clone()
    return out.to(x.dtype)


def propagate(
    x: Tensor,
    edges: Edges,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    bias: Optional[Tensor] = None,
    activation: str = "none",
) -> Tensor:
    """Aggregates ``x`` along ``edges``, without a weight matrix.

    The result is ``activation(aggregate + root_scale * root + bias)``. ``root`` holds the targets' own
    features, and defaults to ``x``. ``activation`` is ``"none"`` or ``"relu"``.
    """
    x = _spared_if_weights_train(x, edges)
    if x.dim() == 2:
        return ops.aggregate(x, edges, root, root_scale, bias, activation)
    # Side by side, the samples of a batch share one walk over the edges.
    batch, nodes = list(x.shape[:-2]), x.dim() - 2  # the older ONNX exporter miscounts from the end
    if root is not None:
        root = root.expand(batch + [-1, -1]).movedim(nodes, 0).flatten(1)
    if bias is not None:
        bias = bias.expand(batch + [-1]).flatten()
    out = ops.aggregate(x.movedim(nodes, 0).flatten(1), edges, root, root_scale, bias, activation)
    out = out.view([out.size(0)] + batch + [x.size(-1)]).movedim(0, nodes)
    return out.clone(memory_format=torch.contiguous_format)


def reshaped(out: Tensor, shape: List[int]) -> Tensor:
    """A new result in another shape, and yet no view, which torch would treat with more care.

    It has a version counter of its own, so backward must not read ``out``.
    """
    if not torch.jit.is_scripting():
        if not (is_plain_call() or is_lowering()):
            return out.view(shape).clone()
    return internals.unsafe_view(out, shape)


def gather(x: Tensor, index: Tensor, plus: Optional[Tensor] = None) -> Tensor:
    """``x[index] + plus``, whose backward has a fixed order of summation on every device."""
    rowptr = torch.arange(index.size(0) + 1, dtype=torch.int32, device=index.device)
    return ops.aggregate(x, Edges(rowptr, index), plus, None if plus is None else x.new_ones(1))


def _one_edge_each(index: Tensor, targets: Tensor, reduce: str, is_sorted: bool = False) -> Edges:
    """From row ``i`` to ``index[i]``. The transpose of such edges is at hand."""
    ids = torch.arange(index.size(0) + 1, dtype=index.dtype, device=index.device)
    if is_sorted:
        rows = torch.arange(targets.size(0) + 1, dtype=index.dtype, device=index.device)
        rowptr = torch.searchsorted(index.contiguous(), rows, out_int32=True)
        return Edges(rowptr, ids[:-1], ids, index, ids[:-1], reduce)
    rowptr, col, _ = ops.build_csr(torch.stack([ids[:-1], index]), index, targets, False, False)
    position = ids[:-1].scatter(0, col.long(), ids[:-1]) if reduce in ["max", "min"] else None
    return Edges(rowptr, col, ids, index, position, reduce)


def scatter(messages: Tensor, index: Tensor, targets: Tensor, reduce: str) -> Tensor:
    """Reduces each message into row ``index`` of as many rows as ``targets`` has."""
    if differs(index.size(0), messages.size(0), "index must have an entry for each message"):
        raise RuntimeError(f"index has {index.size(0)} entries for {messages.size(0)} messages")
    return ops.aggregate(messages, _one_edge_each(index, targets, reduce))


def _count_graphs(batch: Tensor) -> int:
    if not torch.jit.is_scripting():
        if not is_plain_call():  # an int would be frozen
            count: Any = torch.nn.functional.pad(batch, (1, 0), value=-1).max() + 1
            return count if torch.jit.is_tracing() else count.item()
    return int(batch.max()) + 1 if batch.numel() > 0 else 0


def readout(
    x: Tensor, batch: Tensor, reduce: str, size: Optional[int] = None, is_sorted: bool = False
) -> Tensor:
    """Reduces the nodes of each graph. ``batch`` gives each node's graph, of ``size`` graphs.

    ``is_sorted`` promises that ``batch`` never decreases.
    """
    if size is None:
        size = _count_graphs(batch)
    if differs(batch.size(0), x.size(-2), "batch must have an entry for each node"):
        raise RuntimeError(f"batch has {batch.size(0)} entries, but x has {x.size(-2)} nodes")
    return propagate(x, _one_edge_each(batch, x.new_empty((size, 0)), reduce, is_sorted))


def epilogue(
    x: Tensor,
    norm: Optional[Norm] = None,
    activation: str = "none",
    alpha: Optional[float] = None,
    p: float = 0.0,
    residual: Optional[Tensor] = None,
) -> Tensor:
    """``dropout(activation(norm(x)), p) + residual``, for ``x`` of shape ``[..., channels]``.

    ``activation`` is ``"none"``, ``"relu"``, ``"leaky_relu"``, ``"elu"``, ``"gelu"``, ``"gelu_tanh"``
    or ``"silu"``. ``alpha`` is the slope of a leaky ReLU or the depth of an ELU, by default torch's.
    """
    if norm is None:
        norm = Norm("none")
    if alpha is None:
        alpha = 0.01 if activation == "leaky_relu" else 1.0
    if p != 0 and not x.is_contiguous():  # torch draws in the order of the memory
        out = epilogue_with_dropout(_as_matrix(x), norm, activation, alpha, 0.0, None)
        out = torch.nn.functional.dropout(torch.empty_like(x).copy_(out.view_as(x)), p)
        return out if residual is None else out + residual
    if x.dim() == 2:
        return epilogue_with_dropout(x, norm, activation, alpha, p, residual)
    if residual is not None:
        residual = _as_matrix(residual.expand_as(x))
    return reshaped(
        epilogue_with_dropout(_as_matrix(x), norm, activation, alpha, p, residual), list(x.shape)
    )


def _as_matrix(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() >= 2 else x.reshape(1, -1)


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Torch's dropout, with the same draws. On the CPU it is faster, and keeps a bit for each element."""
    if not torch.jit.is_scripting():
        if training and 0 < p < 1 and draws_on_cpu(x):
            return epilogue(x, None, "none", 0.0, p)
    return torch.nn.functional.dropout(x, p, training)


def promoted(out: Tensor, operand: Optional[Tensor]) -> Tensor:
    """In the dtype that the peer's arithmetic with ``operand`` gives it, as under autocast."""
    if operand is None or operand.dtype == out.dtype:
        return out
    dtype = torch.promote_types(out.dtype, operand.dtype)
    if not torch.jit.is_scripting():
        return cast(out, dtype)
    return out.to(dtype)


def multiplies_in_float16(x: Tensor) -> bool:
    """Its range is so small that the order of the steps decides whether they overflow."""
    if x.dtype == torch.float64:
        return False
    if torch.jit.is_scripting():  # where asking about autocast crashes torch
        return torch.mm(x.new_empty(0, 0), x.new_empty(0, 0)).dtype == torch.float16
    else:
        device = "cuda" if x.is_cuda else "cpu"
        autocast = torch.is_autocast_enabled(device)
        return (torch.get_autocast_dtype(device) if autocast else x.dtype) == torch.float16


def _spared_if_weights_train(x: Tensor, edges: Edges) -> Tensor:
    weights = edges.edge_weight
    return spared(x) if weights is not None and weights.requires_grad else x


def linear(
    x: Tensor,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    spare_x: bool = False,
    ignores_unread: bool = False,
) -> Tensor:
    """``activation(x @ weight.T + root @ root_weight.T + bias)``.

    With ``spare_x``, backward works from a copy of ``x``, which may then be changed in place. With
    that or ``ignores_unread``, NaN in a row of ``x`` that has no gradient stays out of the weight's.
    """
    if x.dim() == 2:
        return ops.update(x, dense, root, root_weight, spare_x, ignores_unread)
    rows = list(x.shape[:-1])
    if root is not None:
        root = root.expand(rows + [-1]).flatten(0, -2)
    out = ops.update(x.flatten(0, -2), dense, root, root_weight, spare_x, ignores_unread)
    shape = rows + [out.size(1)]
    return reshaped(out, shape) if dense.activation == "none" else out.view(shape).clone()


def _inner_product(x: Tensor, weight: Tensor, spare_x: bool, ignores_unread: bool) -> Tensor:
    """A product that stays within the layer."""
    if not torch.jit.is_scripting():
        return pooled(x, linear, x, Dense(weight), None, None, spare_x, ignores_unread)
    return linear(x, Dense(weight), None, None, spare_x, ignores_unread)


def _inner_hop(x: Tensor, edges: Edges) -> Tensor:
    if not torch.jit.is_scripting():
        return pooled(x, propagate, x, edges)
    return propagate(x, edges)


def _multiplies_first(x: Tensor, edges: Edges, dense: Dense) -> bool:
    """A linear reduction commutes with the weight, so it is done on the narrower side.

    A sampled block is the exception: it has far fewer targets than sources to multiply.
    """
    narrows = ops.is_linear(edges) and dense.weight.size(0) < dense.weight.size(1)
    if not narrows or multiplies_in_float16(x):
        return False
    if not is_plain_call():
        return True  # a captured program must not depend on the node counts
    # A first layer's input has no gradient, so backward need not gather if the aggregate is kept.
    is_kept = x.is_cuda and dense.weight.requires_grad and not x.requires_grad
    if is_kept and torch.is_grad_enabled() and dense.weight.size(1) <= 2 * dense.weight.size(0):
        return False
    return x.size(-2) <= 2 * edges.rowptr.size(0)


def _lacking_columns(x: Tensor, width: int) -> int:
    """What rows of ``width`` lack of whole 16-byte packets, where that repays the copies on a GPU.

    Its gathers then read packets, and cuBLAS has its fastest kernels only for such rows.
    """
    if not torch.jit.is_scripting():
        if cuda.is_eager_on_gpu(x) and x.shape[:-1].numel() * width >= LEAST_PADDED:
            is_cast = x.dtype != torch.float64 and torch.is_autocast_enabled("cuda")
            return -width % (8 if is_cast else 16 // x.element_size())
    return 0


def _padded(rows: Tensor, columns: int) -> Tensor:
    """With more columns of zeros, or with a negative count, fewer columns."""
    return rows if columns == 0 else torch.nn.functional.pad(rows, [0, columns])


def _padded_if_any(rows: Optional[Tensor], columns: int) -> Optional[Tensor]:
    return None if rows is None else _padded(rows, columns)


def _narrow_product(
    x: Tensor, weight: Tensor, spare_x: bool, extra: int, ignores_unread: bool = False
) -> Tensor:
    """A product that is gathered next, with ``extra`` columns of zeros."""
    if extra > 0:
        weight = torch.nn.functional.pad(weight, [0, 0, 0, extra])
    return _inner_product(x, weight, spare_x, ignores_unread)


def _after_product(
    product: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
) -> Tensor:
    """The last hop of a layer that has multiplied first, without the product's extra columns."""
    extra = 0 if torch.jit.is_tracing() else product.size(-1) - dense.weight.size(0)
    bias = _padded_if_any(dense.bias, extra)
    return _padded(propagate(product, edges, root, root_scale, bias, dense.activation), -extra)


def _other_than(x: Tensor, root: Optional[Tensor]) -> Optional[Tensor]:
    """None where the targets' features are ``x`` itself, which saves backward an addition."""
    if root is not None and root is x:
        return None
    return root


def _aggregate_first(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    second: Optional[Dense] = None,
    spare_x: bool = True,
) -> Tensor:
    # Autocast would round x before the fused operator has reduced it.
    if x.dim() == 2 and (x.dtype == torch.float16 or not multiplies_in_float16(x)):
        x = _spared_if_weights_train(x, edges)
        extra = _lacking_columns(x, x.size(1))
        if extra > 0 and (root is None or root.size(1) == x.size(1)):
            x, dense = _padded(x, extra), Dense(_padded(dense.weight, extra), *dense[1:])
            root, root_weight = _padded_if_any(root, extra), _padded_if_any(root_weight, extra)
        return ops.aggregate_update(x, edges, dense, root, root_scale, root_weight, second, spare_x)
    out = propagate(x, edges, None if root_scale is None else root, root_scale)
    out = linear(
        out, dense, None if root_weight is None else x if root is None else root, root_weight
    )
    return out if second is None else linear(out, second)


def gcn(x: Tensor, edges: Edges, dense: Dense, spare_x: bool = False) -> Tensor:
    """A GCN layer: multiplies by ``dense.weight``, aggregates, adds the bias and activates.

    With ``spare_x``, backward does not read ``x``, which may then be changed in place.
    """
    commutes = ops.is_linear(edges) and not multiplies_in_float16(x)
    weights = edges.edge_weight
    if commutes and weights is not None and is_plain_call():
        commutes = not weights.requires_grad  # nothing is fused then, and x would need a copy
    if commutes and not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense, spare_x=spare_x)
    extra = _lacking_columns(x, dense.weight.size(0))
    return _after_product(_narrow_product(x, dense.weight, spare_x, extra), edges, dense)


def sgc(x: Tensor, edges: Edges, dense: Dense, hops: int) -> Tensor:
    """An SGC layer: aggregates ``hops`` times, and then applies ``dense``."""
    if hops <= 0:
        return linear(x, dense)
    first = _multiplies_first(x, edges, dense)
    if first:
        x = _narrow_product(x, dense.weight, True, _lacking_columns(x, dense.weight.size(0)))
    for _ in range(hops - 1):
        x = _inner_hop(x, edges)
    if first:
        return _after_product(x, edges, dense)
    return _aggregate_first(x, edges, dense)


def sage(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root_weight: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """A GraphSAGE layer: ``aggregate(x) @ dense.weight.T + root @ root_weight.T + dense.bias``.

    ``root`` holds the targets' own features, and defaults to ``x``.
    """
    if root_weight is None:
        return sgc(x, edges, dense, 1)
    root = _other_than(x, root)
    if not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense, root, None, root_weight)
    extra = _lacking_columns(x, dense.weight.size(0))
    own = _narrow_product(x if root is None else root, root_weight, False, extra)
    spare_x = root is not None or not root_weight.requires_grad
    product = _narrow_product(x, dense.weight, spare_x, extra, True)
    return _after_product(product, edges, dense, own, x.new_ones(1))


def gin(
    x: Tensor,
    edges: Edges,
    mlp: List[Dense],
    root_scale: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """A GIN layer: applies each of ``mlp`` in turn to ``aggregate(x) + root_scale * root``.

    ``root`` holds the targets' own features, and defaults to ``x``. ``root_scale`` is GIN's ``1 + eps``.
    """
    root = _other_than(x, root)
    if len(mlp) == 0:
        return propagate(x, edges, root, root_scale)
    first, done = mlp[0], 1
    if _multiplies_first(x, edges, first):
        extra = _lacking_columns(x, first.weight.size(0))
        if root is not None:
            root = _narrow_product(root, first.weight, True, extra)
        product = _narrow_product(x, first.weight, True, extra)
        out = _after_product(product, edges, first, root, root_scale)
    elif len(mlp) == 1:
        out = _aggregate_first(x, edges, first, root, root_scale)
    else:
        out, done = _aggregate_first(x, edges, first, root, root_scale, None, mlp[1]), 2
    for dense in mlp[done:]:
        out = linear(out, dense)
    return out


def searchable(points: Tensor) -> Tensor:
    """With 0 in place of NaN and infinity, which a search refuses."""
    return points.nan_to_num(0.0, 0.0, 0.0)


def learned_neighbours(
    space: Tensor,
    k: int,
    row_splits: Optional[Tensor] = None,
    queries: Optional[Tensor] = None,
    batch: Optional[Tensor] = None,
    query_batch: Optional[Tensor] = None,
) -> Tuple[Tensor, Tensor]:
    """``select_knn`` for coordinates that a model has computed, and that may have overflowed.

    Such a point's distances are NaN. So the loss shows it, and a gradient scaler skips the step.
    """
    index, distance = ops.select_knn(
        searchable(space),
        k,
        row_splits,
        None if queries is None else searchable(queries),
        batch=batch,
        query_batch=None if queries is None else query_batch,
        method="auto_in_layer",
    )
    taint = (space.detach() * 0).sum(1, keepdim=True)
    if queries is not None:
        taint = taint.sum() + (queries.detach() * 0).sum(1, keepdim=True)
    return index, distance + taint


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
