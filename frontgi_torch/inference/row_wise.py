"""Finds out by experiment whether a torch function treats each node's row on its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from frontgi_torch.inference.values import Value

# These rows, in this order, must give what they give among all of the probe's.
PROBE_ROWS, SOME_ROWS = 29, [9, 0, 14, 3, 28, 6, 1, 17, 11, 4, 21, 2, 8]


def with_shapes_only(func: Any, leaves: list[Any], structure: Any) -> tuple[Any, list[int]]:
    """The call's result at full size on the meta device, and the arguments that it writes into."""

    def shape_of(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        # One float type, since autocast does not reach the meta device.
        dtype = torch.float32 if leaf.is_floating_point() else leaf.dtype
        return torch.empty(leaf.shape, dtype=dtype, device="meta")

    shaped = [shape_of(leaf) for leaf in leaves]
    if func in (Tensor.to, Tensor.cpu, Tensor.cuda):  # nothing can leave the meta device
        return shaped[0], []
    args, kwargs = pytree.tree_unflatten(shaped, structure)
    result = func(*args, **kwargs)
    return result, [
        s for s, meta in enumerate(shaped) if isinstance(meta, Tensor) and meta._version
    ]


def _probe(value: Value, generator: torch.Generator) -> Tensor:
    """Floats grow from row to row, so that any statistic over the rows shows. The rest are 0 or 1."""
    rows = torch.rand(PROBE_ROWS, value.width, generator=generator, device="cpu")
    growth = torch.linspace(0.2, 3, PROBE_ROWS, device="cpu")[:, None]
    rows = rows * growth if value.dtype.is_floating_point else rows < 0.5
    return rows.to(value.dtype).view(PROBE_ROWS, *value.row_shape)


def _agree(left: Tensor, right: Tensor) -> bool:
    rounding = max(2 * torch.finfo(left.dtype).eps, 1e-5) if left.is_floating_point() else 0
    left, right = (side.double().nan_to_num(0, 0, 0) for side in (left, right))
    return bool((left - right).norm() <= rounding * left.norm())


class Trial(NamedTuple):
    sample: Tensor
    axis: int  # of the nodes
    home: int  # the argument whose memory it is in, or -1
    is_input: bool


class RowWiseCall:
    """A call some of whose arguments, ``inputs`` by position, are replaced by blocks of rows."""

    def __init__(
        self,
        func: Any,
        leaves: list[Any],
        structure: Any,
        inputs: dict[int, Value],
        written: list[int],
    ) -> None:
        self.func, self.leaves, self.structure = func, leaves, structure
        self.inputs, self.written = inputs, written
        slot, first = next(iter(inputs.items()))
        self.nodes, self.device = leaves[slot].size(first.axis), leaves[slot].device
        self.follows_nodes, self.failure = False, ""
        kind = self.device.type
        self.autocast = (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        self.versions = self._versions()

    def _versions(self) -> list[int]:
        constants = [leaf for slot, leaf in enumerate(self.leaves) if slot not in self.inputs]
        return [c._version for c in constants if isinstance(c, Tensor) and not c.is_inference()]

    def _arguments(self, blocks: Sequence[Tensor], ids: Tensor) -> list[Any]:
        leaves, counted, given = (
            list(self.leaves),
            False,
            dict(zip(self.inputs, blocks, strict=True)),
        )
        for slot, leaf in enumerate(leaves):
            if slot in given:
                block = given[slot].movedim(0, self.inputs[slot].axis).contiguous()
                leaves[slot] = block.clone() if slot in self.written else block
            elif self.follows_nodes and isinstance(leaf, Tensor) and self.nodes in leaf.shape:
                leaves[slot] = leaf.index_select(leaf.shape.index(self.nodes), ids)
            elif self.follows_nodes and type(leaf) is int and leaf == self.nodes and not counted:
                leaves[slot], counted = len(ids), True
        return leaves

    def _call(self, leaves: list[Any]) -> list[Any]:
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        with torch.autocast(*self.autocast):
            return pytree.tree_leaves(self.func(*args, **kwargs))

    def _compute(self, index: int, axis: int, blocks: Sequence[Tensor], ids: Tensor) -> Tensor:
        if self._versions() != self.versions:
            raise ValueError("model changes a tensor in place after combining it with the features")
        return self._call(self._arguments(blocks, ids))[index].movedim(axis, 0).contiguous()

    def value_of(self, index: int, trial: Trial) -> Value:
        row_shape = trial.sample.movedim(trial.axis, 0).shape[1:]
        compute = partial(self._compute, index, trial.axis)
        return Value(
            row_shape, trial.sample.dtype, list(self.inputs.values()), None, compute, trial.axis
        )

    def try_out(self, shapes: list[Any]) -> list[Optional[Trial]]:
        """A Trial for each output that is row-wise. It is empty if none is.

        Failing as it stands, the call is tried with its other arguments following the block: a
        tensor with an entry per node is cut down to it, and the node count is replaced.
        """
        for self.follows_nodes in (False, True):
            chance = torch.get_rng_state()
            try:
                trials, self.failure = self._compare_blocks(shapes), ""
            except (RuntimeError, IndexError, ValueError) as error:
                self.failure = self.failure or str(error)
                continue
            if any(trials) and torch.equal(chance, torch.get_rng_state()):
                return trials
        return []

    def _compare_blocks(self, shapes: list[Any]) -> list[Optional[Trial]]:
        generator, some = (
            torch.Generator().manual_seed(0),
            torch.tensor(SOME_ROWS, device=self.device),
        )
        ids = torch.arange(PROBE_ROWS, device=self.device) % max(self.nodes, 1)
        blocks = [_probe(value, generator).to(self.device) for value in self.inputs.values()]
        parts = self._call(self._arguments([block[some] for block in blocks], ids[some]))
        given = self._arguments(blocks, ids)
        homes = {given[slot].untyped_storage().data_ptr(): slot for slot in self.inputs}

        def trial(shaped: Any, whole: Any, part: Any) -> Optional[Trial]:
            if not isinstance(shaped, Tensor) or not shaped.dim() == whole.dim() == part.dim():
                return None
            sizes = list(zip(shaped.shape, whole.shape, part.shape, strict=True))
            varying = [axis for axis, size in enumerate(sizes) if len(set(size)) > 1]
            if [sizes[axis] for axis in varying] != [(self.nodes, PROBE_ROWS, len(some))]:
                return None
            if not _agree(whole.index_select(varying[0], some), part):
                return None
            home = homes.get(whole.untyped_storage().data_ptr(), -1)
            return Trial(whole, varying[0], home, home >= 0 and whole is given[home])

        return [trial(*outputs) for outputs in zip(shapes, self._call(given), parts, strict=True)]
