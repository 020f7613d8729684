"""Swaps the layers of a built model for ours."""

import importlib
import sys
from typing import NamedTuple, TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)

# For each peer's module: ours, and the names that both have.
_DROP_INS = {
    "torch_geometric.nn": (
        "frontgi_torch.nn",
        ("GCNConv", "SAGEConv", "GINConv", "SGConv", "GravNetConv", "DynamicEdgeConv"),
    ),
    "dgl.nn": (
        "frontgi_torch.dgl",
        ("GraphConv", "SAGEConv", "GINConv", "SGConv", "KNNGraph", "SegmentedKNNGraph"),
    ),
}


def _replacements() -> dict[type, type]:
    """A peer that has not been imported cannot be in the model, and is left unimported."""
    return {
        getattr(sys.modules[theirs], name): getattr(importlib.import_module(ours), name)
        for theirs, (ours, names) in _DROP_INS.items()
        if theirs in sys.modules
        for name in names
    }


def convert(model: Model, verbose: bool = False) -> Model:
    """Turns each supported PyG or DGL layer of ``model`` into ours, in place, and returns ``model``.

    Only the layers' classes change. Their parameters, hooks, ties and mode are the same objects, so
    optimisers and checkpoints go on working. ``verbose`` prints the :func:`conversion_report`.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is {type(model).__name__}")
    replacements = _replacements()
    for module in model.modules():
        if type(module) in replacements:
            module.__class__ = replacements[type(module)]
            if hasattr(module, "_finish_conversion"):
                module._finish_conversion()  # type: ignore[operator]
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
    """Each graph layer of ``model``, with whether it is ours and, if not, why."""
    replacements = _replacements()
    entries = []
    for name, module in model.named_modules():
        homes = [base.__module__ for base in type(module).__mro__]
        swapped = any(home.startswith("frontgi_torch.") for home in homes)
        if swapped:
            falls_back = hasattr(module, "_native_reduce") and not module._native_reduce()
            status = (
                "swapped, but its aggregator or hooks need PyG's message passing"
                if falls_back
                else "swapped"
            )
        elif type(module) in replacements:
            status = "not swapped yet"
        elif isinstance(module, tuple(replacements)):
            status = "not swapped: it is a subclass; derive it from ours instead"
        elif any(
            home.startswith(("torch_geometric.nn.conv.message_passing", "dgl.nn.pytorch.conv"))
            for home in homes
        ):
            status = "not swapped: there is no drop-in for it"
        else:
            continue
        entries.append(Entry(name, type(module).__name__, swapped, status))
    return entries
