"""Runs recorded values stage by stage. A stage is one hop, then every step before the next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from tqdm import tqdm

from frontgi_torch import ops
from frontgi_torch.inference import blocks
from frontgi_torch.inference.ranks import Ranks
from frontgi_torch.inference.stores import InMemory
from frontgi_torch.inference.values import Value

ALL = slice(None)


class Stored(NamedTuple):
    """This rank's columns of a value, for the nodes ``held`` or for all."""

    store: Any
    held: Optional[Tensor] = None

    def read(self, nodes: Tensor, columns: slice = ALL) -> Tensor:
        rows = nodes if self.held is None else torch.searchsorted(self.held, nodes)
        return self.store.read(rows, columns).to(nodes.device)


def stages_of(values: list[Value]) -> list[list[Value]]:
    stages: list[list[Value]] = []
    for value in values[1:]:
        if value.edges is not None or not stages:
            stages.append([])
        stages[-1].append(value)
    return stages


@dataclass
class Schedule:
    nodes: Tensor  # all of them
    ranks: Ranks
    block_bytes: int
    new_store: Callable[[tuple[int, int], torch.dtype], Any]

    def run(self, values: list[Value], x: Any, wanted: Optional[Tensor], progress: tqdm) -> Stored:
        """The last value, for the ``wanted`` nodes at least."""
        stages, targets = stages_of(values), [self.nodes if wanted is None else wanted.unique()]
        for stage in stages[:0:-1]:
            assert stage[0].edges is not None
            whole = len(targets[0]) == len(self.nodes)
            targets.insert(
                0, self.nodes if whole else blocks.receptive_field(stage[0].edges, targets[0])
            )

        progress.reset(sum(map(len, targets)))
        stored = {values[0]: Stored(x)}
        for index, (stage, rows) in enumerate(zip(stages, targets, strict=False)):
            later = {values[-1]} | {
                v for s in stages[index + 1 :] for step in s for v in step.inputs
            }
            stored |= self._run_stage(
                stage, rows, stored, [v for v in stage if v in later], progress
            )
            stored = {value: store for value, store in stored.items() if value in later}
        return stored[values[-1]]

    def _run_stage(
        self,
        stage: list[Value],
        targets: Tensor,
        stored: dict[Value, Stored],
        kept: list[Value],
        progress: tqdm,
    ) -> dict[Value, Stored]:
        ranks, hop = self.ranks, stage[0] if stage[0].edges is not None else None
        steps = [value for value in stage if value is not hop]
        loaded = list(dict.fromkeys(v for step in steps for v in step.inputs if v in stored))
        held = None if len(targets) == len(self.nodes) else targets
        made = {
            value: Stored(
                self.new_store((len(targets), ranks.sizes(value.width)[ranks.rank]), value.dtype),
                held,
            )
            for value in kept
        }

        # A row's values, with room for temporaries or for an exchange's copies.
        copies = 2 if ranks.size == 1 else 4
        row_bytes = copies * sum(value.row_bytes for value in stage + loaded) // ranks.size + 64
        edge_bytes = blocks.BYTES_PER_EDGE + (hop.row_bytes // ranks.size if hop else 0)
        if hop is not None and hop.attends is not None:
            edge_bytes = blocks.BYTES_PER_EDGE + hop.attends.edge_bytes * min(ranks.size, 3)
            row_bytes += 3 * hop.row_bytes
        for block in blocks.cut(targets, stage[0].edges, row_bytes, edge_bytes, self.block_bytes):
            own = block[ranks.own(len(block))]
            columns = {value: stored[value].read(block) for value in loaded}
            if hop is not None and hop.attends is None:
                columns[hop] = self._aggregate(hop, stored[hop.inputs[0]], block)
            rows = {
                value: value.as_block(ranks.to_rows(part, value.width))
                for value, part in columns.items()
            }
            if hop is not None and hop.attends is not None:
                length = max(2 * self.block_bytes // edge_bytes, 1)
                read = partial(self._whole_rows, stored)
                rows[hop] = hop.attends.run(hop.edges, block, ranks.own(len(block)), read, length)
            for step in steps:
                rows[step] = (
                    step.compute([rows[value] for value in step.inputs], own)
                    if len(own)
                    else own.new_empty(step.shape_for(0), dtype=step.dtype)
                )
            for value in kept:
                flat = value.as_rows(rows[value], len(own))
                made[value].store.append(ranks.to_columns(flat, len(block)))
            progress.update(len(block))
            del columns, rows
        return made

    def _whole_rows(self, stored: dict[Value, Stored], value: Value, nodes: Tensor) -> Tensor:
        return self.ranks.to_rows(stored[value].read(nodes), value.width, [ALL] * self.ranks.size)

    def _aggregate(self, hop: Value, source: Stored, block: Tensor) -> Tensor:
        assert hop.edges is not None
        edges = blocks.edges_into(hop.edges, block)
        if isinstance(source.store, InMemory) and source.held is None:
            if source.store.matrix.device == block.device and source.store.matrix.stride(1) == 1:
                return ops.aggregate(source.store.matrix, edges)
        edges, sources = blocks.renumbered(edges)
        # A hub's neighbours may not fit the budget, and are then read a few columns at a time.
        step = max(self.block_bytes // (hop.dtype.itemsize * max(len(sources), 1)), 1)
        width = self.ranks.sizes(hop.width)[self.ranks.rank]
        parts = [
            ops.aggregate(source.read(sources, slice(first, first + step)), edges)
            for first in range(0, max(width, 1), step)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def collect(
        self, value: Value, stored: Stored, wanted: Tensor, everywhere: bool
    ) -> Iterator[Tensor]:
        """Whole rows in the order asked for, on every rank or on the first alone."""
        size = self.ranks.size
        shares = [ALL] * size if everywhere else [ALL] + [slice(0)] * (size - 1)
        for block in blocks.cut(wanted, None, 4 * value.row_bytes + 64, 0, self.block_bytes):
            yield self.ranks.to_rows(stored.read(block), value.width, shares)
