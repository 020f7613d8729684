"""PyG's neighbour sampler on our kernel. PyG still prepares the graph, and draws the negatives."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Optional
from unittest import mock

import torch
import torch_geometric.sampler
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from frontgi_torch.graph.negatives import next_key
from frontgi_torch.ops.core.library import native

_NOTHING = torch.empty(0, dtype=torch.long, device="cpu")
_pygs_init = torch_geometric.sampler.NeighborSampler.__init__
_pygs_sample = torch_geometric.sampler.NeighborSampler._sample


class _Tables(NamedTuple):
    """The graph as the kernel takes it. A homogeneous graph has the one type None."""

    counts: dict[Any, int]
    ends: dict[Any, tuple[Any, Any]]  # the types of each relation's sources and targets
    graphs: list[Tensor]
    node_times: dict[Any, Tensor]


def _require_in_range(data: Any) -> None:
    """Raises for an index out of range, on which PyG would write out of bounds."""
    for store in data.edge_stores if isinstance(data, (Data, HeteroData)) else ():
        if (edge_index := store.get("edge_index")) is not None and edge_index.numel():
            for ids, count in zip(edge_index, store.size(), strict=True):
                for end in map(int, ids.aminmax()):
                    if not 0 <= end < count:
                        raise IndexError(f"edge_index has node {end}, but there are {count} nodes")


@contextmanager
def _as_if_with_pyg_lib() -> Iterator[None]:
    flags: Any = {"WITH_EDGE_TIME_NEIGHBOR_SAMPLE": True, "WITH_WEIGHTED_NEIGHBOR_SAMPLE": True}
    with warnings.catch_warnings(), mock.patch.multiple("torch_geometric.typing", **flags):
        warnings.filterwarnings("ignore", ".*without a 'pyg-lib' installation")
        yield


def _times(name: str, times: Optional[Tensor]) -> Tensor:
    if times is not None and (times.is_floating_point() or times.is_complex()):
        raise TypeError(f"{name} must hold integers, but it is {times.dtype}")
    return _NOTHING if times is None else times.to("cpu", torch.long).contiguous().view(-1)


def _weights(weights: Optional[Tensor]) -> Tensor:
    if weights is not None and not ((weights >= 0) & weights.isfinite()).all():
        raise ValueError("weight_attr must be finite and not negative")
    return _NOTHING if weights is None else weights.detach().cpu().double().contiguous().view(-1)


def _tables_of(sampler: Any) -> _Tables:
    if sampler.is_hetero:
        counts = {kind: sampler.num_nodes[kind] or 0 for kind in sampler.node_types}
        ends = {sampler.to_rel_type[kind]: (kind[0], kind[-1]) for kind in sampler.edge_types}
        rowptrs, cols = sampler.colptr_dict, sampler.row_dict
    else:
        counts, ends = {None: sampler.num_nodes}, {None: (None, None)}
        rowptrs, cols = {None: sampler.colptr}, {None: sampler.row}

    def by_type(given: Any) -> dict[Any, Tensor]:
        return {} if given is None else given if sampler.is_hetero else {None: given}

    node_times = {
        kind: _times("time_attr", each) for kind, each in by_type(sampler.node_time).items()
    }
    graphs = []
    for kind, (source, _) in ends.items():
        graphs += [rowptrs[kind].contiguous(), cols[kind].contiguous()]
        graphs += [
            _weights(by_type(sampler.edge_weight).get(kind)),
            node_times.get(source, _NOTHING),
        ]
        graphs += [_times("time_attr", by_type(sampler.edge_time).get(kind))]
    return _Tables(counts, ends, graphs, node_times)


def _fan_outs(sampler: Any) -> list[list[int]]:
    if sampler.is_hetero:
        by_type = sampler.num_neighbors.get_mapped_values(sampler.edge_types)
        found = [by_type[sampler.to_rel_type[kind]] for kind in sampler.edge_types]
    else:
        found = [sampler.num_neighbors.get_mapped_values()]
    for each in found:
        if not (
            isinstance(each, (list, tuple))
            and all(hasattr(n, "__index__") and n >= -1 for n in each)
        ):
            raise ValueError(
                f"num_neighbors must list a count or -1 for each hop, but it is {each}"
            )
    return [[*map(int, each)] for each in found]


def initialise(sampler: Any, data: Any, *args: Any, **kwargs: Any) -> None:
    _require_in_range(data)
    with _as_if_with_pyg_lib():
        _pygs_init(sampler, data, *args, **kwargs)
    if sampler.temporal_strategy not in ("uniform", "last"):
        raise ValueError(
            f"temporal_strategy is {sampler.temporal_strategy!r}; expected 'uniform' or 'last'"
        )
    if sampler.sample_direction == "forward":
        _fan_outs(sampler)
        sampler._tables = _tables_of(sampler)


def _deadlines(sampler: Any, seeds: dict[Any, Tensor], given: dict[Any, Any]) -> Tensor:
    found = [_NOTHING]
    for kind, ids in seeds.items() if sampler.is_temporal else ():
        if (times := given.get(kind)) is None:
            if kind not in sampler._tables.node_times:
                raise ValueError(
                    "temporal sampling needs input_time, or a time for each input node"
                )
            own = sampler._tables.node_times[kind]
            times = own[ids.clamp(0, len(own) - 1)]  # the kernel names a bad seed
        found.append(_times("input_time", times))
    return torch.cat(found)


def sample(sampler: Any, seed: Any, seed_time: Any = None, **kwargs: Any) -> Any:
    if sampler.sample_direction != "forward":
        if not (torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE):
            raise NotImplementedError("sample_direction='backward' needs pyg-lib or torch_sparse")
        return _pygs_sample(sampler, seed, seed_time)
    if not hasattr(sampler, "_tables"):  # it was made before a patch
        sampler._tables = _tables_of(sampler)
    is_induced, is_typed = sampler.subgraph_type == SubgraphType.induced, isinstance(seed, dict)
    if is_induced and sampler.disjoint:
        raise ValueError("subgraph_type='induced' cannot go with disjoint or temporal sampling")
    if is_typed != sampler.is_hetero:
        raise ValueError("the input nodes of a heterogeneous graph need a type, and no others do")
    counts, ends, graphs, _ = sampler._tables
    seeds = {kind: ids.cpu() for kind, ids in (seed if is_typed else {None: seed}).items()}
    deadlines = _deadlines(sampler, seeds, (seed_time or {}) if is_typed else {None: seed_time})
    kinds, fan_outs = [*counts], _fan_outs(sampler)
    hops = len(fan_outs[0]) if fan_outs else 0
    *found, by_hop = native._sample_neighbours(
        [seeds.get(kind, _NOTHING) for kind in kinds],
        [*counts.values()],
        [*map(kinds.index, seeds)],
        deadlines,
        graphs,
        [kinds.index(kind) for pair in ends.values() for kind in pair],
        [count for each in fan_outs for count in each],
        *(hops, sampler.replace, sampler.disjoint, sampler.temporal_strategy == "last", is_induced),
        next_key(),
    )

    relations = sampler.edge_types if is_typed else [None]
    of_nodes, of_edges, sizes = (
        found[: 2 * len(kinds)],
        found[2 * len(kinds) :],
        iter(by_hop.tolist()),
    )
    fields = {
        "node": dict(zip(kinds, of_nodes[::2], strict=True)),
        **{
            name: dict(zip(relations, of_edges[at::3], strict=True))
            for at, name in enumerate(("row", "col", "edge"))
        },
    }
    if sampler.disjoint:
        fields["batch"] = dict(zip(kinds, of_nodes[1::2], strict=True))
    if not is_induced:
        fields["num_sampled_nodes"] = {
            kind: [next(sizes) for _ in range(hops + 1)] for kind in kinds
        }
        fields["num_sampled_edges"] = {
            kind: [next(sizes) for _ in range(hops)] for kind in relations
        }
    if is_typed:
        return HeteroSamplerOutput(**fields)
    return SamplerOutput(**{name: value[None] for name, value in fields.items()})


class NeighborSampler(torch_geometric.sampler.NeighborSampler):
    __init__, _sample = initialise, sample
