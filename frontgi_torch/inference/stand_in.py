"""Features that have the whole graph's shape and no memory, and whose views see each other."""

from dataclasses import replace
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.inference import internals
from frontgi_torch.inference.values import SAMPLE_NODES, Value
from frontgi_torch.ops.core.internals import PLAIN_TENSORS

# These reach the values without calling an operator.
_READERS = {"item", "numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__deepcopy__"}


class StandIn(Tensor):
    sample: Tensor  # its first nodes' rows, on which torch shows shapes, dtypes and aliasing
    made: Value
    viewed: Optional["StandIn"]
    recording: Any

    def value(self) -> Value:
        """A view is taken anew, since what it views may have been written to."""
        return (
            self.made if self.viewed is None else replace(self.made, inputs=[self.viewed.value()])
        )

    def write(self, value: Value) -> "StandIn":
        if self.viewed is None:
            self.made = value
            return self
        take_view, whole = self.made.compute, self.viewed.value()

        def put_back(blocks: list[Tensor], ids: Tensor) -> Tensor:
            old, part = blocks
            places = take_view([torch.arange(old.numel(), device=old.device).view(old.shape)], ids)
            return old.flatten().index_copy(0, places.flatten(), part.flatten()).view(old.shape)

        changes: Any = {"inputs": [whole, value], "compute": put_back, "recipe": self.made.recipe}
        self.viewed.write(replace(whole.like(), **changes))
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<infer's stand-in of shape {list(self.shape)}>"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READERS or (name == "__set__" and func.__self__.__name__ == "data"):
            refuse = next(given for given in args if isinstance(given, cls)).recording.refuse
            refuse(f"it reaches the features' values by {name.replace('__set__', 'data')}")
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        return internals.call_plainly(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if len(types) > 1:
            return NotImplemented
        raise RuntimeError("this tensor has no values: the model kept it while infer recorded")


PLAIN_TENSORS.append(StandIn)  # it stands for one


def stand_in(sample: Tensor, value: Value, recording: Any, viewed: Any = None) -> StandIn:
    """Its strides decide whether ``contiguous`` and ``reshape`` copy, as in the forward pass."""
    rows, within = value.rows, sample.stride(value.axis)
    strides = [step * rows // SAMPLE_NODES if step > within else step for step in sample.stride()]
    made = internals.without_memory(StandIn, value.shape_for(rows), strides, sample)
    made.sample, made.made, made.viewed, made.recording = sample, value, viewed, recording
    return made


def become(tensor: Any, other: StandIn) -> Tensor:
    """Makes an ordinary tensor stand for what was scattered into it."""
    internals.forbid_reading(tensor)
    tensor.__class__ = StandIn
    vars(tensor).update(vars(other))
    return tensor
