"""PyG's stock models and dense modules. Each opens a scope, and the models fuse their epilogues.

Where one cannot, as in a captured program, it runs PyG's own ``forward``.
"""

from typing import TYPE_CHECKING, Any, ClassVar, List, Optional

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import Adj, NoneType, OptTensor

from frontgi_torch.conversion import convert
from frontgi_torch.fusion import epilogues, gate, network, running, scope
from frontgi_torch.fusion.layer import DROP_INS
from frontgi_torch.fusion.scope import Scoped
from frontgi_torch.nn.peer_forward import PeerForward


class Linear(Scoped, pyg.Linear):
    """:class:`torch_geometric.nn.Linear`, with our matrix product where that is faster than torch's."""

    _stands_for = pyg.Linear


class BatchNorm(Scoped, pyg.BatchNorm):
    """:class:`torch_geometric.nn.BatchNorm`, in two passes over memory."""

    _stands_for = pyg.BatchNorm


class _Model(Scoped):
    _peer: ClassVar[Any] = None
    _peer_forward = PeerForward()

    if TYPE_CHECKING:  # the peers have no types
        _stands_for: ClassVar[Any]

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls._peer is None and not issubclass(cls.__bases__[-1], _Model):
            cls._peer = cls._stands_for = cls.__bases__[-1]
            cls.__annotations__ = {
                n: t for c in cls._peer.__mro__[1::-1] for n, t in c.__annotations__.items()
            }
            DROP_INS[cls._peer] = cls

    def _finish_conversion(self) -> None:
        pass

    def _call_peer(self, *args: Any) -> Any:
        return self._peer.forward(self, *args)

    def _walks(self, x: Any) -> bool:
        """Whether this call may do by steps what PyG's ``forward`` does."""
        return (
            epilogues.is_ordinary(x)
            and not self.supports_norm_batch
            and not (gate.why_not_now() or gate.replaced_in(self._peer, ("forward",)))
            and not gate.replaced_in(torch.nn.functional, ("dropout",))
        )


class MLP(_Model, pyg.MLP):
    """:class:`torch_geometric.nn.MLP`, with each norm, activation and dropout in one pass."""

    def forward(
        self,
        x: Tensor,
        batch: Optional[Tensor] = None,
        batch_size: Optional[int] = None,
        return_emb: NoneType = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._walks(x) and return_emb is None:
                return scope.suspended(self._walk, (x,), {})
        return self._peer_forward(x, batch, batch_size, return_emb)

    def _walk(self, x: Tensor) -> Tensor:
        return running.run(network.steps_of_mlp(self, ""), x)


class _BasicGNN(_Model):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        convert(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: Optional[int] = None,
        num_sampled_nodes_per_hop: Optional[List[int]] = None,
        num_sampled_edges_per_hop: Optional[List[int]] = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if self._walks(x) and num_sampled_nodes_per_hop is None:
                return self._walk(x, edge_index, edge_weight, edge_attr)
        return self._peer_forward(
            x, edge_index, edge_weight, edge_attr, batch, batch_size,
            num_sampled_nodes_per_hop, num_sampled_edges_per_hop,
        )  # fmt: skip

    def _walk(
        self, x: Tensor, edge_index: Any, edge_weight: OptTensor, edge_attr: OptTensor
    ) -> Tensor:
        options = {"edge_weight": edge_weight} if self.supports_edge_weight else {}
        options |= {"edge_attr": edge_attr} if self.supports_edge_attr else {}
        jumps, outputs = hasattr(self, "jk"), []
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = conv(x, edge_index, **options)
            if index < self.num_layers - 1 or self.jk_mode is not None:
                x = scope.suspended(self._after_conv, (norm, x), {})
                outputs += [x] * jumps
        x = self.jk(outputs) if jumps else x
        return self.lin(x) if hasattr(self, "lin") else x

    def _after_conv(self, norm: Any, x: Tensor) -> Tensor:
        act, normed = network.steps_of(self.act, "act"), network.steps_of(norm, "norms")
        steps = act + normed if self.act_first else normed + act
        return running.run(steps + network.steps_of(self.dropout, "dropout"), x)


class GCN(_BasicGNN, pyg.GCN):
    """:class:`torch_geometric.nn.GCN` on our layers. A norm, activation and dropout take one pass."""


class GraphSAGE(_BasicGNN, pyg.GraphSAGE):
    """:class:`torch_geometric.nn.GraphSAGE` on our layers. A norm, activation and dropout take one pass."""


class GIN(_BasicGNN, pyg.GIN):
    """:class:`torch_geometric.nn.GIN` on our layers. A norm, activation and dropout take one pass."""


class GAT(_BasicGNN, pyg.GAT):
    """:class:`torch_geometric.nn.GAT` on our layers. A norm, activation and dropout take one pass."""
