"""Speeds up a built model."""

from collections.abc import Iterator
from typing import Optional, TypeVar

import torch
from torch import nn

from frontgi_torch.capture import kinds
from frontgi_torch.capture.instances import Options, attach, conversion_of
from frontgi_torch.capture.report import conversion_report, require_module

Model = TypeVar("Model", bound=nn.Module)

_HOLDERS = (nn.ModuleList, nn.ModuleDict, nn.DataParallel, nn.parallel.DistributedDataParallel)


def _is_torchs(module: nn.Module) -> bool:
    """Such as a wrapper or a compiled model. Those that only run their children in turn do not count."""
    cls = type(module)
    cls = cls.__bases__[-1] if cls.__module__.startswith("torch.distributed.fsdp") else cls
    runs_children = isinstance(module, (nn.Sequential, torch.fx.GraphModule))
    return cls.__module__.startswith("torch.") and not runs_children


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, _HOLDERS) and _is_torchs(module):
        for child in module.children():
            yield from _outermost(child)
    else:
        yield getattr(module, "_orig_mod", module)


def _leading_to_layers(module: nn.Module, found: dict[nn.Module, bool]) -> bool:
    if module not in found:
        found[module] = False  # a module may hold its parent
        below = [_leading_to_layers(child, found) for child in module.children()]
        found[module] = any(below) or kinds.is_graph_layer(type(module))
    return found[module]


def convert(
    model: Model, verbose: bool = False, *, dropout: bool = True, capture: Optional[bool] = None
) -> Model:
    """Speeds up a PyG or DGL model in place, and returns it.

    Each supported layer runs on our kernels from its next call. Once the model has been called often
    enough to repay it, its ``forward`` is captured as one program. That also speeds up your own
    ``MessagePassing`` layers, and the linear layers, norms and activations between the layers.

    No class changes. Parameters, hooks and modes stay the same objects, so optimisers and checkpoints
    go on working.

    Args:
        model: any module.
        verbose: prints the :func:`conversion_report`.
        dropout: with False, torch's own kernel goes on drawing dropout's masks. They are the same.
        capture: True captures the model in its next call, and False never does.

    Example:
        >>> model = frontgi_torch.convert(torch_geometric.nn.GraphSAGE(32, 64, num_layers=2))
    """
    require_module(model)
    if not (capture is None or isinstance(capture, bool)):
        raise TypeError(f"capture must be True, False or None, but it is {capture!r}")
    leads: dict[nn.Module, bool] = {}
    _leading_to_layers(model, leads)
    # A training loop may call a part of the model, such as an encoder, and not the whole.
    leads |= dict.fromkeys(_outermost(model), True)
    for module, gains in leads.items():
        has_forward = type(module).forward is not nn.Module.forward or "forward" in vars(module)
        if conversion_of(module) or (gains and not _is_torchs(module) and has_forward):
            attach(module, Options(capture, bool(dropout)))
    if verbose:
        print(conversion_report(model))
    return model
