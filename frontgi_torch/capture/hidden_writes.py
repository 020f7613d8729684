"""Finds the changes in place that version counters miss. The passes order calls by those counters."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from frontgi_torch.capture.passes import spelling
from frontgi_torch.capture.passes.nodes import was_changed
from frontgi_torch.functional.dense import DenseStep

_TORCHS = ("input", "weight", "bias", "running_mean", "running_var", "training")
_FUNCTIONAL = ("input", "running_mean", "running_var", "weight", "bias", "training")
_NORMS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys([torch.batch_norm, torch.instance_norm], _TORCHS),
    **dict.fromkeys([F.batch_norm, F.instance_norm], _FUNCTIONAL),
    DenseStep: DenseStep._fields,
}


def _moments_updated_by(node: fx.Node) -> list[fx.Node]:
    call: Any = dict(zip(_NORMS.get(node.target, ()), node.args, strict=False)) | node.kwargs
    trains = (
        call.get("training", node.target is F.instance_norm) or call.get("kind") == "batch_norm"
    )
    moments = map(call.get, ("running_mean", "running_var", "mean", "variance"))
    return (
        [each for each in moments if each is not None] if node.target in _NORMS and trains else []
    )


def _is_read_elsewhere(moment: fx.Node) -> bool:
    """Dynamo leaves a node without users for an attribute that was only looked at."""
    return any(
        user.target not in _NORMS and (user.users or user.target is not getattr)
        for user in spelling.value_users(moment)
    )


def hidden_write(node: fx.Node) -> str:
    """The change that this node makes or shows, as a clause that follows "because", or ""."""
    name = getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""
    if name == "_get_data_attr" and was_changed(node):
        return "it changes a tensor through its data"
    if name in ("detach_", "set_") or (name.startswith("_foreach_") and name.endswith("_")):
        return f"it calls {name}"
    if any(map(_is_read_elsewhere, _moments_updated_by(node))):
        return "it reads the running statistics of a norm that it trains"
    return ""
