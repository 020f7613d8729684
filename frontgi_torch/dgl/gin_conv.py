from typing import Callable, List, Optional

import torch
from torch import Tensor

from frontgi_torch import functional, mlp
from frontgi_torch.dgl import messages, structure
from frontgi_torch.dgl.layer import Layer, is_relu
from frontgi_torch.dgl.structure import Features
from frontgi_torch.functional import Dense
from frontgi_torch.graph import GraphLike


class GINConv(Layer):
    """:class:`dgl.nn.GINConv` on the fused operator."""

    # As constants, these keep TorchScript from compiling a walk over a network of another shape.
    __constants__ = (*Layer.__constants__, "_scripted_sequential", "_scripts_function")
    _scripted_sequential = _scripts_function = False

    def __init__(
        self,
        apply_func: Optional[Callable[[Tensor], Tensor]] = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Optional[Callable[[Tensor], Tensor]] = None,
    ) -> None:
        super().__init__()
        if aggregator_type not in ("sum", "max", "mean"):
            raise KeyError(
                f"aggregator_type is '{aggregator_type}'; expected 'sum', 'max' or 'mean'"
            )
        self.apply_func, self._aggregator_type, self.activation = (
            apply_func,
            aggregator_type,
            activation,
        )
        eps = torch.full((1,), init_eps, dtype=torch.float32)
        self.eps = torch.nn.Parameter(eps) if learn_eps else torch.nn.Buffer(eps)

    def __prepare_scriptable__(self) -> Layer:
        self._scripted_sequential = mlp.is_dense_sequential(self.apply_func)
        self._scripts_function = self.apply_func is not None
        return super().__prepare_scriptable__()

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Optional[Tensor] = None
    ) -> Tensor:
        x, root = structure.split_features(feat)
        made = structure.read_graph(graph, x, root, edge_weight is not None)
        root, root_scale = structure.target_rows(made, x, root), self.eps.add(1)
        edges = messages.edges_of(
            made, self._aggregator_type, structure.in_csr_order(made, edge_weight)
        )

        if not messages.is_fusable(x, edges) or root_scale.element_size() > x.element_size():
            out = messages.reduce_neighbours(x, edges) + root_scale * (x if root is None else root)
        else:
            if not torch.jit.is_scripting():
                last = [mlp.RELU] if is_relu(self.activation) else mlp.steps_of(self.activation)
                return mlp.gin_with_steps(
                    x, edges, mlp.steps_of(self.apply_func) + last, root_scale, root
                )
            layers = self._scripted_layers()
            if layers is not None:
                if self._scripted_activation == "relu":
                    mlp.rectify(layers, -1)
                    return functional.gin(x, edges, layers, root_scale, root)
                return self._activated(functional.gin(x, edges, layers, root_scale, root))
            out = functional.propagate(x, edges, root, root_scale)
        return self._activated(self._applied(out))

    def _applied(self, out: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return out if self.apply_func is None else self.apply_func(out)
        return self.apply_func(out) if self._scripts_function else out  # type: ignore[misc]

    def _scripted_layers(self) -> Optional[List[Dense]]:
        """The whole network as dense layers, unless a batch norm in it is training."""
        layers: List[Dense] = []
        fixed = self._scripted_sequential
        if self._scripted_sequential:
            for module in self.apply_func:  # type: ignore[union-attr]
                if hasattr(module, "running_mean"):
                    fixed = fixed and not module.training
                    mlp.fold_into(
                        layers,
                        -1,
                        (module.running_mean, module.running_var),
                        module.eps,
                        module.weight,
                        module.bias,
                    )
                elif hasattr(module, "weight"):
                    layers.append(Dense(module.weight, module.bias))
                else:
                    mlp.rectify(layers, -1)
        return layers if fixed else None
