"""Decides whether a sub-module may be fused, which means reading its weights without calling it."""

import sys
from typing import Any, Optional

import torch
from torch.nn.modules import module as torch_module


def is_plain(module: Any, *types: Optional[type]) -> bool:
    """Whether it is exactly one of ``types``, and calling it would run that ``forward`` alone.

    A parametrisation changes the type, and lazy sizes are a hook.
    """
    return type(module) in types and not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or "forward" in module.__dict__
        or torch_module._has_any_global_hook()
    )


def pyg_type(name: str) -> Optional[type]:
    """PyG's class of this name. If PyG is not imported, no module can be one."""
    return getattr(sys.modules.get("torch_geometric.nn"), name, None)


def is_plain_linear(module: Any) -> bool:
    return is_plain(module, torch.nn.Linear, pyg_type("Linear"))
