"""PyG's layers that have a linear layer for each number of hops."""

from typing import List

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.typing import OptTensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import Dense, hops
from frontgi_torch.functional.by_row import promoted
from frontgi_torch.nn.arguments import Adjacency, pyg_form, tensor_form
from frontgi_torch.nn.normalising import LINEAR, Normalising


class Polynomial(Normalising):
    _reductions = LINEAR

    def _why_not_lins(self) -> str:
        for index, linear in enumerate(self.lins):
            is_unused = index not in getattr(self, "powers", [index])
            why = (
                gate.why_not_module(linear, nn.Identity)
                if is_unused
                else gate.why_not_linear(linear, False)
            )
            if why:
                return f"its lins.{index} {why}"
        return ""

    def _lacks_a_forward(self) -> bool:
        return super()._lacks_a_forward() or self._why_not_lins() != ""

    def _why_not_layer(self) -> str:
        return self._why_not_lins() or super()._why_not_layer()

    @property
    def _has_plain_lins(self) -> bool:
        return self._why_not_lins() == ""

    def _matrices(self) -> List[Tensor]:
        weights: List[Tensor] = []
        if self._has_plain_lins:
            for linear in self.lins:
                if hasattr(linear, "weight"):
                    weights.append(linear.weight)
        return weights


class TAGConv(Polynomial, pyg.TAGConv):
    """:class:`torch_geometric.nn.TAGConv`, which hops on the narrower side of its weights."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _weights = {"bias": ("out_channels",)}

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges = self._for_hops(x, edge_index, edge_weight, self.normalize, False)
        return promoted(hops.polynomial(x, edges, self._matrices(), self.bias), self.bias)


class ChebConv(Polynomial, pyg.ChebConv):
    """:class:`torch_geometric.nn.ChebConv`, with the recurrence inside the kernel."""

    # propagate_type: (x: Tensor, norm: Tensor)
    _functions = ()
    _weights = {"bias": ("out_channels",)}

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: OptTensor = None,
    ) -> Tensor:
        given = tensor_form(edge_index)
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, given, edge_weight, batch, lambda_max)

        # The scaled Laplacian has too many cases to be worth a second definition.
        laplacian, weights = self.__norm__(
            given,
            x.size(-2),
            edge_weight,
            self.normalization,
            lambda_max,
            dtype=x.dtype,
            batch=batch,
        )
        edges = self._for_hops(x, laplacian, weights, False, False)
        return promoted(hops.chebyshev(x, edges, self._matrices(), self.bias), self.bias)


class MixHopConv(Polynomial, pyg.MixHopConv):
    """:class:`torch_geometric.nn.MixHopConv`, with every hop on frontgi_torch's kernels."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        if not torch.jit.is_scripting() or self._scripts_peer:
            if self._hands_over(x, edge_index, edge_weight):
                return self._peer_forward(x, pyg_form(edge_index), edge_weight)

        edges = self._for_hops(x, edge_index, edge_weight, True, self.add_self_loops)
        weights, outs, taken = self._matrices(), [x][:0], 0
        powers: List[int] = []
        for power in range(max(self.powers) + 1):
            powers += [power] * int(power in self.powers)
        # Narrow products each take their own hops, if that is less to gather than sharing wide ones.
        first = weights[0].size(0) * sum(powers) < weights[0].size(1) * max(powers)
        for index, power in enumerate(powers):
            if first:
                outs.append(functional.sgc(x, edges, Dense(weights[index]), power))
            else:
                for _ in range(power - taken):
                    x = functional.propagate(x, edges)
                taken = power
                outs.append(functional.linear(x, Dense(weights[index])))
        out = torch.cat([outs[powers.index(power)] for power in self.powers], -1)
        return out if self.bias is None else out + self.bias
