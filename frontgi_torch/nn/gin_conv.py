from typing import List, Optional, Union

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, Size

from frontgi_torch import functional, mlp
from frontgi_torch.functional import Dense
from frontgi_torch.nn import drop_in
from frontgi_torch.nn.drop_in import Adjacency, DropIn


class GINConv(DropIn, pyg.GINConv):
    """:class:`torch_geometric.nn.GINConv` on the fused operator."""

    # propagate_type: (x: OptPairTensor)
    _message_passing = drop_in.renamed(pyg.GINConv.forward, "_message_passing")
    _takes_pairs = True

    # As constants, these keep TorchScript from compiling a walk over a network of another shape.
    __constants__ = (*DropIn.__constants__, "_scripted_sequential", "_scripted_pyg_mlp")
    _scripted_sequential = False
    _scripted_pyg_mlp = False

    def __prepare_scriptable__(self) -> DropIn:
        self._scripted_sequential = mlp.is_dense_sequential(self.nn)
        self._scripted_pyg_mlp = mlp.is_dense_pyg_mlp(self.nn)
        return super().__prepare_scriptable__()

    def forward(
        self, x: Union[Tensor, OptPairTensor], edge_index: Adjacency, size: Size = None
    ) -> Tensor:
        reduce = self._scripted_reduce
        if not torch.jit.is_scripting():
            reduce = self._reduce_for(x, edge_index, self.eps)
        if not torch.jit.is_scripting() or self._scripts_parent:
            if drop_in.is_sparse_tensor(edge_index) or reduce == "":
                return self._message_passing(x, drop_in.pyg_form(edge_index), size)

        source, root = drop_in.split_pair(x)
        reverse = self.flow == "target_to_source"
        graph = drop_in.bipartite_graph(
            drop_in.native_form(edge_index), source, root, size, reverse
        )
        edges = functional.plain_edges(graph, reduce)
        root_scale = None if root is None else self.eps.add(1)
        root = drop_in.distinct_root(source, root)
        if not torch.jit.is_scripting():
            return mlp.gin_with_steps(source, edges, mlp.steps_of(self.nn), root_scale, root)
        layers = self._scripted_layers()
        if layers is not None and source.dim() == 2:
            return functional.gin(source, edges, layers, root_scale, root)
        return self.nn(functional.propagate(source, edges, root, root_scale))

    def _scripted_layers(self) -> Optional[List[Dense]]:
        """The whole network as dense layers, unless a batch norm or dropout in it is training."""
        layers: List[Dense] = []
        fixed = False
        if self._scripted_sequential:
            fixed = True
            for module in self.nn:
                if hasattr(module, "running_mean"):
                    fixed = fixed and not module.training
                    statistics = (module.running_mean, module.running_var)
                    mlp.fold_into(layers, -1, statistics, module.eps, module.weight, module.bias)
                elif hasattr(module, "weight"):
                    layers.append(Dense(module.weight, module.bias))
                else:
                    mlp.rectify(layers, -1)
        if self._scripted_pyg_mlp:
            fixed = not (self.nn.training and max(self.nn.dropout) > 0)
            for linear in self.nn.lins:
                layers.append(Dense(linear.weight, linear.bias))
            for index, wrapper in enumerate(self.nn.norms):
                if hasattr(wrapper, "module"):
                    norm = wrapper.module
                    fixed = fixed and not norm.training
                    statistics = (norm.running_mean, norm.running_var)
                    mlp.fold_into(layers, index, statistics, norm.eps, norm.weight, norm.bias)
                mlp.rectify(layers, index)
        return layers if fixed else None
