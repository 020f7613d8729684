"""Swaps the layers of a built model for ours."""

import importlib
import sys
from typing import Any, NamedTuple, TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)

_PACKAGE_OF_PEER = {"torch_geometric.nn": "frontgi_torch.nn", "dgl.nn": "frontgi_torch.dgl"}
_OUR_LAYERS = "frontgi_torch.fusion.layer"
_PROPAGATING = "frontgi_torch.nn.propagating"
_HOMES_OF_GRAPH_LAYERS = (
    "torch_geometric.nn.conv.message_passing",
    "dgl.nn.pytorch.conv",
    "dgl.nn.pytorch.factory",
)


def _drop_ins() -> dict[type, type]:
    """A peer that has not been imported cannot be in the model, and is left unimported."""
    for peer, ours in _PACKAGE_OF_PEER.items():
        if peer in sys.modules:
            importlib.import_module(ours)
    return importlib.import_module(_OUR_LAYERS).DROP_INS


def _modules_of(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is {type(model).__name__}")
    return list(model.named_modules())


def _is_graph_layer(module: Any) -> bool:
    homes = [base.__module__ for base in type(module).__mro__]
    return _OUR_LAYERS in homes or any(home.startswith(_HOMES_OF_GRAPH_LAYERS) for home in homes)


def _why_not_its_own(module: Any) -> str:
    """For a layer without a drop-in: why its own ``message`` does not run on the kernels."""
    if _HOMES_OF_GRAPH_LAYERS[0] not in [base.__module__ for base in type(module).__mro__]:
        return "there is no drop-in for it"
    return importlib.import_module(_PROPAGATING).why_not_class(module)


def _takes_a_scope(module: Any) -> bool:
    """Torch's own wrappers, such as DDP's or a compiled model, only lead to the modules within."""
    homes = [base.__module__ for base in type(module).__mro__]
    is_torchs = homes[0].startswith("torch.")
    return _OUR_LAYERS not in homes and (
        not is_torchs or isinstance(module, (torch.nn.Sequential, torch.fx.GraphModule))
    )


def convert(model: Model, verbose: bool = False, *, dropout: bool = True) -> Model:
    """Speeds up a PyG or DGL model in place, and returns it.

    Each supported layer becomes ours. Any other ``MessagePassing`` layer keeps its ``forward``, and
    aggregates on our kernels if its ``message`` has a common form. While the model runs on the CPU,
    its dropout, activations, norms and linear layers use our kernels too.

    Only classes change. Parameters, hooks and modes stay the same objects, so optimisers and
    checkpoints go on working.

    Args:
        model: any module.
        verbose: prints the :func:`conversion_report`.
        dropout: with False, torch draws the masks of the model's own dropout. They are the same.

    Example:
        >>> model = frontgi_torch.convert(torch_geometric.nn.GraphSAGE(32, 64, num_layers=2))
    """
    drop_ins, modules = _drop_ins(), [module for _, module in _modules_of(model)]
    scope = importlib.import_module("frontgi_torch.fusion.scope")
    for module in modules:
        if type(module) in drop_ins:
            module.__class__ = drop_ins[type(module)]
            module._finish_conversion()
        # A training loop may call a part of the model, such as an encoder, and not the whole.
        leads_to_layers = module is model or any(map(_is_graph_layer, list(module.modules())[1:]))
        gains = leads_to_layers or _why_not_its_own(module) == ""
        if isinstance(module, scope.Scoped) or (gains and _takes_a_scope(module)):
            scope.add_to(module, bool(dropout))
    if verbose:
        entries = conversion_report(model)
        lines = [f"{entry.name or '(model)'}: {entry.layer}: {entry.status}" for entry in entries]
        print("\n".join(lines) or "(model): it has no graph layer of PyG's or DGL's")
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
        if not _is_graph_layer(module):
            continue
        swapped = any(base.__module__ == _OUR_LAYERS for base in type(module).__mro__)
        if swapped:
            status = module._status()
        elif type(module) in drop_ins:
            status = "not swapped yet"
        elif why := _why_not_its_own(module):
            advice = "; derive it from our layer instead" * isinstance(module, tuple(drop_ins))
            status = f"not swapped: {why}{advice}"
        elif swapped := hasattr(module, "_frontgi_dropout"):
            status = importlib.import_module(_PROPAGATING).status(module)
        else:
            status = "not swapped yet"
        entries.append(Entry(name, type(module).__name__, swapped, status))
    return entries
