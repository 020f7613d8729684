"""Holds a model in eval mode, and then leaves it as it was."""

import contextlib
import copy
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_LOCKS: Any = weakref.WeakKeyDictionary()


def _remember(container: Any, contents: dict[int, Any]) -> None:
    if isinstance(container, (dict, list, set, deque)) and id(container) not in contents:
        contents[id(container)] = container, copy.copy(container)
        for part in container.values() if isinstance(container, dict) else container:
            _remember(part, contents)


def _identities(container: Any) -> list[int]:
    values = container.values() if isinstance(container, dict) else ()
    return [id(part) for part in (*container, *values)]


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards, its modes, attributes and buffers are as they were. Other calls wait till then."""
    with contextlib.ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
        for module in sorted(model.modules(), key=id):
            stack.enter_context(_LOCKS.setdefault(module, threading.RLock()))
        modes, contents = {module: module.training for module in model.modules()}, dict[int, Any]()
        tensors: list[Tensor] = list(model.buffers())
        for module in modes:
            _remember(vars(module), contents)
            if type(module).train is not nn.Module.train:  # LoRA merges and unmerges, with rounding
                tensors += module.parameters()
        dense = (t for t in tensors if type(t.data) is Tensor and t.layout == torch.strided)
        copies = {tensor: tensor.clone() for tensor in dense}
        try:
            model.eval()
            yield
        finally:
            for module, mode in modes.items():
                if module.training != mode:
                    module.train(mode)
            for container, earlier in contents.values():
                if _identities(container) != _identities(earlier):
                    container.clear()
                    (getattr(container, "update", None) or container.extend)(earlier)
            for tensor, earlier in copies.items():
                if not torch.equal(tensor, earlier):
                    tensor.data.copy_(earlier)
