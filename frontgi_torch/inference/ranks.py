"""Processes as one more level above domains: each owns a slice of the columns.

A rank aggregates its columns for every node of a block, without hearing from the others. The block is
then transposed, so that each rank takes a share of its rows through the dense steps.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Optional

import torch
import torch.distributed as dist
from torch import Tensor


class Ranks:
    def __init__(self, group: Optional["dist.ProcessGroup"]) -> None:
        self.group, self.sent_bytes = group, 0
        self.size, self.rank = (1, 0) if group is None else (group.size(), group.rank())

    def parts(self, count: int) -> list[slice]:
        cuts = [count * rank // self.size for rank in range(self.size + 1)]
        return list(map(slice, cuts, cuts[1:]))

    def own(self, count: int) -> slice:
        return self.parts(count)[self.rank]

    def sizes(self, count: int) -> list[int]:
        return [part.stop - part.start for part in self.parts(count)]

    def _exchange(self, pieces: list[Tensor], shapes: list[tuple[int, int]]) -> list[Tensor]:
        """Sends a piece to each rank, and receives one of the given shape from each."""
        sent = torch.cat([piece.reshape(-1) for piece in pieces])
        counts = [rows * columns for rows, columns in shapes]
        received, size = sent.new_empty(sum(counts)), sent.element_size()
        dist.all_to_all_single(
            received.view(torch.uint8),  # gloo lacks some dtypes
            sent.view(torch.uint8),
            [count * size for count in counts],
            [piece.numel() * size for piece in pieces],
            self.group,
        )
        self.sent_bytes += (sent.numel() - pieces[self.rank].numel()) * size
        return list(map(Tensor.view, received.split(counts), shapes))

    def to_rows(self, columns: Tensor, width: int, shares: Optional[list[slice]] = None) -> Tensor:
        """From our columns of a block, to our share of its rows. By default, the shares are even."""
        if self.size == 1:
            return columns
        pieces = [columns[share] for share in shares or self.parts(len(columns))]
        shapes = [(len(pieces[self.rank]), size) for size in self.sizes(width)]
        return torch.cat(self._exchange(pieces, shapes), 1)

    def to_columns(self, rows: Tensor, count: int) -> Tensor:
        """The reverse, for a block of ``count`` rows."""
        if self.size == 1:
            return rows
        pieces = [rows[:, part] for part in self.parts(rows.size(1))]
        shapes = [(size, pieces[self.rank].size(1)) for size in self.sizes(count)]
        return torch.cat(self._exchange(pieces, shapes))

    def _gather(self, ours: Any) -> list[Any]:
        everyone = [ours] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, ours, self.group)
        return everyone

    @contextlib.contextmanager
    def agreeing(self) -> Iterator[dict[str, Any]]:
        """All ranks get through the block and put the same facts in the dict, or all raise."""
        facts: dict[str, Any] = {}
        try:
            yield facts
        except Exception as error:
            self._gather(repr(error))
            raise
        for rank, theirs in enumerate(self._gather(facts)):
            if isinstance(theirs, str):
                raise RuntimeError(f"rank {rank} of group failed with {theirs}")
            if names := ", ".join(name for name in facts if theirs[name] != facts[name]):
                raise ValueError(
                    f"group needs the same arguments, but rank {rank} differs in {names}"
                )
