"""What the PyG drop-ins share: when to hand a call to the parent, and how to read its arguments."""

import types
from typing import Any, Callable, Optional, Tuple, Union

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from frontgi_torch.graph import (
    Graph,
    GraphLike,
    GraphTuple,
    as_graph,
    original_form,
    require_graph_like,
)
from frontgi_torch.plain_modules import is_plain, is_plain_linear

#: PyG's ``Adj``, or a Graph.
Adjacency = Union[Tensor, SparseTensor, GraphTuple]

#: The graph of each point, or of each source and each target.
Batch = Union[Tensor, Tuple[Tensor, Tensor], None]

_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_STAGES = ("message", "aggregate", "message_and_aggregate", "update")
_PYG_PROPAGATES = ("propagate", "MessagePassing.propagate")  # generated, and original


class DropIn(MessagePassing):
    """The first base of each drop-in; the second is the PyG layer that it replaces.

    A scripted layer cannot look at hooks and types, so it keeps what they were when it was scripted.
    """

    # A constant, so that a scripted layer holds the parent's code only if it may need it.
    __constants__: Tuple[str, ...] = ("_scripts_parent",)
    _scripts_parent = False
    _scripted_reduce = ""
    _scripted_plain_linears = False
    _takes_pairs = _takes_sparse_features = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # PyG generates a `propagate` for each class. One inherited from a class that was
        # instantiated first would be taken for the original, and would ignore explanation masks.
        if cls.propagate.__qualname__ in _PYG_PROPAGATES:
            cls.propagate = MessagePassing.propagate

    def __prepare_scriptable__(self) -> "DropIn":
        usual = self.node_dim == -2 and (self.flow == "source_to_target" or not self._takes_pairs)
        self._scripted_reduce = self._native_reduce() if usual else ""
        self._scripted_plain_linears = self._has_plain_linears()
        self._scripts_parent = not self._scripted_reduce or WITH_TORCH_SPARSE
        return self

    def _finish_conversion(self) -> None:
        """Sets up what the constructor would have, in a PyG layer whose class has been changed."""
        self._set_jittable_templates()

    def _has_plain_linears(self) -> bool:
        return all(
            is_plain_linear(child)
            for name, child in self._modules.items()
            if name.startswith("lin")
        )

    def _native_reduce(self) -> str:
        """The kernel that does what ``propagate`` would, or "" if there is none."""
        observed = (
            self._explain
            or self._decomposed_layers > 1
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or self._message_and_aggregate_forward_pre_hooks
            or self._message_and_aggregate_forward_hooks
        )
        if observed or self._overrides_a_stage():
            return ""
        return self._kernel_of(self._modules.get("aggr_module"))

    def _kernel_of(self, reduction: Any) -> str:
        return _REDUCTIONS[type(reduction)] if is_plain(reduction, *_REDUCTIONS) else ""

    def _overrides_a_stage(self) -> bool:
        cls = type(self)
        if any([stage in self.__dict__ for stage in _STAGES]):
            return True
        if DropIn in cls.__bases__:
            return False
        ours = next(base for base in cls.__mro__ if DropIn in base.__bases__)
        overrides = any(getattr(cls, stage) is not getattr(ours, stage) for stage in _STAGES)
        return overrides or cls.propagate.__qualname__ not in _PYG_PROPAGATES

    def _reduce_for(self, x: Any, graph: Any, factor: Optional[Tensor] = None) -> str:
        """The kernel for this call, or "". PyG would promote ``x`` to the dtype of ``factor``."""
        if isinstance(graph, SparseTensor):
            return ""
        require_graph_like(graph)
        if isinstance(x, (tuple, list)) and not (
            self._takes_pairs and self.flow == "source_to_target"
        ):
            return ""  # against the flow, PyG swaps the pair for the messages but not for the root
        x, root = x if isinstance(x, (tuple, list)) else (x, None)
        has_kernel = (
            isinstance(x, Tensor)
            and x.dtype in _DTYPES
            and (x.is_cpu or x.is_cuda)
            and (x.layout == torch.strided or self._takes_sparse_features)
            and x.dim() >= 2
            and self.node_dim in (-2, x.dim() - 2)
            and (
                root is None
                or (
                    root.dtype == x.dtype
                    and root.dim() == x.dim()
                    and root.shape[:-2] == x.shape[:-2]
                    and root.layout == torch.strided
                )
            )
            and (
                factor is None
                or torch.promote_types(x.dtype, factor.dtype) == x.dtype
                or torch.is_autocast_enabled(x.device.type)
            )
            and not (
                isinstance(graph, Tensor) and graph.layout != torch.strided and graph.dim() != 2
            )
        )
        return self._native_reduce() if has_kernel else ""


def renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A parent's method under a new name, by which TorchScript can call it; it has no ``super``."""
    copy = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__annotations__ = function.__annotations__
    return copy


# Each isinstance on a Union has a function to itself: inside a larger condition, it is scripted into
# code that saves but does not load.


def is_sparse_tensor(graph: Adjacency) -> bool:
    return isinstance(graph, SparseTensor)


def is_edge_list(graph: GraphLike) -> bool:
    if isinstance(graph, Tensor):
        return graph.layout == torch.strided
    return False


def native_form(graph: Adjacency) -> GraphLike:
    assert not isinstance(graph, SparseTensor)
    return graph


def pyg_form(graph: Adjacency) -> Union[Tensor, SparseTensor]:
    if isinstance(graph, SparseTensor):
        return graph
    return original_form(graph)


def split_pair(
    x: Union[Tensor, Tuple[Tensor, Optional[Tensor]]],
) -> Tuple[Tensor, Optional[Tensor]]:
    """The features of the sources and of the targets."""
    if isinstance(x, Tensor):
        return x, x
    return x[0], x[1]


def split_points(x: Union[Tensor, Tuple[Tensor, Tensor]]) -> Tuple[Tensor, Optional[Tensor]]:
    """The points that are searched, and the queries if they are others."""
    if isinstance(x, Tensor):
        return x, None
    return x[0], x[1]


def split_batch(batch: Batch) -> Tuple[Optional[Tensor], Optional[Tensor]]:
    if isinstance(batch, Tensor):
        return batch, batch
    if batch is None:
        return None, None
    return batch[0], batch[1]


def distinct_root(x: Tensor, root: Optional[Tensor]) -> Optional[Tensor]:
    """None where the targets' features are ``x`` itself, which saves backward an addition."""
    if root is not None and root is x:
        return None
    return root


def bipartite_graph(
    graph: GraphLike,
    x: Tensor,
    root: Optional[Tensor],
    size: Optional[Tuple[int, int]],
    reverse: bool,
) -> Graph:
    """The graph of a layer that takes a pair of features and a ``size``."""
    if not torch.jit.is_scripting():
        size = None if isinstance(graph, EdgeIndex) else size  # as in PyG, its own sizes count
    targets: Optional[int] = None if root is None else root.size(-2)
    if size is not None and is_edge_list(graph):
        # Either entry may be None outside TorchScript.
        stated_sources: Optional[int] = size[0]
        stated_targets: Optional[int] = size[1]
        if stated_sources is not None and stated_sources != x.size(-2):
            raise ValueError(f"size gives {stated_sources} source nodes, but x has {x.size(-2)}")
        if stated_targets is not None:
            if targets is not None and stated_targets != targets:
                raise ValueError(f"size gives {stated_targets} target nodes, but x has {targets}")
            targets = stated_targets
    return as_graph(graph, x.size(-2), targets, False, reverse)
