"""Reduces each target's neighbours, with the self term, bias and activation folded in."""

from typing import Collection, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.edge_dot import edge_dot, row_dot
from frontgi_torch.ops.edges import Edges, adjoint, identity_edges, is_linear, linear_target_scale
from frontgi_torch.ops.pick_winners import pick_winners
from frontgi_torch.ops.rules import Gradients, register_derivatives, register_shapes, total, varies
from frontgi_torch.ops.update import column_sums, through_activation


def aggregate(
    x: Tensor,
    edges: Edges,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    bias: Optional[Tensor] = None,
    activation: str = "none",
) -> Tensor:
    """``activation(reduction + root_scale * root + bias)``.

    ``root_scale`` has one entry, or one per target. Without ``root``, it scales ``x`` itself.
    """
    return torch.ops.frontgi.aggregate(x, *edges, root, root_scale, bias, activation)


class _Aggregate(NamedTuple):
    x: Tensor
    rowptr: Tensor
    col: Tensor
    t_rowptr: Optional[Tensor]
    t_col: Optional[Tensor]
    t_position: Optional[Tensor]
    reduce: str
    edge_weight: Optional[Tensor]
    source_scale: Optional[Tensor]
    target_scale: Optional[Tensor]
    loop_weight: Optional[Tensor]
    root: Optional[Tensor]
    root_scale: Optional[Tensor]
    bias: Optional[Tensor]
    activation: str

    @property
    def edges(self) -> Edges:
        return Edges._make(self[1:11])

    @property
    def root_rows(self) -> Tensor:
        return self.x if self.root is None else self.root


def _scale_rows(rows: Tensor, scale: Optional[Tensor]) -> Tensor:
    return rows if scale is None else rows * scale.reshape(-1, 1)


def _decompose(call: _Aggregate) -> Optional[Tensor]:
    """Peels off what the rules below leave out: max and min, and scales beside varying weights."""
    edges = call.edges
    scaled = edges.source_scale is not None or edges.target_scale is not None
    if is_linear(edges) and not (scaled and varies(*edges[6:])):
        return None
    x = _scale_rows(call.x, edges.source_scale)
    unscaled = edges._replace(source_scale=None, target_scale=None)
    out = aggregate(x, unscaled) if is_linear(edges) else pick_winners(x, unscaled)[0]
    out = _scale_rows(out, edges.target_scale).to(call.x.dtype)
    if (
        call.root is None
        and call.root_scale is None
        and call.bias is None
        and call.activation == "none"
    ):
        return out
    root = call.root if call.root_scale is None else call.root_rows
    return aggregate(out, identity_edges(out), root, call.root_scale, call.bias, call.activation)


def _backward(call: _Aggregate, out: Tensor, grad: Tensor, needs: Collection[str]) -> Gradients:
    grad = through_activation(grad, out, call.activation)
    edges = call.edges

    def of_root_scale() -> Tensor:
        assert call.root_scale is not None
        per_target = row_dot(grad, call.root_rows)
        single = call.root_scale.numel() == 1
        return (column_sums(per_target[:, None]) if single else per_target).view_as(call.root_scale)

    def of_message() -> Tensor:
        return _scale_rows(grad, linear_target_scale(edges, call.x)).to(grad.dtype)

    own_scale = call.root_scale if call.root is None else None
    rules = {
        "x": lambda: aggregate(grad, adjoint(edges, call.x), root_scale=own_scale),
        "edge_weight": lambda: edge_dot(of_message(), call.x, edges),
        "loop_weight": lambda: row_dot(of_message(), call.x),
        "root": lambda: _scale_rows(grad, call.root_scale),
        "root_scale": of_root_scale,
        "bias": lambda: column_sums(grad),
    }
    return {name: rules[name]() for name in needs}


def _jvp(call: _Aggregate, out: Tensor, tangent: _Aggregate) -> Tensor:
    edges = call.edges
    terms = [None if tangent.x is None else aggregate(tangent.x, edges), tangent.bias]
    if tangent.edge_weight is not None or tangent.loop_weight is not None:
        edge_weight, loop_weight = tangent.edge_weight, tangent.loop_weight
        if edge_weight is None:
            edge_weight = out.new_zeros(edges.col.size(0))
        if loop_weight is None and edges.loop_weight is not None:
            loop_weight = torch.zeros_like(edges.loop_weight)
        terms.append(
            aggregate(call.x, edges._replace(edge_weight=edge_weight, loop_weight=loop_weight))
        )
    root_change = tangent.x if call.root is None else tangent.root
    if call.root_scale is not None and root_change is not None:
        terms.append(_scale_rows(root_change, call.root_scale))
    if tangent.root_scale is not None:
        terms.append(_scale_rows(call.root_rows, tangent.root_scale))
    return through_activation(total(*terms).to(out.dtype).expand_as(out), out, call.activation)


def _unread(call: _Aggregate, needs: Collection[str]) -> Collection[str]:
    reads_rows = any(name in needs for name in ("edge_weight", "loop_weight", "root_scale"))
    return (() if reads_rows else ("x", "root")) + (() if call.activation == "relu" else ("out",))


register_shapes("aggregate", lambda x, rowptr, *_: x.new_empty(rowptr.size(0) - 1, x.size(1)))
register_derivatives("aggregate", _Aggregate, _backward, _jvp, _unread, _decompose)
