"""Calls a model in whichever of the usual forms it has, and leaves it as it was."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any, Optional

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from frontgi_torch.conversion import conversion_report
from frontgi_torch.graph.any_form import is_dgl_graph
from frontgi_torch.inference.recording import Unknown


def as_module(model: Any) -> nn.Module:
    """Raises unless all its graph layers run on our kernels."""
    if isinstance(model, (list, tuple)):
        parts = [part for part in model if isinstance(part, (nn.Module, list, tuple))]
        return nn.ModuleList(map(as_module, parts))
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be a module or a list of layers, but it is {type(model).__name__}"
        )
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError("model must be an eager module, but it has a scripted part")
    for entry in conversion_report(model):
        if entry.status != "swapped":
            advice = "; call frontgi_torch.convert" * (entry.status == "not swapped yet")
            raise ValueError(f"model has a {entry.layer} that is {entry.status}{advice}")
    return model


def _is_stack(model: Any) -> bool:
    return isinstance(model, (list, tuple)) or type(model) in (nn.Sequential, nn.ModuleList)


def _parameters(module: nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def call_model(model: Any, graph: Any, edge_weight: Optional[Tensor], x: Tensor) -> Any:
    if _is_stack(model):
        for layer in model:
            if _is_stack(layer):
                x = call_model(layer, graph, edge_weight, x)
            elif isinstance(layer, nn.Module) and conversion_report(layer):
                weighted = "edge_weight" in _parameters(layer)
                x = call_model(layer, graph, edge_weight if weighted else None, x)
            else:
                x = layer(x)
        return x
    if hasattr(graph, "edge_stores"):  # PyG's Data
        if edge_weight is not None:
            raise ValueError("edge_weight belongs in the Data, where graph is one")
        return model(copy.copy(graph).update({"x": x}))

    names = _parameters(model)
    has_dgl_layers = any(
        type(m).__module__.startswith("frontgi_torch.dgl") for m in model.modules()
    )
    arguments = [graph, x] if has_dgl_layers and names[:1] != ["x"] else [x, graph]
    with graph.local_scope() if is_dgl_graph(graph) else contextlib.nullcontext():
        if edge_weight is None:
            return model(*arguments)
        if "edge_weight" in names:
            return model(*arguments, edge_weight=edge_weight)
        return model(*arguments, edge_weight)


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards, each module has the mode that it had, and has kept no stand-in."""
    before = {
        module: {k: v.copy() if type(v) in (list, dict) else v for k, v in vars(module).items()}
        for module in model.modules()
    }
    try:
        model.eval()
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        for module, attributes in before.items():
            for name, value in list(vars(module).items()):
                if name == "training" or pytree.tree_any(lambda v: isinstance(v, Unknown), value):
                    del vars(module)[name]
                    vars(module).update({name: attributes[name]} if name in attributes else {})
