"""Finds the changes in place that version counters miss. The passes order calls by those counters."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from frontgi_torch.capture.passes import spelling
from frontgi_torch.capture.passes.nodes import was_changed

_NORMS = (F.batch_norm, F.instance_norm, torch.batch_norm, torch.instance_norm)


def _may_update_moments(user: fx.Node) -> bool:
    home = getattr(user.target, "__module__", None) or ""
    return user.target in _NORMS or home.startswith("frontgi_torch")


def _is_running_moment(node: fx.Node) -> bool:
    def moments(user: fx.Node) -> list[Any]:
        places = slice(1, 3) if user.target in _NORMS[:2] else slice(3, 5)
        return [*user.args[places], *map(user.kwargs.get, ("running_mean", "running_var"))]

    is_named = node.name.endswith(("_running_mean_", "_running_var_"))
    return is_named or any(node in moments(user) for user in node.users if user.target in _NORMS)


def hidden_write(node: fx.Node) -> str:
    """How this node shows such a change, as a clause that follows "because", or ""."""
    name = getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""
    if name == "_get_data_attr" and was_changed(node):
        return "it changes a tensor through its data"
    if name in ("detach_", "set_") or (name.startswith("_foreach_") and name.endswith("_")):
        return f"it calls {name}"
    if (
        _is_running_moment(node)
        and len({*map(_may_update_moments, spelling.value_users(node))}) > 1
    ):
        return "it reads the running statistics of a norm that it calls"
    return ""
