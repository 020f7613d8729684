"""Keeps a layer on one code path in both runs of a checkpoint, which must save the same tensors.

A layer may be lazy in the first run alone, or have a hook then. The slower path is always right, so
it is kept for as long as a checkpoint that took it may run again.
"""

from weakref import WeakKeyDictionary, WeakSet

from torch import nn

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.tracing import is_compiling

# By layer and question: the reason, and the hooks by which the waiting checkpoints unpack.
_TAKEN: WeakKeyDictionary[nn.Module, dict[str, tuple[str, WeakSet]]] = WeakKeyDictionary()


def is_within_one() -> bool:
    if is_compiling():
        return False
    hooks = internals.saved_tensor_hooks(False)
    return bool(hooks) and getattr(hooks[1], "__module__", "") == "torch.utils.checkpoint"


def as_before(layer: nn.Module, question: str, why: str) -> str:
    """``why`` the layer does not fuse something, or else why an earlier run of it did not."""
    if not is_within_one():
        return why
    taken = _TAKEN.setdefault(layer, {})
    earlier, waiting = taken.get(question, ("", WeakSet()))
    if why := why or (earlier if waiting else ""):
        waiting.add(internals.saved_tensor_hooks(False)[1])
        taken[question] = why, waiting
    return why
