"""Rewrites a user's own layer while ``torch.export`` or ``infer`` records it.

Dynamo cannot read a call on their tensors. So it reads one on plain tensors of the same shapes, in a
thread that they do not watch. The rewritten graph then runs on their tensors, in their thread.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, fx

from frontgi_torch.capture import internals, reading
from frontgi_torch.capture.passes.nodes import value_of
from frontgi_torch.drop_ins import gate
from frontgi_torch.ops.core import internals as torchs


def is_recorded(args: Any) -> bool:
    return torch.compiler.is_exporting() or any(hasattr(each, "recording") for each in args)


def _with_their_sizes(graph: fx.Graph, inputs: list[Any]) -> Any:
    """The inputs with export's symbolic sizes, or None if the graph does not hold for those."""
    examples = [value_of(node) for node in graph.find_nodes(op="placeholder")]
    pairs = [pair for pair in zip(examples, inputs, strict=True) if isinstance(pair[0], Tensor)]
    sizes = [pair for ours, theirs in pairs for pair in zip(ours.shape, theirs.shape, strict=True)]
    symbols = [pair for pair in sizes if isinstance(pair[0], torch.SymInt)]
    if symbols and not internals.guards_hold(*zip(*symbols, strict=True)):
        return None
    theirs = {str(ours): size for ours, size in symbols}
    return [
        theirs.get(str(ours), given) if isinstance(ours, torch.SymInt) else given
        for ours, given in zip(examples, inputs, strict=True)
    ]


def call(conversion: Any, args: Any, kwargs: Any) -> Any:
    tensors = [each for each in torchs.leaves_of((args, kwargs)) if isinstance(each, Tensor)]
    is_plain = all(
        type(each) in gate.PLAIN_TENSORS or hasattr(each, "recording") for each in tensors
    )
    if not is_plain or any(each.layout != torch.strided for each in tensors):
        return conversion.eagerly(args, kwargs)
    shapes = {id(each): [*map(internals.hint, each.shape)] for each in tensors}
    kinds: dict[int, Any] = {
        id(each): {"dtype": each.dtype, "device": each.device} for each in tensors
    }
    originals: dict[int, Any] = {}
    asked: Future[Any] = Future()
    answered: Future[Any] = Future()

    def stand_in(tensor: Tensor) -> Tensor:
        made = torch.empty((), **kinds[id(tensor)]).expand(shapes[id(tensor)])
        originals[id(made)] = tensor, made
        return made

    def original(value: Any) -> Any:
        return originals.get(id(value), [value])[0]

    def finish(module: fx.GraphModule) -> Any:
        def ask(*inputs: Any) -> Any:
            asked.set_result((module, [*map(original, inputs)]))
            return answered.result()

        return ask

    def read() -> Any:
        try:
            given = torchs.map_only(Tensor, stand_in, (args, kwargs))
            with torch.no_grad():
                return reading.read(
                    reading.new_entry(), finish, asked.done, [], conversion, *given, False
                )
        finally:
            if not asked.done():
                asked.set_result((None, None))

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(read)
        try:
            module, inputs = asked.result()
            if module is not None and any("rewrites" in node.meta for node in module.graph.nodes):
                if (inputs := _with_their_sizes(module.graph, inputs)) is not None:
                    answered.set_result(module.forward(*inputs))
                    return torchs.map_only(Tensor, original, result.result())
        finally:
            answered.cancel()
    return conversion.eagerly(args, kwargs)
