"""Reads ``infer``'s arguments, records the model, and delivers the result."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from frontgi_torch.graph.any_form import node_ids
from frontgi_torch.inference.files import publish, replaceable, writable_folder
from frontgi_torch.inference.models import as_module, call_model, evaluating
from frontgi_torch.inference.ranks import Ranks
from frontgi_torch.inference.recording import record
from frontgi_torch.inference.schedule import Schedule
from frontgi_torch.inference.stores import InMemory, Mapped, Spilled
from frontgi_torch.inference.values import Value

PathLike = Union[str, os.PathLike[str]]

DEFAULT_BUDGET, LEAST_BUDGET = 2**30, 2**20
logger = logging.getLogger("frontgi_torch")


def _share_graphs(values: Sequence[Value]) -> None:
    """Each layer has converted an edge_index for itself."""
    known: list[Tensor] = []
    for value in values:
        if value.edges is not None:
            col = next((col for col in known if torch.equal(col, value.edges.col)), value.edges.col)
            known.append(col)
            value.edges = value.edges._replace(col=col)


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


def _like(x: Union[Tensor, np.ndarray], model: nn.Module) -> Tensor:
    """The dtype and device in which the model gets its input. An array's floats take the model's."""
    dtype = x.dtype if isinstance(x, Tensor) else torch.from_numpy(np.empty(0, x.dtype.name)).dtype
    weight = next((p for p in model.parameters() if p.is_floating_point()), None)
    if weight is None:
        return torch.empty(0, dtype=dtype, device=x.device if isinstance(x, Tensor) else "cpu")
    adapts = not isinstance(x, Tensor) and dtype.is_floating_point
    return torch.empty(0, dtype=weight.dtype if adapts else dtype, device=weight.device)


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
    """What ``model(x, graph)[nodes]`` gives in eval mode, computed layer by layer on blocks of nodes.

    ``model`` is a module whose graph layers are ours, or a list of layers and functions. ``x`` is a
    tensor, an array or a ``.npy`` file. With ``nodes``, only their receptive field is computed.

    ``memory_budget`` is the bytes that features may take. Intermediates then wait in unnamed files in
    ``scratch``, which defaults to the folder of ``out``. ``out`` is a ``.npy`` file that appears whole
    or not at all, and the result maps it. With ``group``, its ranks all make the same call, share the
    features and the work, and all get the result. ``progress`` defaults to a bar on a terminal.
    """
    modules, x, ranks = as_module(model), _features(x), Ranks(group)
    if memory_budget is not None and not (
        isinstance(memory_budget, Real) and LEAST_BUDGET <= float(memory_budget) < math.inf
    ):
        raise ValueError(
            f"memory_budget is in bytes and at least 2**20, but it is {memory_budget!r}"
        )
    inputs = {"x": x, "graph": graph, "edge_weight": edge_weight, "nodes": nodes}
    path = None if out is None else replaceable(Path(out).expanduser(), **inputs)
    folder = None if path is None else path.parent
    folder = folder if scratch is None else writable_folder("scratch", Path(scratch).expanduser())
    like, forward = _like(x, modules), partial(call_model, model, graph, edge_weight)
    wanted = None if nodes is None else node_ids("nodes", nodes, len(x), like.device)

    budget = int(memory_budget or DEFAULT_BUDGET)
    spills = memory_budget is not None or isinstance(x, np.memmap)
    # A block may cost twice its share, and the allocator keeps some of what was freed.
    block_bytes, window_bytes = budget // 5, budget // 32

    def new_store(shape: tuple[int, int], dtype: torch.dtype) -> Any:
        if spills:
            return Spilled(shape, dtype, window_bytes, folder)
        return InMemory(like.new_empty(shape, dtype=dtype))

    with evaluating(modules):
        values = record(forward, x.shape, like)
        if isinstance(values, Tensor):
            x, values = values, [Value(values.shape[1:], values.dtype)]
        _share_graphs(values)
        matrix: Any = x if x.ndim == 2 else x.reshape(len(x), values[0].width)
        matrix = matrix[:, ranks.own(matrix.shape[1])]
        source = (
            InMemory(matrix) if isinstance(x, Tensor) else Mapped(matrix, like.dtype, window_bytes)
        )
        schedule = Schedule(torch.arange(len(x), device=like.device), ranks, block_bytes, new_store)
        order, last = schedule.nodes if wanted is None else wanted, values[-1]
        outline = [(v.width, v.edges and len(v.edges.col)) for v in values]
        ranks.require_agreement(
            (outline, len(x), budget, len(order), int(order.sum()), out is None)
        )

        hidden = True if ranks.rank > 0 else None if progress is None else not progress
        with tqdm(desc="infer", unit=" nodes", unit_scale=True, disable=hidden) as bar:
            stored = schedule.run(values, source, wanted, bar)
        shape = (len(order), *last.row_shape)
        parts = schedule.collect(last, stored, order, everywhere=path is None)
        if path is None:
            result = InMemory(like.new_empty((len(order), last.width), dtype=last.dtype))
            deque(map(result.append, parts), 0)
        elif ranks.rank == 0:
            publish(path, shape, last.dtype, parts)
        else:
            deque(parts, 0)
        ranks.require_agreement("finished")
    if ranks.size > 1:
        logger.info("rank %d sent %d bytes", ranks.rank, ranks.sent_bytes)
    return result.matrix.view(shape) if path is None else torch.from_numpy(np.load(path, "c"))
