"""Runs recorded values stage by stage. A stage is one hop, then every step before the next.

Only values with a row for each node are stored. Those of edges are computed whenever they are read.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor
from tqdm import tqdm

from frontgi_torch import ops
from frontgi_torch.inference import blocks
from frontgi_torch.inference.ranks import Ranks
from frontgi_torch.inference.stores import InMemory
from frontgi_torch.inference.values import Value, needed_for
from frontgi_torch.ops import Edges

ALL = slice(None)


class Stored(NamedTuple):
    """This rank's columns of a value, for the nodes ``held`` or for all."""

    store: Any
    held: Optional[Tensor] = None

    def read(self, nodes: Tensor, columns: slice = ALL) -> Tensor:
        rows = nodes if self.held is None else torch.searchsorted(self.held, nodes)
        return self.store.read(rows, columns).to(nodes.device)


class Stage(NamedTuple):
    values: list[Value]
    targets: Tensor
    read_later: set[Value]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _back_to_gathers(value: Value) -> list[Value]:
    return needed_for(value, lambda each: each.is_step)


@dataclass
class Schedule:
    nodes: Tensor  # all of them
    ranks: Ranks
    block_bytes: int
    chunk_bytes: int  # for the values of edges
    new_store: Callable[[tuple[int, int], torch.dtype], Any]
    stored: dict[Value, Stored] = field(default_factory=dict)

    def _reads(self, value: Value, ids: Optional[Tensor] = None) -> Iterator[tuple[Value, Any]]:
        """The values of nodes that it is computed from, each with the rows that ``ids`` need."""
        if ids is not None and value.edges is not None:
            ids = blocks.receptive_field(value.edges, ids, value.inputs[0].rows, self.block_bytes)
        elif ids is not None and value.index is not None:
            ids = value.index[ids].unique()
        for each in value.inputs:
            if each.rows == len(self.nodes):
                yield each, ids
                continue
            for gather in _back_to_gathers(each):
                yield from () if gather.is_step else self._reads(gather, ids)

    def plan(self, values: list[Value], wanted: Optional[Tensor]) -> list[Stage]:
        """Divides the values into stages, and finds each one's rows. The first is the input alone."""
        groups = [values[:1]]
        for value in (each for each in values[1:] if each.rows == len(self.nodes)):
            waits = value.index is not None and any(v in groups[-1] for v, _ in self._reads(value))
            if value.edges is not None or waits or len(groups) == 1:
                groups.append([])
            groups[-1].append(value)

        stages, asked = list[Stage](), {values[-1]: [wanted]}
        for group in reversed(groups):
            lists: Any = [ids for value in group for ids in asked.get(value, ())]
            rows = None if wanted is None else torch.cat([wanted[:0], *lists]).unique()
            stages.append(Stage(group, self.nodes if rows is None else rows, {*asked}))
            for value in group:
                for read, ids in self._reads(value, rows):
                    if read not in group:
                        asked.setdefault(read, []).append(ids)
        return stages[::-1]

    def run(self, stages: list[Stage], x: Any, progress: tqdm) -> None:
        progress.reset(sum(len(stage.targets) for stage in stages[1:]))
        self.stored = {stages[0].values[0]: Stored(x)}
        for stage in stages[1:]:
            self.stored |= self._run_stage(stage, progress)
            self.stored = {v: store for v, store in self.stored.items() if v in stage.read_later}

    def _run_stage(self, stage: Stage, progress: tqdm) -> dict[Value, Stored]:
        values, targets, ranks = stage.values, stage.targets, self.ranks
        held, made = None if len(targets) == len(self.nodes) else targets, {}
        for value in (each for each in values if each in stage.read_later):
            shape = len(targets), ranks.sizes(value.width)[ranks.rank]
            made[value] = Stored(self.new_store(shape, value.dtype), held)
        costs = self._row_bytes(values), self._edge_bytes(values[0]), self.block_bytes
        for block in blocks.cut(targets, values[0].edges, *costs):
            for value, columns in zip(made, self._compute(values, [*made], block), strict=True):
                made[value].store.append(columns)
            progress.update(len(block))
            columns = None
        return made

    def _row_bytes(self, values: list[Value]) -> int:
        """The bytes of one row's values, with room for temporaries or for an exchange's copies."""
        held = {*values, *(each for value in values if value.is_step for each in value.inputs)}
        copies, whole = 2 if self.ranks.size == 1 else 4, 3 * bool(values[0].attends)
        shared = copies * sum(value.row_bytes for value in held) // self.ranks.size
        return shared + whole * values[0].row_bytes + 64

    def _edge_bytes(self, hop: Value) -> int:
        if hop.attends is None:
            return blocks.BYTES_PER_EDGE + hop.row_bytes // self.ranks.size
        return blocks.BYTES_PER_EDGE + hop.attends.edge_bytes * min(self.ranks.size, 3)

    def _compute(self, values: list[Value], results: list[Value], block: Tensor) -> list[Any]:
        """This rank's columns of the results. It takes its share of the rows through the steps."""
        ranks, own, rows = self.ranks, block[self.ranks.own(len(block))], dict[Value, Tensor]()

        def rows_of(value: Value) -> Tensor:
            if value not in rows:
                rows[value] = value.as_block(ranks.to_rows(self._read(value, block), value.width))
            return rows[value]

        if (hop := values[0]).attends is not None:
            length, share = (
                max(2 * self.block_bytes // self._edge_bytes(hop), 1),
                ranks.own(len(block)),
            )
            rows[hop] = hop.attends.run(hop.edges, block, share, self._whole_rows, length)
        for step in (value for value in values if value.is_step):
            given, empty = [*map(rows_of, step.inputs)], step.shape_for(0)
            rows[step] = (
                step.compute(given, own) if len(own) else own.new_empty(empty, dtype=step.dtype)
            )
        return [
            ranks.to_columns(value.as_rows(rows[value], len(own)), len(block))
            if value in rows
            else self._read(value, block)
            for value in results
        ]

    def _read(self, value: Value, ids: Tensor, columns: slice = ALL) -> Tensor:
        """Some of this rank's columns. All ranks read the same rows together."""
        if value in self.stored:
            return self.stored[value].read(ids, columns)
        if value.index is not None:
            return self._read(value.inputs[0], value.index[ids], columns)
        if value.edges is not None:
            return self._aggregate(value.inputs[0], blocks.edges_into(value.edges, ids))
        steps = _back_to_gathers(value)
        parts = blocks.cut(ids, None, self._row_bytes(steps), 0, self.chunk_bytes)
        return _joined([self._compute(steps, [value], part)[0][:, columns] for part in parts], 0)

    def _whole_rows(self, value: Value, nodes: Tensor) -> Tensor:
        return self.ranks.to_rows(self._read(value, nodes), value.width, [ALL] * self.ranks.size)

    def _aggregate(self, source: Value, edges: Edges) -> Tensor:
        store, held = self.stored.get(source, (None, None))
        if isinstance(store, InMemory) and held is None:
            if store.matrix.device == edges.col.device and store.matrix.stride(1) == 1:
                return ops.aggregate(store.matrix, edges)
        edges, ids = blocks.renumbered(edges)
        # A hub's neighbours may not fit the budget, and are then read a few columns at a time.
        step = max(self.block_bytes // (source.dtype.itemsize * max(len(ids), 1)), 1)
        firsts = range(0, max(1, *self.ranks.sizes(source.width)), step)
        parts = (self._read(source, ids, slice(first, first + step)) for first in firsts)
        return _joined([ops.aggregate(part, edges) for part in parts], 1)

    def collect(self, value: Value, wanted: Tensor, everywhere: bool) -> Iterator[Tensor]:
        """Whole rows in the order asked for, on every rank or on the first alone."""
        size = self.ranks.size
        shares = [ALL] * size if everywhere else [ALL] + [slice(0)] * (size - 1)
        for block in blocks.cut(wanted, None, 4 * value.row_bytes + 64, 0, self.block_bytes):
            yield self.ranks.to_rows(self._read(value, block), value.width, shares)
