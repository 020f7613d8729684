"""Records a model's forward pass as hops over the graph, and steps that treat each row on its own.

The model runs once on features that have a shape and no values. Whatever it does to the graph alone,
such as normalising, happens for real, so every layer's own code supplies the full graph's degrees.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn, Optional

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from frontgi_torch import ops
from frontgi_torch.inference.row_wise import RowWiseCall, with_shapes_only
from frontgi_torch.ops import Dense, Edges
from frontgi_torch.ops.library import named_arguments, native


@dataclass(eq=False)
class Value:
    """A tensor with a row for each node: the input, a hop over ``edges``, or a row-wise step."""

    row_shape: torch.Size
    dtype: torch.dtype
    inputs: Sequence["Value"] = ()
    edges: Optional[Edges] = None
    compute: Optional[Callable[[Sequence[Tensor], Tensor], Tensor]] = None  # of inputs and node ids
    order: int = field(default_factory=count().__next__)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


def refuse(cause: str) -> NoReturn:
    raise ValueError(f"model cannot be run on blocks of nodes, because {cause}")


class Unknown(Tensor):
    """Stands for a Value, or for a result that would be refused if it were used."""

    meaning: Value | str
    aliases: list["Unknown"]

    @staticmethod
    def of(meaning: Value | str, shape: Sequence[int], like: Tensor) -> "Unknown":
        made = like.new_zeros(()).expand(*[shape]).as_subclass(Unknown)
        made.meaning, made.aliases = meaning, [made]
        return made

    def value(self) -> Value:
        return refuse(self.meaning) if isinstance(self.meaning, str) else self.meaning

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is native.aggregate or func is native.aggregate_update:
            return _record_layer(named_arguments(func, args))
        with torch._C.DisableTorchFunctionSubclass():
            return _record_call(func, args, kwargs or {})


def _record_layer(call: dict[str, Any]) -> Tensor:
    x, edges = call["x"], Edges._make(call[name] for name in Edges._fields)
    if not isinstance(x, Unknown) or any(isinstance(part, Unknown) for part in edges):
        refuse("a layer's edges depend on x, or its messages do not")
    if edges.rowptr.size(0) - 1 != x.size(0):
        refuse("its graph is bipartite")
    source = x.value()
    edges = edges._replace(t_rowptr=None, t_col=None, t_position=None)
    out: Tensor = Unknown.of(Value(source.row_shape, x.dtype, [source], edges), x.shape, x)

    root = x if call["root"] is None else call["root"]
    if call["root_scale"] is not None:
        out = torch.addcmul(out, call["root_scale"][:, None].to(x.dtype), root)
    if "weight" not in call:
        out = out if call["bias"] is None else out + call["bias"].to(x.dtype)
        return out.relu() if call["activation"] == "relu" else out
    dense, root_weight = (
        Dense(call["weight"], call["bias"], call["activation"]),
        call["root_weight"],
    )
    out = ops.update(out, dense, None if root_weight is None else root, root_weight)
    second = Dense(call["second_weight"], call["second_bias"], call["second_activation"])
    return out if second.weight is None else ops.update(out, second)


def _record_call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", str(func))
    attribute = name == "__get__" and func.__self__.__name__ not in ("T", "mT", "data", "real")
    if attribute or name.startswith("new_"):
        return func(*args, **kwargs)
    leaves, structure = pytree.tree_flatten(
        pytree.tree_map_only(torch.Size, tuple, (tuple(args), kwargs))
    )
    unknowns = [leaf for leaf in leaves if isinstance(leaf, Unknown)]
    inputs = [unknown.value() for unknown in unknowns]
    mixes_rows = f"it calls {name}, which does not work on each node's row alone"
    if kwargs.get("training") is True:
        refuse(f"it calls {name} with training=True")
    try:
        shapes, changed = with_shapes_only(func, leaves, structure)
    except NotImplementedError:
        refuse(mixes_rows)
    if not changed and not any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(shapes)):
        return func(*args, **kwargs)  # a question about its shape or type
    if any(not isinstance(tensor, Unknown) for tensor in changed):
        refuse(f"it calls {name} to write into a tensor that does not depend on x")

    slots = [slot for slot, leaf in enumerate(leaves) if isinstance(leaf, Unknown)]
    written = [slot for slot in slots if any(leaves[slot] is tensor for tensor in changed)]
    call = RowWiseCall(func, leaves, structure, slots, written)
    outputs, output_structure = pytree.tree_flatten(shapes)
    trials = call.try_out(outputs) or refuse(mixes_rows + call.failure)

    results = []
    for index, (shaped, trial) in enumerate(zip(outputs, trials, strict=True)):
        if trial is None:
            is_tensor = isinstance(shaped, Tensor)
            results.append(
                Unknown.of(mixes_rows, shaped.shape, unknowns[0]) if is_tensor else shaped
            )
            continue
        value = Value(shaped.shape[1:], trial.sample.dtype, inputs, compute=call.output(index))
        base = None if trial.shares_with is None else unknowns[trial.shares_with]
        if base is not None and trial.is_input:
            if changed:
                _overwrite(base, value, name)
            results.append(base)
            continue
        results.append(Unknown.of(value, shaped.shape, trial.sample))
        if base is not None:
            results[-1].aliases = base.aliases
            base.aliases.append(results[-1])
    if any(not any(tensor is result for result in results) for tensor in changed):
        refuse(f"it calls {name} to write into a part of a tensor")
    return pytree.tree_unflatten(results, output_structure)


def _overwrite(unknown: Unknown, value: Value, name: str) -> None:
    for alias in unknown.aliases:
        alias.meaning = f"it calls {name} on a view, and then reads the tensor that was changed"
    unknown.meaning = value


def record(forward: Callable[[Tensor], Any], shape: Sequence[int], like: Tensor) -> list[Value]:
    """The values that ``forward`` needs, in order: its input first, and its result last."""
    source = Value(torch.Size(shape[1:]), like.dtype)
    result = forward(Unknown.of(source, shape, like))
    if not isinstance(result, Unknown):
        refuse(f"it returns a {type(result).__name__}, and not one tensor that depends on x")
    needed, pending = {source}, [result.value()]
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += value.inputs
    return sorted(needed, key=lambda value: value.order)
