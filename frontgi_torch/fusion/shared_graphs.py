"""One conversion of a graph for all the layers of a forward pass, and for their backward.

A version counter misses edits through NumPy or ``data``. So a conversion is kept beside a copy of the
indices that it was made from, and serves again only if they still equal that copy, element by element.

A GPU compares them itself, so that the host need not wait. It gives each layer a copy of the kept
conversion, or a new one if they differ. It converts a small graph again, which is as few launches.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch import internals, ops
from frontgi_torch.graph import Graph, as_graph, plain_tensor, target_count
from frontgi_torch.ops import cuda
from frontgi_torch.ops.huge_pages import in_huge_pages, wants_huge_pages
from frontgi_torch.ops.last_stop import on_gpu
from frontgi_torch.ops.library import native

_INDEX_TYPES = (torch.int32, torch.int64)

#: A GPU sorts fewer edges than this in less time than its queue takes to refill after a wait.
LEAST_EDGES_WORTH_A_WAIT = 1 << 20

#: The oldest conversion makes way for any further one.
MOST_KEPT = 64


class _Kept(NamedTuple):
    owner: Any  # a weak reference, so that the graphs of a dynamic model do not pile up
    evidence: Any  # copies of the indices, or on a GPU their version
    parts: Any


def _copy_of(ids: Tensor) -> Tensor:
    """The ids have been validated, so they fit."""
    if not wants_huge_pages(ids):
        return ids.to(torch.int32, copy=True)
    return in_huge_pages(ids.new_empty((), dtype=torch.int32).expand_as(ids)).copy_(ids)


class SharedGraphs:
    def __init__(self) -> None:
        self._kept: dict[Any, _Kept] = {}
        self._has_waited = False

    def take_wait(self, ids: Tensor) -> bool:
        if self._has_waited or not cuda.may_wait(ids):
            return False
        self._has_waited = True
        return True

    def _find(self, owner: Any, how: Any) -> tuple[Any, Optional[_Kept]]:
        # What inference mode has made cannot be saved for backward.
        key = (id(owner), how, torch.is_inference_mode_enabled())
        kept = self._kept.get(key)
        return key, kept if kept is not None and kept.owner() is owner else None

    def _keep(self, key: Any, owner: Any, evidence: Any, parts: Any) -> None:
        kept = self._kept
        if len(kept) >= MOST_KEPT:
            del kept[next(iter(kept))]
        self._kept = {k: other for k, other in kept.items() if other.owner() is not None}
        self._kept[key] = _Kept(weakref.ref(owner), evidence, parts)

    def _once(self, owner: Any, how: Any, ids: list[Tensor], make: Callable[[], Any]) -> Any:
        if not ids[-1].is_cpu:
            return make()
        key, kept = self._find(owner, how)
        if kept is not None and all(map(native._same_ids, ids, kept.evidence)):
            return kept.parts
        parts = make()
        self._keep(key, owner, list(map(_copy_of, ids)), parts)
        return parts

    def _once_on_gpu(
        self, owner: Any, ids: Tensor, rowptr: Optional[Tensor], *options: Any
    ) -> list[Tensor]:
        """The graph's first three fields, and those of its transpose."""
        key, kept = self._find(owner, (ids.shape, options))
        version = internals.version_of(ids)
        earlier = kept.parts if kept is not None and kept.evidence == version else []
        is_large = rowptr is None and ids.numel() >= 2 * LEAST_EDGES_WORTH_A_WAIT
        waits = is_large and not earlier and self.take_wait(ids)
        parts = on_gpu(native._convert_graph.default, ids, rowptr, *options, waits, earlier)
        if parts[6].numel() > 0:
            self._keep(key, owner, version, parts)
        return parts[:6]

    def _of_matrix(self, given: Any, graph: Graph) -> Graph:
        """A matrix is by target already, and its values may be new, so only its indices are kept."""
        lacks_transpose = torch.is_grad_enabled() and graph.t_rowptr.numel() == 0
        is_given = isinstance(given, Tensor)
        owner, sources = given if is_given else graph.col, graph.sources.size(0)
        if (is_given or lacks_transpose) and cuda.is_eager_on_gpu(graph.col):
            options = (sources, 0, False, False, lacks_transpose, True)
            parts = self._once_on_gpu(owner, graph.col, graph.rowptr, *options)
            return Graph._make((*parts[:2], *graph[2:4], *parts[3:], graph.sources))
        if not lacks_transpose or internals.in_transform():
            return graph
        transpose = self._once(
            owner, sources, [graph.rowptr, graph.col], lambda: _transpose(graph, True)
        )
        return Graph._make((*graph[:4], *transpose, graph.sources))

    def graph(
        self,
        given: Any,
        sources: int,
        targets: Optional[int],
        weighted: bool,
        reverse: bool,
        picks: bool,
    ) -> Graph:
        """``as_graph``, and in training the transpose too.

        The result depends on the arguments alone, and not on what came before, since a checkpoint's
        second run must save the same tensors as its first.
        """
        if not (isinstance(given, Tensor) and given.layout == torch.strided):
            return self._of_matrix(given, as_graph(given, sources, targets, weighted, reverse))
        ids, trains = plain_tensor(given), torch.is_grad_enabled()
        if type(ids) is not Tensor or ids.dtype not in _INDEX_TYPES or internals.in_transform():
            return as_graph(given, sources, targets, weighted, reverse)
        targets = target_count(given, sources, targets, reverse)
        options = (sources, targets, reverse, weighted, trains, trains and (weighted or picks))
        if cuda.is_eager_on_gpu(ids):
            parts = self._once_on_gpu(given, ids, None, *options)
            absent = parts[1].new_empty(0)
            return Graph._make((*parts[:3], absent, *parts[3:], ids.new_empty((sources, 0))))

        def convert() -> Graph:
            graph = as_graph(given, sources, targets, weighted, reverse)
            if not trains:
                return graph
            return Graph._make((*graph[:4], *_transpose(graph, weighted or picks), graph.sources))

        return self._once(given, (ids.shape, options), [ids.flatten()], convert)


def _transpose(graph: Graph, with_position: bool) -> tuple[Tensor, ...]:
    return ops.transpose_csr(graph.rowptr, graph.col, graph.sources, with_position)
