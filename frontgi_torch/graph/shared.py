"""One conversion of a graph for all the layers that take it, in this step and in later ones.

A version counter misses edits through NumPy or ``data``. So a conversion is kept beside a copy of the
indices that it was made from, and serves again only if they still equal that copy, element by element.
It dies with the tensor that it came from.

A GPU compares them itself, so that the host need not wait. It gives each layer a copy of the kept
conversion, or a new one if they differ. It converts a small graph again, which is as few launches.
"""

import weakref
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.graph import Graph, as_graph, plain_tensor, target_count
from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.native_calls import on_gpu
from frontgi_torch.ops.core.tracing import is_plain_call, records_gradients

_INDEX_TYPES = (torch.int32, torch.int64)
_convert = native._convert_graph.default

#: A GPU sorts fewer edges than this in less time than its queue takes to refill after a wait.
LEAST_EDGES_WORTH_A_WAIT = 1 << 20

#: The oldest conversion makes way for any further one.
MOST_KEPT = 128


class _Kept(NamedTuple):
    owner: Any  # a weak reference, whose callback removes the entry
    version: int
    parts: list[Tensor]


_kept: dict[Any, _Kept] = {}


def _keep(key: Any, owner: Tensor, version: int, parts: list[Tensor]) -> None:
    kept = _kept  # the module may be gone when the owner dies
    kept[key] = _Kept(weakref.ref(owner, lambda _: kept.pop(key, None)), version, parts)
    if len(kept) > MOST_KEPT:
        kept.pop(next(iter(kept)), None)


def _converted(owner: Tensor, ids: Tensor, rowptr: Optional[Tensor], *options: Any) -> list[Tensor]:
    """The graph's first three fields, and those of its transpose."""
    is_on_gpu = cuda.is_on_gpu(ids)
    stream = torch.cuda.current_stream(ids.device) if ids.is_cuda else is_on_gpu
    # What inference mode has made cannot be saved for backward.
    key = (id(owner), ids.shape, options, stream, torch.is_inference_mode_enabled())
    # A CUDA graph would go on reading a conversion that has been dropped.
    may_keep = cuda.may_wait(ids)
    kept, version = _kept.get(key) if may_keep else None, internals.version_of(ids)
    earlier = kept.parts if kept is not None and kept.version == version else []
    is_large = rowptr is None and ids.numel() >= 2 * LEAST_EDGES_WORTH_A_WAIT
    parts = on_gpu(_convert, ids, rowptr, *options, may_keep and is_large and not earlier, earlier)
    if may_keep and parts[6].numel() > 0 and not (earlier and parts[6] is earlier[6]):
        is_callers = rowptr is not None and not is_on_gpu  # and then they would keep it alive
        _keep(key, owner, version, [parts[2], parts[2], *parts[2:]] if is_callers else parts)
        if not is_on_gpu and rowptr is None:
            parts[0].normalised = {}
    return parts


def _may_share(ids: Tensor) -> bool:
    """A mode may replay a call, as selective checkpointing does, and must then see the same."""
    if cuda.is_on_gpu(ids):
        return cuda.is_eager_on_gpu(ids)
    return (
        is_plain_call()
        and type(ids) is Tensor
        and ids.is_cpu
        and not (internals.in_transform() or internals.count_dispatch_modes())
    )


def _with_transpose(graph: Graph, with_position: bool) -> Graph:
    transpose = ops.transpose_csr(graph.rowptr, graph.col, graph.sources, with_position)
    return Graph._make((*graph[:4], *transpose, graph.sources))


def _of_matrix(given: Any, graph: Graph) -> Graph:
    """A matrix is by target already, and its values may be new, so only its indices are kept."""
    lacks_transpose = records_gradients() and graph.t_rowptr.numel() == 0
    is_given, is_on_gpu = isinstance(given, Tensor), cuda.is_on_gpu(graph.col)
    if not _may_share(graph.col):
        return _with_transpose(graph, True) if lacks_transpose else graph
    if not (lacks_transpose or (is_given and is_on_gpu)):
        return graph
    options = (graph.sources.size(0), 0, False, False, lacks_transpose, True)
    parts = _converted(given if is_given else graph.col, graph.col, graph.rowptr, *options)
    by_target = parts[:2] if is_on_gpu else graph[:2]
    return Graph._make((*by_target, *graph[2:4], *parts[3:6], graph.sources))


def shared_graph(
    given: Any, sources: int, targets: Optional[int], weighted: bool, reverse: bool, picks: bool
) -> Graph:
    """``as_graph``, and in training the transpose too. ``picks`` is for a max or min.

    The result depends on the arguments alone, and not on what came before, since a checkpoint's
    second run must save the same tensors as its first.
    """
    if not (isinstance(given, Tensor) and given.layout == torch.strided):
        return _of_matrix(given, as_graph(given, sources, targets, weighted, reverse))
    ids, trains = plain_tensor(given), records_gradients()
    if not (_may_share(ids) and ids.dtype in _INDEX_TYPES):
        graph = as_graph(given, sources, targets, weighted, reverse)
        return _with_transpose(graph, weighted or picks) if trains else graph
    targets = target_count(given, sources, targets, reverse)
    options = (sources, targets, reverse, weighted, trains, trains and (weighted or picks))
    parts = _converted(given, ids, None, *options)
    absent = parts[1].new_empty(0)
    return Graph._make((*parts[:3], absent, *parts[3:6], ids.new_empty((sources, 0))))


def shared_matrix(matrix: Tensor) -> Graph:
    """A COO matrix need not be coalesced, so each of its entries is an edge."""
    if matrix.layout != torch.sparse_coo or not _may_share(ids := internals.entries_of(matrix)[0]):
        return shared_graph(matrix, matrix.size(1), matrix.size(0), True, False, False)
    trains, (targets, sources) = records_gradients(), matrix.shape
    parts = _converted(matrix, ids, None, sources, targets, True, True, trains, trains)
    values = internals.entries_of(matrix)[1].index_select(0, parts[2])
    return Graph._make((*parts[:3], values, *parts[3:6], ids.new_empty((sources, 0))))


def shared_norm(graph: Graph, *options: Any) -> tuple[Tensor, Tensor]:
    """``gcn_norm`` without weights. It is kept with a conversion of ours, which nothing can edit."""
    kept = getattr(graph.rowptr, "normalised", {}) if is_plain_call() else {}
    if options not in kept:
        kept[options] = ops.gcn_norm(graph.rowptr, graph.col, None, *options)
    return kept[options]
