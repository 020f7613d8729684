"""Turns a row-wise call on stand-ins into a step that can be repeated on any block of nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.inference import row_wise
from frontgi_torch.inference.stand_in import StandIn, stand_in
from frontgi_torch.inference.values import SAMPLE_NODES, Value

Call = dict[str, Any]


def map_tensors(call: Call, function: Callable[[str, Any], Any]) -> Call:
    def visit(key: str, item: Any) -> Any:
        if isinstance(item, list):
            return [visit(key, part) for part in item]
        return function(key, item) if isinstance(item, Tensor) else item

    return {key: visit(key, item) for key, item in call.items()}


def reshaped(name: str, op: Any, call: Call) -> Optional[Tensor]:
    """These calls spell out the node count, so a block is given its own shape instead."""
    x, nodes = call["self"], call["self"].made.rows
    shape = op(**call | {"self": torch.empty_strided(x.shape, x.stride(), device="meta")}).shape
    place = row_wise.after_reshape(name, x.shape, shape, x.made.axis, x.made.run, nodes)
    if place is None or "dtype" in call:
        return None
    small = [n // nodes * SAMPLE_NODES if a == place[0] else n for a, n in enumerate(shape)]
    value, method = (
        Value(small, x.dtype, nodes, *place),
        "expand" if name == "expand" else "reshape",
    )
    value.compute = lambda blocks, ids: getattr(blocks[0], method)(value.shape_for(len(ids)))
    return stand_in(getattr(x.sample, method)(small), value, x.recording, x)


class RowWiseCall:
    def __init__(self, op: Any, defaults: Call, call: Call, writes: bool, autocast: Any) -> None:
        self.op, self.call, self.writes, self.autocast = op, call, writes, autocast
        self.tensors: list[tuple[str, Any]] = []
        map_tensors(call, lambda *named: self.tensors.append(named))
        self.features = [tensor for _, tensor in self.tensors if isinstance(tensor, StandIn)]
        self.first = first = self.features[0]
        self.length = first.size(first.made.axis)
        self.axes = row_wise.node_axes(op, defaults | call, first.made.axis, first.dim())

    def _length(self, key: str, tensor: Tensor) -> Optional[int]:
        """The tensor's length along the rows' axis, if it has that axis."""
        axis = self.axes.get(key, tensor.dim())
        return tensor.size(axis) if -tensor.dim() <= axis < tensor.dim() else None

    def _has_rows(self, key: str, tensor: Tensor) -> bool:
        return self._length(key, tensor) == self.length

    def _fits(self, key: str, tensor: Tensor) -> bool:
        if not isinstance(tensor, StandIn):
            is_shared = self._length(key, tensor) in (None, 1)
            return (is_shared or self._has_rows(key, tensor)) and not (
                self.writes and key == "self"
            )
        own, first = tensor.made, self.first.made
        is_alike = (own.rows, own.run) == (first.rows, first.run) and self._has_rows(key, tensor)
        return is_alike and own.axis == self.axes[key] % tensor.dim()

    def _call_on(self, blocks: list[Tensor], ids: Tensor) -> Any:
        def argument(key: str, tensor: Tensor) -> Tensor:
            if isinstance(tensor, StandIn):
                return blocks.pop(0)
            if not self._has_rows(key, tensor):
                return tensor
            axis, sizes = self.axes[key] % tensor.dim(), (-1, nodes, self.first.made.run)
            entries = torch.unflatten(tensor, axis, sizes).index_select(
                axis + 1, ids.to(tensor.device)
            )
            return entries.flatten(axis, axis + 2)

        nodes = self.first.made.rows
        with self.autocast():
            return self.op(**map_tensors(self.call, argument))

    def _compute(self, index: int, blocks: list[Tensor], ids: Tensor) -> Tensor:
        result = self._call_on([blocks[0].clone() if self.writes else blocks[0], *blocks[1:]], ids)
        return result if isinstance(result, Tensor) else result[index]

    def record(self) -> Any:
        """Stand-ins for its results, or None if it is not row-wise."""
        if not all(self._fits(*named) for named in self.tensors):
            return None
        first, inputs, results = self.first, [feature.value() for feature in self.features], []
        self.call, recipe = first.recording.keep(self.call)
        ids = torch.arange(SAMPLE_NODES, device=first.device) % first.made.rows
        try:
            samples = self._call_on([feature.sample for feature in self.features], ids)
        except RuntimeError as error:
            first.recording.refuse(f"its call of {self.op} fails on the first two rows: {error}")
        for index, sample in enumerate([samples] if isinstance(samples, Tensor) else samples):
            key = "states" if index and "states" in self.axes else "result"
            if self._length(key, sample) != first.sample.size(first.made.axis):
                return None
            place = first.made.rows, self.axes[key] % sample.dim(), first.made.run
            value = Value(sample.shape, sample.dtype, *place)
            value.inputs, value.compute = inputs, partial(self._compute, index)
            value.recipe = f"{self.op} {index} {recipe}"
            if self.writes:
                return first.write(value)
            is_view = sample.untyped_storage() is first.sample.untyped_storage()
            results.append(stand_in(sample, value, first.recording, first if is_view else None))
        return results[0] if isinstance(samples, Tensor) else type(samples)(results)
