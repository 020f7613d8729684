"""Asks the native planner about a layer, a search or PageRank."""

from functools import partial
from typing import Any, Callable, Optional

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from frontgi_torch import functional
from frontgi_torch.functional import Dense
from frontgi_torch.graph import Graph
from frontgi_torch.graph.any_form import node_ids, read_graph, square_size
from frontgi_torch.graph.traversal import Adjacency, adjacency_of
from frontgi_torch.ops.core.library import named_arguments, native
from frontgi_torch.planning.explanation import Explanation, Step, read_plans
from frontgi_torch.planning.machine import Machine

LAYERS = ("gcn", "sage", "gin", "sgc")


def _shaped(rows: int, width: int, dtype: torch.dtype) -> Tensor:
    """A matrix that takes no memory."""
    return torch.empty((), dtype=dtype, device="cpu").expand(rows, width)


class Planning(TorchFunctionMode):
    """Plans each call of a layer's operators instead of running it."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine, self.steps = machine, list[Step]()

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is native.gcn_norm:
            rowptr, col, *_, dtype = args
            scale = _shaped(len(rowptr) - 1, 1, dtype)[:, 0]
            table = native._plan_gcn_norm(len(scale), len(col), *self.machine.native_form())
            self.steps.append(
                Step("gcn_norm", read_plans(table, self.machine)[0], [], 2 * scale.nbytes)
            )
            return scale, scale
        if op not in (native.aggregate, native.aggregate_update, native.update):
            return op(*args, **kwargs or {})
        call = named_arguments(op, args)
        x, rowptr = call["x"], call.get("rowptr")
        weights = [call.get(name) for name in ("weight", "root_weight", "second_weight")]
        widths = [len(weight) for weight in weights[::2] if weight is not None]
        outputs = widths[-1] if widths else x.size(1)
        multiply_adds = sum(weight.numel() for weight in weights if weight is not None)
        table = native._plan_layer(
            x,
            rowptr,
            call.get("col"),
            call.get("source_scale") is not None,
            outputs,
            multiply_adds,
            sum(widths),
            *self.machine.native_form(),
        )
        plan, *candidates = read_plans(table, self.machine)
        out = _shaped(len(x) if rowptr is None else len(rowptr) - 1, outputs, x.dtype)
        others = [other for other in candidates if other != plan]
        self.steps.append(Step(op.__name__, plan, others, out.numel() * out.element_size()))
        return out


def layer_call(
    layer: str, graph: Graph, matrix: Callable[[int, int], Tensor], inputs: int, outputs: int
) -> Callable[[], Tensor]:
    """One inference of a layer, on features and weights that ``matrix`` makes."""
    x, weight = matrix(graph.num_sources, inputs), matrix(outputs, inputs)
    root = None if graph.num_sources == graph.num_targets else matrix(graph.num_targets, inputs)
    if layer == "sage":
        edges = functional.plain_edges(graph, "mean")
        return lambda: functional.sage(x, edges, Dense(weight), weight, root)
    if layer == "gin":
        mlp = [Dense(weight, None, "relu"), Dense(matrix(outputs, outputs))]
        return lambda: functional.gin(x, functional.plain_edges(graph), mlp, x.new_ones(1), root)
    square_size(graph)
    hops = 2 if layer == "sgc" else 1
    return lambda: functional.sgc(
        x, functional.gcn_edges(graph, dtype=x.dtype), Dense(weight), hops
    )


def _or_this(machine: Optional[Machine]) -> Machine:
    if machine is not None and not isinstance(machine, Machine):
        raise TypeError(f"machine must be a frontgi_torch.Machine, but it is {machine!r}")
    return machine or Machine.this()


def _sizes(nodes: int, edges: int) -> str:
    return f"{nodes:,} nodes and {edges:,} edges"


def explain(
    graph: Any,
    in_channels: int,
    out_channels: int,
    layer: str = "gcn",
    *,
    num_nodes: Optional[int] = None,
    dtype: torch.dtype = torch.float32,
    machine: Optional[Machine] = None,
) -> Explanation:
    """The CPU's plan for one inference of a layer, its reason, and its predicted time and memory.

    ``layer`` is ``"gcn"``, ``"sage"``, ``"gin"`` with two dense layers, or ``"sgc"`` with two hops.
    The graph is taken as prepared. ``machine`` describes another CPU than this one.
    """
    if layer not in LAYERS:
        raise ValueError(f"layer is {layer!r}; expected one of {', '.join(LAYERS)}")
    for name, width in (("in_channels", in_channels), ("out_channels", out_channels)):
        if not 1 <= width <= 2**18:
            raise ValueError(f"{name} must be from 1 to {2**18}, but it is {width}")
    if dtype not in (torch.float32, torch.float64, torch.bfloat16, torch.float16):
        raise ValueError(
            f"dtype must be float32, float64, bfloat16 or float16, but it is {dtype!r}"
        )
    made, machine = read_graph(graph, num_nodes, square=False).to("cpu"), _or_this(machine)
    call = layer_call(layer, made, partial(_shaped, dtype=dtype), in_channels, out_channels)
    with Planning(machine) as planning:
        call()
    sizes = _sizes(made.num_targets, made.num_edges)
    return Explanation(f"{layer} {in_channels} -> {out_channels}, {sizes}", machine, planning.steps)


def explain_bfs(
    graph: Any,
    source: Any,
    num_nodes: Optional[int] = None,
    max_depth: Optional[int] = None,
    *,
    machine: Optional[Machine] = None,
) -> Explanation:
    """Predicts the time and memory of :func:`bfs`, as :func:`explain` does for a layer.

    It runs the search once, to count its levels.
    """
    adjacency = Adjacency._make(
        part if part is None else part.cpu() for part in adjacency_of(graph, num_nodes)
    )
    nodes, machine = len(adjacency.rowptr) - 1, _or_this(machine)
    starts = node_ids("source", source, nodes, adjacency.col.device)
    *table, levels, upward = native._plan_bfs(*adjacency, starts, max_depth, *machine.native_form())
    name = f"{levels:.0f} levels, {upward:.0f} of them bottom-up"
    step = Step(name, read_plans(table, machine)[0], [], 8 * nodes)
    return Explanation(f"bfs, {_sizes(nodes, len(adjacency.col))}", machine, [step])


def explain_pagerank(
    graph: Any,
    num_nodes: Optional[int] = None,
    *,
    iterations: Optional[int] = None,
    machine: Optional[Machine] = None,
) -> Explanation:
    """Predicts the time and memory of :func:`pagerank`, as :func:`explain` does for a layer.

    Without ``iterations``, it runs PageRank once to count them.
    """
    made, machine = read_graph(graph, num_nodes).to("cpu"), _or_this(machine)
    nodes = made.num_targets
    if iterations is None:
        even = torch.full((1,), 1 / max(nodes, 1), dtype=torch.float64, device="cpu")
        iterations = native._pagerank(made.rowptr, made.col, None, even, even, 0.85, 1e-6, 1000)[1]
    table = native._plan_pagerank(made.rowptr, made.col, iterations, *machine.native_form())
    step = Step(f"{iterations} iterations", read_plans(table, machine)[0], [], 8 * nodes)
    return Explanation(f"pagerank, {_sizes(nodes, made.num_edges)}", machine, [step])
