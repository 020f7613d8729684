"""Aggregation along edges, without a weight matrix."""

from typing import Any, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.argument_types import require_type
from frontgi_torch.graph import Graph, GraphLike, as_graph, edge_weights, is_matrix
from frontgi_torch.graph.checks import differs, require_tensors
from frontgi_torch.graph.shared import shared_norm
from frontgi_torch.ops import Edges, standard
from frontgi_torch.ops.core.tracing import is_plain_call
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.spared import spared


def plain_edges(graph: Graph, reduce: str = "sum", edge_weight: Optional[Tensor] = None) -> Edges:
    """Describes how a layer combines neighbours, for :func:`gcn`, :func:`sage` and the like.

    ``reduce`` is ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. ``edge_weight`` has a number for each
    edge, in the order of the ``edge_index`` that the graph was made from.
    """
    if not torch.jit.is_scripting():
        require_type("graph", graph, Graph)
        require_tensors(edge_weight=edge_weight)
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
    if not torch.jit.is_scripting():
        require_type("graph", graph, Graph)
        require_tensors(edge_weight=edge_weight)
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
    if not torch.jit.is_scripting():
        require_type("edges", edges, Edges)
        require_tensors(x=x, root=root, root_scale=root_scale, bias=bias)
    x = spared_if_weights_train(x, edges)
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


def gather(x: Tensor, index: Tensor, plus: Optional[Tensor] = None) -> Tensor:
    """``x[index] + plus``, whose backward has a fixed order of summation on every device."""
    if not torch.jit.is_scripting():
        require_tensors(x=x, index=index)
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
    if not torch.jit.is_scripting():
        require_tensors(messages=messages, index=index, targets=targets)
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
    if not torch.jit.is_scripting():
        require_tensors(x=x, batch=batch)
    if size is None:
        size = _count_graphs(batch)
    if differs(batch.size(0), x.size(-2), "batch must have an entry for each node"):
        raise RuntimeError(f"batch has {batch.size(0)} entries, but x has {x.size(-2)} nodes")
    return propagate(x, _one_edge_each(batch, x.new_empty((size, 0)), reduce, is_sorted))


def spared_if_weights_train(x: Tensor, edges: Edges) -> Tensor:
    weights = edges.edge_weight
    return spared(x) if weights is not None and weights.requires_grad else x
