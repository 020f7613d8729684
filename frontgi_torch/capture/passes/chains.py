"""Linear layers, norms, activations, dropout and residuals that follow each other, as one chain."""

import operator
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from frontgi_torch.capture.passes import nodes
from frontgi_torch.capture.passes.nodes import arguments_of, value_of
from frontgi_torch.functional import aggregation, by_row, dense, layers
from frontgi_torch.functional.dense import DenseStep
from frontgi_torch.ops import Dense

_CHAINS = (dense.run, dense.aggregate_into)
_LAYERS = (layers.gcn, layers.promoted_gcn, layers.sgc, layers.sage)
# The functions whose results share no memory with their inputs.
_MAKERS = (*_CHAINS, aggregation.propagate, by_row.linear, *_LAYERS)

#: A step, its input, and whether it changes that.
Found = Optional[tuple[DenseStep, Any, bool]]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _count_before(node: fx.Node) -> Any:
    """The node in which a batch norm's module has just counted the batch."""
    while (node := node.prev).op != "root" and nodes.is_arithmetic_on_sizes(node):
        pass
    is_count = node.target == "add_" and node.args[1:] == (1,) and not (node.kwargs or node.users)
    return node if is_count and value_of(node.args[0]).dim() == 0 else None


def _read_norm(node: fx.Node) -> Found:
    if node.target is F.layer_norm:
        call = arguments_of(
            node, input=None, normalized_shape=None, weight=None, bias=None, eps=1e-5
        )
        if not call or not _is_number(call["eps"]) or len(value_of(call["normalized_shape"])) != 1:
            return None
        return (
            DenseStep("layer_norm", call["eps"], call["weight"], call["bias"]),
            call["input"],
            False,
        )
    terms = dict.fromkeys(["input", "running_mean", "running_var", "weight", "bias"])
    call = arguments_of(node, **terms, training=False, momentum=0.1, eps=1e-5)
    if not call or not (_is_number(call["eps"]) and _is_number(call["momentum"])):
        return None
    x, mean, variance, weight, bias, training, momentum, eps = call.values()
    kind = "batch_norm" if training else "fixed_norm"
    return DenseStep(kind, eps, weight, bias, mean, variance, momentum), x, False


def _read(node: fx.Node) -> Found:
    if node.target is F.linear and (call := arguments_of(node, input=None, weight=None, bias=None)):
        is_matrix = value_of(call["weight"]).dim() == 2
        step = DenseStep("linear", 0.0, call["weight"], call["bias"])
        return (step, call["input"], False) if is_matrix else None
    if node.target in (F.batch_norm, F.layer_norm):
        return _read_norm(node)
    if node.target in (F.dropout, torch.dropout):
        call = arguments_of(node, input=None, p=0.5, training=True, inplace=False)
        if not call or not _is_number(call["p"]) or not 0 <= call["p"] < 1:
            return None
        drops = call["training"] and call["p"] > 0
        return (
            DenseStep("dropout" if drops else "", call["p"]),
            call["input"],
            bool(call["inplace"]),
        )
    if found := nodes.activation_of(node):
        return DenseStep(found[1], found[2]), found[0], found[3]
    return None


def _is_only_for(source: Any, node: fx.Node) -> bool:
    return isinstance(source, fx.Node) and [*source.users] == [node]


def _can_join(source: Any, node: fx.Node) -> bool:
    """Whether ``source`` is a chain that can be run where ``node`` is."""
    return (
        _is_only_for(source, node)
        and source.target in _CHAINS
        and all(map(nodes.is_arithmetic_on_sizes, nodes.between(source, node)))
    )


def _replace(graph: fx.Graph, node: fx.Node, steps: list[DenseStep], x: Any) -> None:
    joins = _can_join(x, node)
    function, args = (
        (x.target, ([*x.args[0], *steps], *x.args[1:])) if joins else (dense.run, (steps, x))
    )
    with graph.inserting_before(node):
        node.replace_all_uses_with(nodes.insert(graph, function, args, value_of(node)))
    graph.erase_node(node)
    if joins:
        graph.erase_node(x)


def _join_sum(graph: fx.Graph, node: fx.Node) -> None:
    if node.kwargs or len(node.args) != 2 or node.args[0] is node.args[1]:
        return
    for source, other in (node.args, node.args[::-1]):
        if _can_join(source, node) and isinstance(value_of(other), Tensor):
            # The sum of other layouts takes its strides from the first of them.
            if value_of(source).is_contiguous() and value_of(other).is_contiguous():
                return _replace(graph, node, [DenseStep("add", 0.0, other)], source)  # type: ignore[arg-type]


def _drop_identity(graph: fx.Graph, node: fx.Node, x: fx.Node) -> None:
    node.replace_all_uses_with(x)
    graph.erase_node(node)


def _fold_relu(layer: Any, node: fx.Node) -> bool:
    """Has the graph layer before a ReLU apply it, which saves a pass. Backward is faster without."""
    if not (_is_only_for(layer, node) and layer.target in _LAYERS and len(layer.args) > 2):
        return False
    given = layer.args[2]
    is_call = isinstance(given, fx.Node) and given.target is Dense
    last = Dense(*given.args, **given.kwargs) if is_call else given
    if not isinstance(last, Dense) or value_of(layer).requires_grad:
        return False
    layer.update_arg(2, last._replace(activation="relu"))
    return True


def rewrite(graph: fx.Graph) -> None:
    for node in [*graph.nodes]:
        if not node.op.startswith("call"):
            continue
        if node.target is by_row.promoted and value_of(node).dtype == value_of(node.args[0]).dtype:
            _drop_identity(graph, node, node.args[0])
        elif node.target is dense.run and _can_join(node.args[1], node):
            _replace(graph, node, *node.args)
        elif node.target in (operator.add, torch.add, "add"):
            _join_sum(graph, node)
        elif found := _read(node):
            step, x, in_place = found
            if not step.kind:
                _drop_identity(graph, node, x)
                continue
            if in_place and not (_is_only_for(x, node) and x.target in _MAKERS):
                continue
            if step.kind == "relu" and _fold_relu(x, node):
                _drop_identity(graph, node, x)
                continue
            if step.kind == "batch_norm" and (count := _count_before(node)):
                step = step._replace(batches=count.args[0])
                graph.erase_node(count)
            _replace(graph, node, [step], x)
