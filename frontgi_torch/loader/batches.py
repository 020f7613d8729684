"""Batches of small graphs, copied straight from the tensors in which a data set keeps them all."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.data.storage import N_KEYS
from torch_geometric.loader.dataloader import Collater

from frontgi_torch.drop_ins import gate
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.library import native

_OF_DATASET = ("__getitem__", "__len__", "get", "len", "indices")
_OF_DATA = ("__inc__", "__cat_dim__", "__setattr__", "__setitem__", "__copy__", "stores_as")


def _holds_indices(key: str) -> bool:
    return "index" in key or key == "face"


def _is_plain_value(key: str, value: Any, slices: Any) -> bool:
    if "batch" in key or key == "ptr" or not isinstance(slices, Tensor):
        return False
    if type(value) is list:
        return type(value[0]) is str
    if type(value) is not Tensor or value.layout != torch.strided or value.is_nested:
        return False
    fits = value.dtype in (torch.int32, torch.int64) or not _holds_indices(key)
    is_as_stored = not (
        value.requires_grad or value.is_conj() or value.is_neg() or value.is_quantized
    )
    return fits and is_as_stored and value.is_cpu and value.dim() > 0


def _is_plain(dataset: Any) -> bool:
    """Whether each graph is a slice of each stored value, under PyG's usual rules."""
    if not isinstance(dataset, InMemoryDataset) or hasattr(dataset, "__getitems__"):
        return False
    data, cls = dataset._data, type(dataset._data)
    if gate.why_not_methods(dataset, _OF_DATASET) or not dataset.slices or dataset.len() < 2:
        return False
    if any(
        getattr(type(dataset), name) is not getattr(InMemoryDataset, name) for name in _OF_DATASET
    ):
        return False
    if not issubclass(cls, Data) or issubclass(cls, Batch) or gate.replaced_in(Data, _OF_DATA[:2]):
        return False
    if any(getattr(cls, name) is not getattr(Data, name) for name in _OF_DATA):
        return False
    stored = [key for key in dataset.slices if key in data]
    return (
        cls().to_dict() == {}
        and not any(hasattr(cls, key) and not hasattr(Data, key) for key in stored)
        and all(_is_plain_value(key, data[key], dataset.slices[key]) for key in stored)
    )


class _Stored:
    """Stands in for a data set while it is read, and gives whole batches."""

    def __init__(self, dataset: Any, collater: Collater) -> None:
        self._dataset, self._collater = dataset, collater
        store = dataset._data._store
        self._values = {key: store[key] for key in dataset.slices if key in store}
        self._counts = getattr(store, "_num_nodes", None)
        tensors = [key for key, value in self._values.items() if isinstance(value, Tensor)]
        self._counted = next((key for key in tensors if key in N_KEYS), None)
        self.is_usable = self._counts is not None or self._counted in ("x", "pos")

        excluded, self._followed = (
            set(collater.exclude_keys or ()),
            set(collater.follow_batch or ()),
        )
        self._keys = [key for key in self._values if key not in excluded]
        self._shows_count = self._counts is not None and "num_nodes" not in excluded
        tensors = [key for key in tensors if key not in excluded]
        self._tensors = (
            [store[key].contiguous() for key in tensors],
            [dataset.slices[key] for key in tensors],
            [int(_holds_indices(key)) for key in tensors],
        )
        self._node_slices = dataset.slices[self._counted] if self._counted else torch.empty(0)
        self._empty = Batch(_base_cls=type(dataset._data))

    def __getattr__(self, name: str) -> Any:
        """For a ``worker_init_fn``."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitems__(self, chosen: Sequence[Any]) -> Any:
        dataset = self._dataset
        if dataset.transform is not None or not chosen or {*map(type, chosen)} != {int}:
            return self._collater([dataset[index] for index in chosen])
        indices = dataset.indices()
        picks = [int(indices[index]) for index in chosen]
        if min(picks) < 0:
            return self._collater([dataset[index] for index in chosen])
        counts = [] if self._counts is None else [self._counts[pick] for pick in picks]
        *parts, graph_of_node, first_nodes = _collate(
            *self._tensors, picks, counts, self._node_slices
        )

        batch, slices, increments = copy.copy(self._empty), {}, {}
        store, found, zeros = batch._store, iter(parts), first_nodes.new_zeros(len(picks))
        for key in self._keys:
            if isinstance(value := self._values[key], Tensor):
                store[key], slices[key] = next(found), next(found)
                increments[key] = first_nodes[:-1].clone() if _holds_indices(key) else zeros
            else:
                store[key], slices[key] = (
                    [value[pick] for pick in picks],
                    torch.arange(len(picks) + 1),
                )
                increments[key] = None
            if key in self._followed:
                store[f"{key}_batch"] = torch.repeat_interleave(slices[key].diff())
                store[f"{key}_ptr"] = slices[key].clone()
        if self._shows_count:
            store._num_nodes, store["num_nodes"] = counts, sum(counts)
        store["batch"], store["ptr"] = graph_of_node, first_nodes
        store._num_graphs, store._slice_dict, store._inc_dict = len(picks), slices, increments
        return batch


_collate = native._collate.default


def _as_it_is(batch: Any) -> Any:
    return batch


def iterator_of(loader: Any) -> Iterator[Any]:
    """A loader's iterator. The loader keeps its own data set, for samplers and trainers to see."""
    is_usual = type(loader.collate_fn) is Collater and not gate.replaced_in(Collater, ("__call__",))
    if is_usual and loader.batch_sampler is not None and _is_plain(loader.dataset):
        if (stored := _Stored(loader.dataset, loader.collate_fn)).is_usable:
            loader = copy.copy(loader)
            vars(loader).update(dataset=stored, collate_fn=_as_it_is)
    return internals.new_iterator(loader)


class DataLoader(torch_geometric.loader.DataLoader):
    """:class:`torch_geometric.loader.DataLoader`, which makes a batch without making its graphs first.

    That needs an ``InMemoryDataset`` of ``Data`` without a transform. All else is collated by PyG.
    """

    _get_iterator = iterator_of
