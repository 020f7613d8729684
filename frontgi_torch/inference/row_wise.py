"""Finds out by experiment whether a torch function treats each node's row on its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def with_shapes_only(func: Any, leaves: list[Any], structure: Any) -> tuple[Any, list[Tensor]]:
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
    pairs = zip(leaves, shaped, strict=True)
    return result, [leaf for leaf, meta in pairs if isinstance(meta, Tensor) and meta._version]


class Trial(NamedTuple):
    sample: Tensor
    shares_with: Optional[int]  # the input whose memory it is in
    is_input: bool


class RowWiseCall:
    """A call whose arguments at ``slots`` are replaced by blocks of rows."""

    def __init__(
        self, func: Any, leaves: list[Any], structure: Any, slots: list[int], written: list[int]
    ) -> None:
        self.func, self.leaves, self.structure = func, leaves, structure
        self.slots, self.written = slots, written
        self.nodes, self.device = leaves[slots[0]].size(0), leaves[slots[0]].device
        self.follows_nodes, self.failure = False, ""
        kind = self.device.type
        self.autocast = (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        self.versions = self._versions()

    def _versions(self) -> list[int]:
        constants = [leaf for slot, leaf in enumerate(self.leaves) if slot not in self.slots]
        return [c._version for c in constants if isinstance(c, Tensor) and not c.is_inference()]

    def _on_block(self, blocks: Sequence[Tensor], ids: Tensor) -> list[Any]:
        leaves, counted = list(self.leaves), False
        for slot, leaf in enumerate(leaves):
            if slot in self.slots:
                leaves[slot] = blocks[self.slots.index(slot)]
            elif self.follows_nodes and isinstance(leaf, Tensor) and self.nodes in leaf.shape:
                leaves[slot] = leaf.index_select(leaf.shape.index(self.nodes), ids)
            elif self.follows_nodes and type(leaf) is int and leaf == self.nodes and not counted:
                leaves[slot], counted = len(ids), True
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        with torch.autocast(*self.autocast):
            return pytree.tree_leaves(self.func(*args, **kwargs))

    def output(self, index: int) -> Callable[[Sequence[Tensor], Tensor], Tensor]:
        return partial(self._compute, index)

    def _compute(self, index: int, blocks: Sequence[Tensor], ids: Tensor) -> Tensor:
        if self._versions() != self.versions:
            raise ValueError("model changes a tensor in place after combining it with the features")
        pairs = zip(self.slots, blocks, strict=True)
        blocks = [block.clone() if slot in self.written else block for slot, block in pairs]
        return self._on_block(blocks, ids)[index].contiguous()

    def try_out(self, shapes: list[Any]) -> list[Optional[Trial]]:
        """A Trial for each output that is row-wise. It is empty if none is.

        Failing as it stands, the call is tried with its other arguments following the block: a
        tensor with an entry per node is cut down to it, and the node count is replaced.
        """
        for self.follows_nodes in (False, True):
            try:
                trials = self._compare_blocks(shapes)
            except (RuntimeError, IndexError, ValueError) as error:
                self.failure = self.failure or f": on a few rows, {error}"
                continue
            if any(trials):
                return trials
        return []

    def _compare_blocks(self, shapes: list[Any]) -> list[Optional[Trial]]:
        """Some rows, in another order, must give what they gave among more."""
        generator = torch.Generator().manual_seed(0)
        ids, some = (torch.tensor(part, device=self.device) for part in (range(7), [5, 0, 3]))
        blocks = [
            (2 * torch.rand(7, *like.shape[1:], generator=generator, device="cpu")).to(like)
            for like in (self.leaves[slot] for slot in self.slots)
        ]
        parts = self._on_block([block[some] for block in blocks], some % max(self.nodes, 1))
        wholes = self._on_block(blocks, ids % max(self.nodes, 1))

        def trial(shaped: Any, whole: Any, part: Any) -> Optional[Trial]:
            if not isinstance(shaped, Tensor) or shaped.shape[:1] != (self.nodes,):
                return None
            if (whole.shape, part.shape) != ((7, *shaped.shape[1:]), (3, *shaped.shape[1:])):
                return None
            whole_rows, part_rows = (t.double().nan_to_num(0, 0, 0) for t in (whole[some], part))
            rounding = torch.finfo(whole.dtype).eps ** 0.5 if whole.is_floating_point() else 0
            if (whole_rows - part_rows).norm() > rounding * whole_rows.norm():
                return None
            homes = [block.untyped_storage().data_ptr() for block in blocks]
            home = whole.untyped_storage().data_ptr()
            shared = homes.index(home) if home and home in homes else None
            return Trial(whole, shared, shared is not None and whole is blocks[shared])

        return [trial(*outputs) for outputs in zip(shapes, wholes, parts, strict=True)]
