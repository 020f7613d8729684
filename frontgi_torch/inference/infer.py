"""Reads ``infer``'s arguments, records the model, and delivers the result."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from frontgi_torch.graph.any_form import node_ids
from frontgi_torch.inference import blocks
from frontgi_torch.inference.evaluating import evaluating
from frontgi_torch.inference.files import publish, replaceable, writable_folder
from frontgi_torch.inference.models import as_module, call_model
from frontgi_torch.inference.ranks import Ranks
from frontgi_torch.inference.recording import Recording
from frontgi_torch.inference.schedule import ALL, Schedule
from frontgi_torch.inference.stores import InMemory, Mapped, Spilled, digest
from frontgi_torch.inference.values import SAMPLE_NODES, Value

PathLike = Union[str, os.PathLike[str]]

DEFAULT_BUDGET, LEAST_BUDGET = 2**30, 2**20
logger = logging.getLogger("frontgi_torch")


def _features(x: Any) -> Union[Tensor, np.ndarray]:
    if isinstance(x, (str, os.PathLike)):
        path = Path(x).expanduser()
        try:
            x = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(
                f"x is {path}, which is not a whole .npy file of numbers: {error}"
            ) from None
    if not isinstance(x, (Tensor, np.ndarray)):
        raise TypeError(
            f"x must be a tensor, an array or a .npy file, but it is {type(x).__name__}"
        )
    if x.ndim not in (1, 2) or (isinstance(x, Tensor) and x.layout != torch.strided):
        raise ValueError(f"x must be dense and [nodes, channels], but its shape is {list(x.shape)}")
    return x


def _first_rows(x: Union[Tensor, np.ndarray], model: nn.Module) -> Tensor:
    """A copy, as the model would get them. An array's floats take the model's dtype."""
    rows = x[:SAMPLE_NODES]
    weight = next((p for p in model.parameters() if p.is_floating_point()), None)
    if not isinstance(rows, Tensor):
        rows = torch.from_numpy(np.array(rows, rows.dtype.name, order="C"))
        rows = rows.to(weight.dtype) if weight is not None and rows.is_floating_point() else rows
    # Gaps and order stay, since they decide what torch copies.
    within, share = max(rows.stride(0), 1), max(len(x) / SAMPLE_NODES, 1)
    strides = [math.ceil(s / share) if s > within else max(s, 1) for s in rows.stride()]
    device = rows.device if weight is None else weight.device
    return rows.new_empty_strided(rows.shape, strides, device=device).copy_(rows)


def _budget(given: Any) -> int:
    if given is None or (isinstance(given, Real) and LEAST_BUDGET <= float(given) < math.inf):
        return DEFAULT_BUDGET if given is None else int(float(given))
    raise ValueError(f"memory_budget is in bytes and at least 2**20, but it is {given!r}")


def infer(
    model: Union[nn.Module, Sequence[Callable[..., Tensor]]],
    x: Union[Tensor, np.ndarray, PathLike],
    graph: Any,
    edge_weight: Optional[Tensor] = None,
    *,
    nodes: Any = None,
    out: Optional[PathLike] = None,
    memory_budget: Optional[int] = None,
    scratch: Optional[PathLike] = None,
    group: Optional["torch.distributed.ProcessGroup"] = None,
    progress: Optional[bool] = None,
) -> Tensor:
    """Runs a model in eval mode layer by layer, on blocks of nodes, and gives ``model(x, graph)``.

    Use it to compute only a few nodes, to keep features on disk, or to share them among processes.

    Args:
        model: a module whose graph layers are ours, or a list of layers and functions.
        x: the features, as a tensor, a NumPy array or the path of a ``.npy`` file.
        graph: whatever the model takes.
        edge_weight: is passed to the model.
        nodes: the ids, or a mask, of the nodes to return. Only what they depend on is computed.
        out: a ``.npy`` file for the result. It appears whole or not at all, and the result maps it.
        memory_budget: the bytes that features may take. The rest waits in files.
        scratch: the folder for those files, by default that of ``out``.
        group: a process group. Every rank makes the same call, and every rank gets the result.
        progress: whether to show a bar. By default there is one on a terminal.
    """
    ranks = Ranks(group)
    with ExitStack() as stack:
        with ranks.agreeing() as facts:
            modules, x, budget = as_module(model), _features(x), _budget(memory_budget)
            inputs = {"x": x, "graph": graph, "edge_weight": edge_weight, "nodes": nodes}
            path = None if out is None else replaceable(Path(out).expanduser(), **inputs)
            folder = None if path is None else path.parent
            if scratch is not None:
                folder = writable_folder("scratch", Path(scratch).expanduser())

            stack.enter_context(evaluating(modules))  # the steps go on reading its tensors
            like, forward = _first_rows(x, modules), partial(call_model, model, graph, edge_weight)
            wanted = None if nodes is None else node_ids("nodes", nodes, len(x), like.device)
            values = Recording(len(x), like.device).run(forward, like)
            if isinstance(values, Tensor):
                x = values
                values = [Value((SAMPLE_NODES, *x.shape[1:]), x.dtype, len(x), recipe=digest(x))]
            places = {value: place for place, value in enumerate(values)}
            facts["model (its operators, parameters or buffers)"] = [
                (v.shape, (v.is_step or not v.inputs) and v.recipe, [*map(places.get, v.inputs)])
                for v in values
            ]
            facts["graph or edge_weight"] = [v.recipe for v in values[1:] if not v.is_step]
            facts["nodes"] = None if wanted is None else digest(wanted)
            facts |= {"x": (tuple(x.shape), like.dtype), "out": path, "memory_budget": budget}

        # A block may cost twice its share, and the allocator keeps some of what was freed.
        block_bytes, window_bytes = budget // 5, budget // 32
        spills = memory_budget is not None or isinstance(x, np.memmap)

        def new_store(shape: tuple[int, int], dtype: torch.dtype) -> Any:
            if spills:
                return Spilled(shape, dtype, window_bytes, folder)
            return InMemory(like.new_empty(shape, dtype=dtype))

        matrix: Any = x if x.ndim == 2 else x.reshape(len(x), values[0].width)
        # Small chunks stay in a CPU's cache, but each read of a file maps its pages again.
        chunk_bytes = block_bytes if spills or not like.is_cpu else 2**24
        every = torch.arange(len(x), device=like.device)
        schedule = Schedule(every, ranks, block_bytes, chunk_bytes, new_store)
        stages = schedule.plan(values, wanted)

        def store_of(part: Any) -> Any:
            return (
                InMemory(part) if isinstance(x, Tensor) else Mapped(part, like.dtype, window_bytes)
            )

        with ranks.agreeing() as facts:
            read = blocks.cut(stages[0].targets, None, 4 * values[0].row_bytes + 64, 0, block_bytes)
            facts["x"] = [digest(store_of(matrix).read(ids, ALL)) for ids in read if ranks.size > 1]
        order, last = every if wanted is None else wanted, values[-1]
        hidden = True if ranks.rank > 0 else None if progress is None else not progress
        with tqdm(desc="infer", unit=" nodes", unit_scale=True, disable=hidden) as bar:
            schedule.run(stages, store_of(matrix[:, ranks.own(matrix.shape[1])]), bar)
        shape = last.shape_for(len(order))
        parts = schedule.collect(last, order, everywhere=path is None)
        if path is None:
            result = InMemory(like.new_empty((len(order), last.width), dtype=last.dtype))
            deque(map(result.append, parts), 0)
        else:
            publish(path, tuple(shape), last.dtype, parts, ranks)
    if ranks.size > 1:
        logger.info("rank %d sent %d bytes", ranks.rank, ranks.sent_bytes)
    return result.matrix.view(shape) if path is None else torch.from_numpy(np.load(path, "c"))
