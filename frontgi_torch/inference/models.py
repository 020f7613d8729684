"""Calls a model in whichever of the usual forms it has."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any, Optional

import torch
from torch import Tensor, nn

from frontgi_torch.capture import conversion_report, kinds
from frontgi_torch.graph.any_form import is_dgl_graph
from frontgi_torch.inference.internals import uncompiled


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
        if not entry.swapped:
            advice = "; call frontgi_torch.convert" * (entry.status == "not swapped yet")
            raise ValueError(f"model has a {entry.layer} that is {entry.status}{advice}")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("model has lazy parameters; call it once or load its weights first")
    return model


def _graph_layers(part: Any) -> list[Any]:
    return conversion_report(part) if isinstance(part, nn.Module) else []


def _parts(model: Any, is_whole: bool = True) -> Iterator[tuple[Any, bool]]:
    """What is called in turn, and whether it takes the graph."""
    model, takes_graph = uncompiled(model), is_whole or bool(_graph_layers(model))
    stacks = (nn.ModuleList, nn.Sequential) if takes_graph else (nn.ModuleList,)
    if isinstance(model, nn.parallel.DistributedDataParallel):  # its forward would change buffers
        yield from _parts(model.module, is_whole)
    elif isinstance(model, (list, tuple)) or type(model) in stacks:
        for part in model:
            yield from _parts(part, False)
    else:
        yield model, takes_graph


def _takes_weights_third(part: nn.Module, specs: list[inspect.Parameter], is_alone: bool) -> bool:
    """An optional third parameter of a graph layer, or of one part among several, is not for them."""
    is_model = is_alone and all(entry.name for entry in _graph_layers(part))
    is_open = any(spec.kind == spec.VAR_POSITIONAL for spec in specs)
    return is_open or (len(specs) > 2 and (is_model or specs[2].default is specs[2].empty))


def call_model(model: Any, graph: Any, edge_weight: Optional[Tensor], x: Tensor) -> Any:
    parts, is_unused = list(_parts(model)), edge_weight is not None
    for part, takes_graph in parts:
        if not takes_graph or hasattr(graph, "edge_stores"):  # PyG's Data holds its own weights
            x = part(copy.copy(graph).update({"x": x}) if takes_graph else x)
            continue
        specs, kwargs = inspect.signature(part.forward).parameters, {}
        is_dgl = any(kinds.is_dgl_layer(type(module)) for module in part.modules())
        args = [graph, x] if is_dgl and list(specs)[:1] != ["x"] else [x, graph]
        if edge_weight is not None and getattr(part, "supports_edge_weight", True):
            if "edge_weight" in specs:
                kwargs, is_unused = {"edge_weight": edge_weight}, False
            elif _takes_weights_third(part, list(specs.values()), len(parts) == 1):
                args, is_unused = [*args, edge_weight], False
        try:
            with graph.local_scope() if is_dgl_graph(graph) else contextlib.nullcontext():
                x = part(*args, **kwargs)
        except Exception as error:
            if is_dgl_graph(graph) and ("Invalid key" in str(error) or "'DGLGraph'" in str(error)):
                raise ValueError("model takes blocks, so pass [graph] * layers as graph") from error
            raise
    if is_unused:
        raise ValueError("edge_weight is given, but nothing in model takes it")
    return x
