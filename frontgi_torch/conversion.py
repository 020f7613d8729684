"""Swaps the layers of a built model for ours."""

import importlib
import sys
from typing import Any, NamedTuple, TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)

_PACKAGE_OF_PEER = {"torch_geometric.nn": "frontgi_torch.nn", "dgl.nn": "frontgi_torch.dgl"}
_HOMES_OF_GRAPH_LAYERS = ("torch_geometric.nn.conv.message_passing", "dgl.nn.pytorch.conv")


def _drop_ins() -> dict[type, type]:
    """A peer that has not been imported cannot be in the model, and is left unimported."""
    for peer, ours in _PACKAGE_OF_PEER.items():
        if peer in sys.modules:
            importlib.import_module(ours)
    return importlib.import_module("frontgi_torch.fusion.layer").DROP_INS


def _modules_of(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is {type(model).__name__}")
    return list(model.named_modules())


def convert(model: Model, verbose: bool = False) -> Model:
    """Turns each supported PyG or DGL layer of ``model`` into ours, in place, and returns ``model``.

    Only the layers' classes change. Their parameters, hooks, ties and mode are the same objects, so
    optimisers and checkpoints go on working. ``verbose`` prints the :func:`conversion_report`.
    """
    drop_ins = _drop_ins()
    for _, module in _modules_of(model):
        if type(module) in drop_ins:
            module.__class__ = drop_ins[type(module)]
            module._finish_conversion()
    if verbose:
        for entry in conversion_report(model):
            print(f"{entry.name or '(model)'}: {entry.layer}: {entry.status}")
    return model


class Entry(NamedTuple):
    name: str
    layer: str
    swapped: bool
    status: str


def conversion_report(model: torch.nn.Module) -> list[Entry]:
    """Each graph layer of ``model``, with whether it is ours and what it runs on.

    The status is ``"swapped"`` for a layer that runs wholly on the kernels. Otherwise it says what
    the layer's last call left to the peer, or what its next call will, and why.
    """
    drop_ins, entries = _drop_ins(), []
    for name, module in _modules_of(model):
        homes = [base.__module__ for base in type(module).__mro__]
        swapped = "frontgi_torch.fusion.layer" in homes
        if swapped:
            status = module._status()
        elif type(module) in drop_ins:
            status = "not swapped yet"
        elif isinstance(module, tuple(drop_ins)):
            status = "not swapped: it is a subclass; derive it from ours instead"
        elif any(home.startswith(_HOMES_OF_GRAPH_LAYERS) for home in homes):
            status = "not swapped: there is no drop-in for it"
        else:
            continue
        entries.append(Entry(name, type(module).__name__, swapped, status))
    return entries
