"""What the PyG drop-ins share: when to hand a call to PyG, and how its graph becomes edges."""

from typing import Any, ClassVar, Optional, Tuple

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import WITH_TORCH_SPARSE, Adj, SparseTensor

from frontgi_torch import functional
from frontgi_torch.drop_ins import gate, notes
from frontgi_torch.drop_ins.layer import DROP_INS, Layer
from frontgi_torch.functional import Edges
from frontgi_torch.graph import Graph, as_graph, require_graph_like
from frontgi_torch.graph.checks import is_surely
from frontgi_torch.graph.shared import shared_graph
from frontgi_torch.nn import arguments, propagating, pyg_internals, sparse_tensors
from frontgi_torch.nn.aggregators import REDUCTIONS, why_not_aggregator, why_not_statistics
from frontgi_torch.nn.arguments import Adjacency, Features
from frontgi_torch.nn.peer_forward import PeerForward
from frontgi_torch.ops.core.tracing import is_known

#: With messages of fewer elements, compiled loops end sooner than our operators can be called.
LEAST_COMPILED = 1 << 19


class DropIn(Layer, MessagePassing):
    """The first base of each drop-in; the second is the PyG layer that it replaces.

    Its ``forward`` begins with three lines that hand the call over, as in ``graph_conv.py``.
    """

    _library = "PyG"
    _stages = pyg_internals.STAGES
    #: Whether ``x`` may be a pair of the sources' and the targets' features.
    _takes_pairs: ClassVar[bool] = False
    #: Its ``forward`` has these. With any other statistics, it leaves PyG's to call our ``propagate``.
    _reductions: ClassVar[tuple[str, ...]] = tuple(REDUCTIONS.values())
    #: Whether its message is ``x_j``, or that times a weight. Only then has our ``propagate`` its form.
    _sends_rows: ClassVar[bool] = False
    #: Whether no size in PyG's ``forward`` depends on the data, so that it compiles as one graph.
    _compiles_whole: ClassVar[bool] = False
    _usual_node_dim: ClassVar[int] = -2
    #: Whether backward needs to know where each transposed edge came from, whatever the call.
    _needs_positions: ClassVar[bool] = False
    #: Whether it needs ``x`` to be a matrix, and a list of edges that run with the flow.
    _takes_only_edge_lists: ClassVar[bool] = False
    #: Whether each entry of an uncoalesced ``adj_t`` sends a message, where a product would merge them.
    _sends_each_entry: ClassVar[bool] = False
    #: Whether ``x`` may be sparse.
    _takes_sparse_features: ClassVar[bool] = False

    # Where its graph may be a SparseTensor, GCN's is scripted into code that does not load.
    _peer_forward = PeerForward(Adj if WITH_TORCH_SPARSE else Tensor)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # One inherited from a class that was instantiated first would be taken for the original,
        # and would ignore explanation masks.
        for name in pyg_internals.GENERATED:
            if not gate.replaced_in(cls, (name,)):
                setattr(cls, name, getattr(MessagePassing, name))

    def _finish_conversion(self) -> None:
        pyg_internals.generate_propagate(self, self._peer)

    def _compiles_faster(self, *args: Any) -> bool:
        if not self._compiles_whole or len(args) < 2 or {type(args[0]), type(args[1])} != {Tensor}:
            return False
        x, edge_index = args[:2]
        is_list = edge_index.layout == torch.strided and x.dim() > 0
        return is_list and is_known(edge_index.size(-1) * x.size(-1) < LEAST_COMPILED)

    def _call_peer(self, *args: Any) -> Tensor:
        layer = self._itself()
        if self._keeps_pygs_forward():
            return self._peer.forward(propagating.twin_of(layer, self._peer), *args)
        notes.add_unless_any(self, self._handed_over("no kernel takes these arguments"))
        if layer is self and self._inherits_a_patch():  # our class's own propagate would hide it
            layer = object.__new__(self._peer)
            object.__setattr__(layer, "__dict__", self.__dict__)
        return self._peer.forward(layer, *args)

    def _lacks_a_forward(self) -> bool:
        """Whether it has an option that our ``forward`` leaves out."""
        return bool(self._reductions) and self._reduce not in self._reductions

    def _keeps_pygs_forward(self) -> bool:
        """Whether that option is all that keeps our ``forward`` from it."""
        if (
            not (self._sends_rows and self._lacks_a_forward())
            or torch.compiler.is_dynamo_compiling()
        ):
            return False
        return not (
            self._inherits_a_patch()
            or gate.why_not_now()
            or pyg_internals.why_watched(self)
            or Layer._why_not_layer(self)
            or why_not_statistics(self.aggr_module)
        )

    def _decide(self, why_not_call: str) -> bool:
        if self._keeps_pygs_forward():
            notes.begin_call(self)
            return True
        return super()._decide(why_not_call)

    def _status(self) -> str:
        is_fast = self._keeps_pygs_forward() and not notes.of_last_call(self)
        return "swapped" if is_fast else super()._status()

    def _inherits_a_patch(self) -> bool:
        is_ours = gate.class_of(self) is DROP_INS[self._peer]
        return is_ours and gate.replaced_in(self._peer, pyg_internals.GENERATED) != ""

    def _is_patched(self) -> bool:
        return (self._inherits_a_patch() and self._decide("")) or super()._is_patched()

    @property
    def _reduce(self) -> str:
        return REDUCTIONS.get(gate.class_of(self.aggr_module), "")

    def _why_not_aggregator(self) -> str:
        known = [
            cls
            for cls, name in REDUCTIONS.items()
            if name in self._reductions or not self._reductions
        ]
        return why_not_aggregator(self.aggr_module, *known)

    def _why_not_layer(self) -> str:
        if self._inherits_a_patch():
            return (
                f"PyG's class has {gate.replaced_in(self._peer, pyg_internals.GENERATED)} replaced"
            )
        return (
            pyg_internals.why_watched(self)
            or super()._why_not_layer()
            or self._why_not_aggregator()
        )

    @property
    def _multiplies_by_adj_t(self) -> bool:
        """Whether PyG does with a sparse matrix what the kernels do. It goes by ``aggr``, if at all."""
        return self.fuse and self.aggr in (self._reduce, "add" if self._reduce == "sum" else "")

    @property
    def _scripts_kernels(self) -> bool:
        why = self._why_not_layer()
        if not why and (
            self.node_dim != self._usual_node_dim
            or (self._takes_pairs and self.flow != "source_to_target")
        ):
            why = "a scripted layer needs the usual node_dim and flow"
        if why:
            notes.add(self, self._handed_over(why))
        return not why

    @property
    def _scripts_peer(self) -> bool:
        """Whether a scripted layer needs PyG's code too."""
        return WITH_TORCH_SPARSE or not (self._scripts_kernels and self._multiplies_by_adj_t)

    def _hands_over(self, x: Features, graph: Adjacency, factor: Optional[Tensor] = None) -> bool:
        """Starts a call. PyG would promote ``x`` to the dtype of ``factor``."""
        if not torch.jit.is_scripting():
            return self._decide(
                self._why_not_graph(graph, factor) or self._why_not_features(x, factor)
            )
        elif not self._scripts_kernels or arguments.is_sparse_tensor(graph):
            return True
        else:
            return not self._multiplies_by_adj_t and arguments.has_values(
                arguments.native_form(graph)
            )

    def _needs_square(self) -> bool:
        """Whether its maths takes the targets for the sources."""
        return not self._takes_pairs

    def _why_not_sparse_tensor(self, adj_t: Any, factor: Optional[Tensor]) -> str:
        if not self._sends_rows or self.flow != "source_to_target" or factor is not None:
            return "the graph is a SparseTensor"
        return sparse_tensors.why_not_values(adj_t)

    def _read_sparse_tensor(self, adj_t: Any) -> Graph:
        return (
            sparse_tensors.as_matrix(adj_t)
            if adj_t.has_value()
            else sparse_tensors.as_edge_list(adj_t)
        )

    def _why_not_graph(self, graph: Any, factor: Optional[Tensor] = None) -> str:
        if not isinstance(graph, SparseTensor):
            require_graph_like(graph)
        elif why := self._why_not_sparse_tensor(graph, factor):
            return why
        if self._needs_square() and arguments.is_rectangular(graph):
            return "the graph has other targets than sources"
        if self._takes_only_edge_lists and self.flow != "source_to_target":
            return "its flow is reversed"
        if not arguments.has_values(graph):
            return ""
        if self._takes_only_edge_lists:
            return "the graph is a matrix"
        if isinstance(graph, Tensor) and graph.dim() != 2:
            return "adj_t has vectors for values"
        return (
            "" if self._multiplies_by_adj_t else "its aggr and aggregator treat adj_t differently"
        )

    def _why_not_features(self, x: Any, factor: Optional[Tensor]) -> str:
        root = None
        if isinstance(x, (tuple, list)):
            # Against the flow, PyG swaps the pair for the messages but not for the root.
            if not self._takes_pairs or self.flow != "source_to_target":
                return "x is a pair"
            x, root = x
        if why := gate.why_not_tensor(x):
            if not (self._takes_sparse_features and why == gate.SPARSE):
                return f"x {why}"
        if x.dim() < 2 or self.node_dim not in (-2, x.dim() - 2):
            return "the nodes are not on the last axis but one"
        if self._takes_only_edge_lists and x.dim() != 2:
            return "x is not a matrix"
        if root is not None and (
            gate.why_not_tensor(root) or root.dtype != x.dtype or root.shape[:-2] != x.shape[:-2]
            or root.dim() < 2
        ):  # fmt: skip
            return "the targets' features differ in kind from the sources'"
        if factor is not None:
            if type(factor) not in gate.PLAIN_TENSORS:
                return f"the edge weights are a {type(factor).__name__}"
            promotes = torch.promote_types(x.dtype, factor.dtype) != x.dtype
            if promotes and not (
                x.element_size() == 2 and torch.is_autocast_enabled(x.device.type)
            ):
                return f"weights of {factor.dtype} would promote x"
        return ""

    def _is_plain_edge_call(self, x: Tensor, graph: Adjacency) -> bool:
        """For a layer that works on the rows of a matrix and on a list of edges in their order."""
        if arguments.is_sparse_tensor(graph) or arguments.has_values(arguments.native_form(graph)):
            return False
        return x.dim() == 2 and self.flow == "source_to_target"

    def _graph(
        self, edge_index: Adjacency, sources: int, targets: Optional[int], weighted: bool
    ) -> Graph:
        reverse = self.flow == "target_to_source"
        if not torch.jit.is_scripting():
            if isinstance(edge_index, SparseTensor):
                edge_index = self._read_sparse_tensor(edge_index)
            elif self._sends_each_entry and arguments.is_coo(edge_index):
                edge_index = arguments.entries_of(edge_index)
            picks = self._needs_positions or self._reduce in ("max", "min")
            return shared_graph(edge_index, sources, targets, weighted, reverse, picks)
        return as_graph(arguments.native_form(edge_index), sources, targets, weighted, reverse)

    def _neighbourhood(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_weight: Optional[Tensor] = None,
        size: Optional[Tuple[int, int]] = None,
    ) -> Tuple[Tensor, Optional[Tensor], Edges]:
        """The sources' features, the targets' if there are any, and the edges as they are."""
        source, root = arguments.split_pair(x)
        targets = arguments.count_targets(arguments.native_form(edge_index), source, root, size)
        graph = self._graph(edge_index, source.size(-2), targets, edge_weight is not None)
        return source, root, self._plain_edges(graph, edge_weight)

    def _plain_edges(self, graph: Graph, edge_weight: Optional[Tensor]) -> Edges:
        if (
            edge_weight is not None
            and not torch.jit.is_tracing()
            and is_surely(edge_weight.numel(), 1)
        ):
            edge_weight = edge_weight.flatten().expand_as(graph.col)  # PyG broadcasts a single one
        return functional.plain_edges(graph, self._reduce, edge_weight)
