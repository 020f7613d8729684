"""PyG's layers that repeat a weighted sum over one graph."""

from collections.abc import Callable
from typing import Any, Optional

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, SparseTensor
from torch_geometric.utils import one_hot

from frontgi_torch import functional
from frontgi_torch.drop_ins import caches, gate
from frontgi_torch.functional import Dense, hops
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.graph.checks import is_surely
from frontgi_torch.nn.arguments import Adjacency, pyg_form
from frontgi_torch.nn.normalising import LINEAR, Caching, Normalising
from frontgi_torch.ops.edges import EdgesTuple


class LGConv(Normalising, pyg.LGConv):
    """:class:`torch_geometric.nn.LGConv`, with every hop on frontgi_torch's kernels."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges = self._for_hops(x, edge_index, edge_weight, self.normalize, False)
        return promoted(functional.propagate(x, edges), edge_weight)


class APPNP(Caching, pyg.APPNP):
    """:class:`torch_geometric.nn.APPNP`, with the teleport term inside the kernel."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_edge_index: Optional[OptPairTensor]
    _cached_adj_t: Optional[SparseTensor]
    _cached_edges: Optional[EdgesTuple]

    _reductions = LINEAR
    _numbers = ("alpha",)

    def _lacks_a_forward(self) -> bool:
        return (self.training and self.dropout > 0) or super()._lacks_a_forward()

    @property
    def _scripts_peer(self) -> bool:
        return self.dropout > 0 or super()._scripts_peer

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight) or (self.training and self.dropout > 0):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges = self._edges_for_hops(x, edge_index, edge_weight)
        return promoted(hops.teleporting(x, edges, self.K, float(self.alpha)), edge_weight)


class GCN2Conv(Caching, pyg.GCN2Conv):
    """:class:`torch_geometric.nn.GCN2Conv`, with the initial residual inside the kernel."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_edge_index: Optional[OptPairTensor]
    _cached_adj_t: Optional[SparseTensor]
    _cached_edges: Optional[EdgesTuple]

    _reductions = LINEAR
    _numbers = ("alpha", "beta")
    _weights = dict.fromkeys(["weight1", "weight2"], ("channels", "channels"))

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None
    ) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if (
                self._hands_over(x, edge_index, edge_weight)
                or x_0.dim() != 2
                or x_0.size(1) != x.size(-1)
            ):
                return self._peer_forward(x, x_0, pyg_form(edge_index), edge_weight)

        alpha, beta = float(self.alpha), float(self.beta)
        edges = hops.times(self._edges(x, edge_index, edge_weight), 1 - alpha, x)
        targets = edges.rowptr.size(0) - 1
        rows = targets if x.dim() == 2 else x.size(0)  # PyG cuts it by the result's first axis
        start = x_0 if is_surely(x_0.size(0), rows) else x_0[:rows].expand(targets, -1)
        dense = Dense(hops.beside_identity(self.weight1, beta))
        if self.weight2 is None:
            return functional.linear(hops.hop(x, edges, start, alpha), dense)
        else:
            of_start = hops.beside_identity(self.weight2, beta)
            return functional.linear(functional.propagate(x, edges), dense, alpha * start, of_start)


class SSGConv(Normalising, pyg.SSGConv):
    """:class:`torch_geometric.nn.SSGConv`, with the running sum inside the kernel."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_h: Optional[Tensor]

    _reductions = LINEAR
    _numbers = ("alpha",)
    _linears = {"lin": True}

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        cache, alpha = self._cached_h, float(self.alpha)
        if cache is not None:
            caches.require_nodes(cache.size(-2), x.size(-2))
            x = cache.clone() if caches.cannot_train(cache) else cache.detach()
        else:
            edges = self._for_hops(x, edge_index, edge_weight, True, self.add_self_loops)
            if self._fuses_linears:
                weight, bias = self.lin.weight, self.lin.bias
                if not self.cached and hops.narrows(x, weight):
                    product = functional.linear(x, Dense(weight), spare_x=True)
                    out = hops.mean_of_hops(product, edges, self.K, alpha)
                    return out if bias is None else out + bias.to(out.dtype)
            x = hops.mean_of_hops(x, edges, self.K, alpha)
            if self.cached:
                self._cached_h = x
        if self._fuses_linears:
            return functional.linear(x, Dense(self.lin.weight, self.lin.bias))
        else:
            return self.lin(x)


