"""Makes PyG's own loaders, sampler and ``negative_sampling`` use ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any
from unittest import mock

import torch_geometric

from frontgi_torch.loader import LinkNeighborLoader, NeighborLoader, batches, sampler


def _negatives(*args: Any, **kwargs: Any) -> Any:
    """Its code runs with the globals of PyG's function."""
    from frontgi_torch.graph.negatives import negative_sampling

    return negative_sampling(*args, **kwargs)


def patches() -> Iterator[Any]:
    loaders = torch_geometric.loader
    yield mock.patch.object(loaders.DataLoader, "_get_iterator", batches.iterator_of)
    yield mock.patch.object(loaders.NeighborLoader, "filter_fn", NeighborLoader.filter_fn)
    yield mock.patch.object(loaders.LinkNeighborLoader, "filter_fn", LinkNeighborLoader.filter_fn)
    yield mock.patch.multiple(
        torch_geometric.sampler.NeighborSampler, __init__=sampler.initialise, _sample=sampler.sample
    )
    yield _with_code(torch_geometric.utils.negative_sampling, _negatives.__code__)


@contextmanager
def _with_code(function: Any, code: CodeType) -> Iterator[None]:
    """Programs import the function by its name, so it must stay the same object."""
    own, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = own
