"""What the DGL drop-ins share: when to hand a call to DGL, and which activation is fused."""

from typing import Any, ClassVar

import dgl
import torch
from torch import Tensor

from frontgi_torch.dgl import structure
from frontgi_torch.drop_ins import gate, network, notes, running
from frontgi_torch.drop_ins.layer import Layer
from frontgi_torch.graph import is_matrix, original_form


class DropIn(Layer):
    """The first base of each drop-in; the second is the DGL layer that it replaces."""

    _library = "DGL"
    _activation_name: ClassVar[str] = "activation"

    def __prepare_scriptable__(self) -> "DropIn":
        if why := self._why_not_layer():
            raise RuntimeError(
                f"{type(self).__name__} needs DGL's code, which cannot be scripted: {why}"
            )
        return self

    # TorchScript cannot ask whether a function is None.

    @property
    def _has_activation(self) -> bool:
        return getattr(self, self._activation_name, None) is not None

    @property
    def _has_norm(self) -> bool:
        return getattr(self, "norm", None) is not None

    @property
    def _fused_activation(self) -> str:
        """What the kernels apply. With "none", any activation that the layer has is to be called."""
        activation = getattr(self, self._activation_name, None)
        return "relu" if activation is not None and gate.is_relu(activation) else "none"

    def _run(self, part: Any, x: Tensor) -> Tensor:
        """Calls a dropout, activation or norm of the layer's, or does the same on the kernels."""
        return running.run(network.steps_of(part, ""), x)

    def _dropped(self, x: Tensor) -> Tensor:
        return self.feat_drop(x) if torch.jit.is_scripting() else self._run(self.feat_drop, x)

    def _activated(self, out: Tensor, fused: str) -> Tensor:
        """Applies the layer's ``activation``, unless the kernels have."""
        if self._has_activation:
            if fused == "none":
                out = (
                    self.activation(out)
                    if torch.jit.is_scripting()
                    else self._run(self.activation, out)
                )
        return out

    def _hands_over(self, graph: Any, feat: Any, **weights: Any) -> bool:
        """Starts an eager call."""
        return self._decide(self._why_not_call(graph, feat, **weights))

    def _why_not_call(self, graph: Any, feat: Any, **weights: Any) -> str:
        why = ""
        if isinstance(graph, dgl.DGLGraph):
            why = (
                gate.replaced_in(type(graph), ("update_all",))
                and "the graph has its own update_all"
            )
        for part in feat if isinstance(feat, tuple) else (feat,):
            why = why or (gate.why_not_tensor(part) and f"feat {gate.why_not_tensor(part)}")
        for name, weight in weights.items():
            if weight is not None and type(weight) not in gate.PLAIN_TENSORS:
                why = why or f"{name} is a {type(weight).__name__}"
        return why

    def _call_peer(self, graph: Any, feat: Any, *rest: Any, **weights: Any) -> Any:
        notes.add_unless_any(self, self._handed_over("no kernel takes these arguments"))
        if not isinstance(graph, dgl.DGLGraph):
            if torch.jit.is_tracing() or torch.compiler.is_exporting():
                raise RuntimeError(
                    f"{type(self).__name__} needs DGL's code here, "
                    "so a traced or exported model would keep this one graph"
                )
            made = structure.read_graph(graph, *structure.split_features(feat), weighted=True)
            if is_matrix(made):
                if "edge_weight" in weights:
                    weights["edge_weight"] = structure.dgl_edge_weights(
                        made, weights["edge_weight"]
                    )
                ends = original_form(made).to_sparse_coo().indices().flip(0)
            else:
                ends = original_form(made)
            if made.num_sources == made.num_targets:
                graph = dgl.graph(tuple(ends), num_nodes=made.num_sources)
            else:
                graph = dgl.create_block(tuple(ends), made.num_sources, made.num_targets)
        return self._peer.forward(self._itself(), graph, feat, *rest, **weights)