class ARMAConv(Normalising, pyg.ARMAConv):
    """:class:`torch_geometric.nn.ARMAConv`, whose stacks share each walk over the edges."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    def _why_not_layer(self) -> str:
        for name in ("init_weight", "weight", "root_weight"):
            if "parametrizations" not in self._modules and not hasattr(self, "_hook"):
                if why := gate.why_not_tensor(getattr(self, name)):
                    return f"its {name} {why}"
        return super()._why_not_layer()

    @property
    def _has_activation(self) -> bool:
        return self.act is not None

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges, out = self._for_hops(x, edge_index, edge_weight, True, False), x
        for layer in range(self.num_layers):
            own = 0 if self.shared_weights else layer
            if layer == 0:
                out = _by_stacks(x, self.init_weight)
            else:
                out = out @ self.weight[0 if self.shared_weights else layer - 1]
            if torch.jit.is_scripting():
                root = F.dropout(x, float(self.dropout), self.training)
            else:
                root = F.dropout(x.unsqueeze(-3), p=self.dropout, training=self.training)
                root = root.squeeze(-3)
            out = promoted(hops.hop(out, edges, _by_stacks(root, self.root_weight[own])), x)
            if self.bias is not None:
                out = out + self.bias[own]
            if self._has_activation:
                out = self.act(out)
        return out.mean(-3)


def _by_stacks(x: Tensor, weight: Tensor) -> Tensor:
    """``x.unsqueeze(-3) @ weight`` as one product, laid out as a hop will read it."""
    out = functional.linear(x, Dense(weight.transpose(1, 2).flatten(0, 1)))
    out = out.view(list(out.shape[:-1]) + [weight.size(0), weight.size(2)])
    return out.transpose(x.dim() - 2, x.dim() - 1)  # the older ONNX exporter miscounts from the end


class GatedGraphConv(Normalising, pyg.GatedGraphConv):
    """:class:`torch_geometric.nn.GatedGraphConv`, which aggregates and multiplies in one pass."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _functions = ()
    _weights = {"weight": ("num_layers", "out_channels", "out_channels")}

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        if x.size(-1) > self.out_channels:
            raise ValueError(
                f"x has {x.size(-1)} channels, but out_channels is {self.out_channels}"
            )
        if x.size(-1) < self.out_channels:
            x = F.pad(x, (0, self.out_channels - x.size(-1)))
        edges = self._for_hops(x, edge_index, edge_weight, False, False)
        for weight in self.weight.unbind():
            gathered = promoted(functional.gcn(x, edges, Dense(weight.t())), edge_weight)
            x = self.rnn(gathered, x)
        return x


class LabelPropagation(Normalising, pyg.LabelPropagation):
    """:class:`torch_geometric.nn.LabelPropagation`, with the residual inside the kernel."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _reductions = LINEAR
    _numbers = ("alpha",)

    def _why_not_sparse_tensor(self, adj_t: Any, factor: OptTensor) -> str:
        why = super()._why_not_sparse_tensor(adj_t, factor)
        return "its SparseTensor has values" if adj_t.has_value() else why

    @torch.no_grad()
    def forward(
        self,
        y: Tensor,
        edge_index: Adjacency,
        mask: OptTensor = None,
        edge_weight: OptTensor = None,
        post_step: Optional[Callable[[Tensor], Tensor]] = None,
    ) -> Tensor:
        if y.dtype == torch.long and y.size(0) == y.numel():
            y = one_hot(y.view(-1))
        if self._hands_over(y, edge_index, edge_weight):
            return self._call_peer(y, pyg_form(edge_index), mask, edge_weight, post_step)

        start = y
        if mask is not None:
            start = torch.zeros_like(y)
            start[mask] = y[mask]
        edges = self._for_hops(y, edge_index, edge_weight, edge_weight is None, False)
        out, edges = start, hops.times(edges, self.alpha, y)
        for _ in range(self.num_layers):
            out = hops.hop(out, edges, start, 1 - self.alpha)
            out = out.clamp_(0.0, 1.0) if post_step is None else post_step(out)
        return out
