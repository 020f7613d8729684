"""PyG's neighbour loaders, on our sampler and with a threaded gather of the features."""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import NeighborSampler as PyGSampler
from torch_geometric.sampler import SamplerOutput

from frontgi_torch.loader.sampler import NeighborSampler
from frontgi_torch.ops.core.library import native

_OF_SAMPLER = (
    "replace", "subgraph_type", "disjoint", "temporal_strategy", "time_attr", "weight_attr",
    "is_sorted", "directed",
)  # fmt: skip


def _with_our_sampler(pygs_init: Callable[..., None]) -> Callable[..., None]:
    """It keeps PyG's signature, from which Lightning makes a loader again."""

    @functools.wraps(pygs_init)
    def initialise(*args: Any, **kwargs: Any) -> None:
        call = inspect.signature(pygs_init).bind(*args, **kwargs)
        given = call.arguments
        if given.get("neighbor_sampler") is None:
            options = {name: given[name] for name in _OF_SAMPLER if name in given}
            options["share_memory"] = kwargs.get("num_workers", 0) > 0
            given["neighbor_sampler"] = NeighborSampler(
                given["data"], given["num_neighbors"], **options
            )
        pygs_init(*call.args, **call.kwargs)

    return initialise


def _as_matrix(value: Any) -> Any:
    """A tensor on the same memory, or None if torch cannot gather it as PyG would."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fi" and value.dtype.isnative:
        if value.itemsize <= 8 and all(
            step >= 0 and step % value.itemsize == 0 for step in value.strides
        ):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about a file that is mapped read-only
                value = torch.from_numpy(np.asarray(value))
    is_plain = type(value) is Tensor and value.layout == torch.strided and not value.requires_grad
    is_plain = is_plain and not (value.is_conj() or value.is_neg() or value.is_quantized)
    return value if is_plain and value.is_cpu and value.dim() > 1 else None


def _rows(matrix: Tensor, index: Tensor) -> Tensor:
    """In a worker, PyG gathers straight into shared memory."""
    if torch.utils.data.get_worker_info() is None and matrix.is_contiguous():
        return native._gather_rows(matrix, index)
    return index_select(matrix, index)


def _with_given_edge_ids(loader: Any, out: Any) -> Any:
    """PyG would look them up once for ``e_id``, and again for each attribute of the edges."""
    name = "node_sampler" if hasattr(loader, "node_sampler") else "link_sampler"
    sampler = getattr(loader, name)
    if type(out) is SamplerOutput and out.edge is not None and isinstance(sampler, PyGSampler):
        if sampler.perm is not None and sampler.edge_permutation is sampler.perm:
            out, sampler = copy.copy(out), copy.copy(sampler)
            out.edge, sampler.perm = _rows(sampler.perm, out.edge), None
            setattr(loader, name, sampler)
    return out


def filtered(pygs_filter: Callable[..., Any], loader: Any, out: Any) -> Any:
    """Gathers the nodes' matrices, and leaves all else to PyG."""
    if not isinstance(loader.data, (Data, HeteroData)):
        return pygs_filter(loader, out)
    if loader.transform_sampler_output:
        out = loader.transform_sampler_output(out)
    rest, gathered = copy.copy(loader), {}
    rest.data, rest.transform, rest.transform_sampler_output = copy.copy(loader.data), None, None
    for number, store in enumerate(rest.data.node_stores):
        nodes: Any = out.node.get(store._key) if isinstance(out.node, dict) else out.node
        for key, value in [*store.items()] if nodes is not None else ():
            is_by_row = store.is_node_attr(key) and rest.data.__cat_dim__(key, value, store) == 0
            if is_by_row and (matrix := _as_matrix(value)) is not None:
                gathered[number, key], store[key] = _rows(matrix, nodes), matrix[:, :0]
    batch = pygs_filter(rest, _with_given_edge_ids(rest, out))
    for (number, key), rows in gathered.items():
        batch.node_stores[number][key] = rows
    return batch if loader.transform is None else loader.transform(batch)


class NeighborLoader(torch_geometric.loader.NeighborLoader):
    """:class:`torch_geometric.loader.NeighborLoader`, which needs neither pyg-lib nor torch_sparse."""

    __init__ = _with_our_sampler(torch_geometric.loader.NeighborLoader.__init__)

    def filter_fn(self, out: Any) -> Any:
        return filtered(_filter_nodes, self, out)


class LinkNeighborLoader(torch_geometric.loader.LinkNeighborLoader):
    """:class:`torch_geometric.loader.LinkNeighborLoader`, which needs neither pyg-lib nor torch_sparse."""

    __init__ = _with_our_sampler(torch_geometric.loader.LinkNeighborLoader.__init__)

    def filter_fn(self, out: Any) -> Any:
        return filtered(_filter_links, self, out)


_filter_nodes = torch_geometric.loader.NodeLoader.filter_fn
_filter_links = torch_geometric.loader.LinkLoader.filter_fn
