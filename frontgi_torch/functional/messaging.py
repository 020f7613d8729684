"""The maths of layers with edge features, or with several aggregators. All of it can be scripted."""

import math
from typing import List, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional import aggregation, by_row
from frontgi_torch.graph import Graph, in_csr_order
from frontgi_torch.graph.checks import is_present
from frontgi_torch.ops import Dense, Edges, Message, standard
from frontgi_torch.ops.edges import real_dtype
from frontgi_torch.ops.spared import spared
from frontgi_torch.ops.standard import row_lengths


def structure_of(graph: Graph) -> Edges:
    return Edges(graph.rowptr, graph.col, graph.t_rowptr, graph.t_col, graph.t_position)


def given_order(graph: Graph) -> Optional[Tensor]:
    """Each edge's place among the given edges, or None if that is its place in the graph."""
    return graph.edge_id if is_present(graph.edge_id) else None


def degrees(edges: Edges, like: Tensor) -> Tensor:
    """Each target's number of edges, as a column."""
    return row_lengths(edges.rowptr).to(real_dtype(like.dtype)).unsqueeze(1)


def statistics(x: Tensor, edges: Edges, message: Message, own: Optional[Tensor]) -> List[Tensor]:
    """The sum, sum of squares, max and min of each target's messages, each plus its row of ``own``."""
    shift = None if own is None else own.to(x.dtype)
    found = ops.reduce_messages(x, edges, message, True, shift)
    # TorchScript's own derivative of chunk fails where a part goes unused.
    return list(standard.split_columns(found, 4).unbind(1))


def reduced(
    x: Tensor, edges: Edges, message: Message, names: List[str], own: Optional[Tensor] = None
) -> List[Tensor]:
    """Each of ``"sum"``, ``"mean"``, ``"max"``, ``"min"``, ``"var"``, ``"std"`` and ``"squares"``, at once.

    Each of a target's messages also has its row of ``own`` added. A target without any gets 0.
    Backward reads ``own`` and the tensors of ``message``, and not ``x``.
    """
    is_bare = message.edge is None and message.edge_attr is None and message.activation == "none"
    if is_bare and own is None and len(names) == 1 and names[0] not in ["var", "std", "squares"]:
        return [aggregation.propagate(x, Edges(*edges[:5], names[0], message.scale))]

    edge = message.edge
    if edge is not None and edge.size(1) != x.size(1):  # a single column is broadcast
        if x.size(1) == 1:
            x = x.expand(-1, edge.size(1))
        elif edge.size(1) == 1:
            message = Message(edge.expand(-1, x.size(1)), *message[1:])
    if all([name in ["sum", "mean"] for name in names]):
        parts = [ops.reduce_messages(spared(x), edges, message, False)]
        if own is not None:
            count = degrees(edges, x)
            parts[0] = torch.addcmul(parts[0], count, own.masked_fill(count == 0, 0))
        if names == ["sum"]:
            return [parts[0].to(x.dtype)]
    else:
        parts = statistics(spared(x), edges, message, own)

    divisor = degrees(edges, x).clamp(min=1)
    mean, outs = parts[0] / divisor, parts[:0]
    for name in names:
        if name in ["var", "std"]:
            out = parts[1] / divisor - mean * mean
            if name == "std":  # as PyG's
                out = out.clamp(min=1e-5).sqrt()
                out = out.masked_fill(out <= math.sqrt(1e-5), 0)
        else:
            out = (
                mean
                if name == "mean"
                else parts[{"sum": 0, "squares": 1, "max": 2, "min": 3}[name]]
            )
        # A part is a view, and the variance's backward reads the mean.
        outs.append(out.to(x.dtype, copy=len(parts) > 1 and name not in ["var", "std"]))
    return outs


def degree_scaled(
    out: Tensor, degree: Tensor, scalers: List[str], averages: Tuple[Tensor, Tensor]
) -> Tensor:
    """PNA's scalers, side by side. ``averages`` are those of the degree and of its logarithm."""
    linear, logarithmic = averages
    degree = degree.to(out.dtype).view([-1] + [1] * (out.dim() - 1))
    outs: List[Tensor] = []
    for scaler in scalers:
        if scaler == "identity":
            outs.append(out)
        elif scaler == "amplification":
            outs.append(out * ((degree + 1).log() / logarithmic))
        elif scaler == "attenuation":
            outs.append(out * (logarithmic / (degree.clamp(min=1) + 1).log()))
        elif scaler == "linear":
            outs.append(out * (degree / linear))
        elif scaler == "inverse_linear":
            outs.append(out * (linear / degree.clamp(min=1)))
        else:
            raise ValueError(f"Unknown scaler '{scaler}'")
    return outs[0] if len(outs) == 1 else torch.cat(outs, -1)


def gine(x: Tensor, graph: Graph, edge_attr: Tensor, dense: Optional[Dense], reduce: str) -> Tensor:
    """The reduction of ``relu(x[j] + dense(edge_attr[e]))``."""
    edges = structure_of(graph)
    if dense is not None:
        # A few attributes are projected in registers. Many are no smaller than their projection.
        weight, bias = dense.weight, dense.bias
        if reduce in ["sum", "mean"] and weight.size(1) <= max(16, weight.size(0) // 2):
            attr = in_csr_order(graph, edge_attr)
            attr = attr if is_present(graph.edge_id) else spared(attr)
            message = Message(None, None, False, attr, spared(weight.t()), "relu")
            return reduced(x if bias is None else x + bias.to(x.dtype), edges, message, [reduce])[0]
        edge_attr = by_row.linear(edge_attr, dense)
    else:
        edge_attr = spared(edge_attr)
    x = by_row.promoted(x, edge_attr)
    message = Message(edge_attr.to(x.dtype), given_order(graph), False, None, None, "relu")
    return reduced(x, edges, message, [reduce])[0]
