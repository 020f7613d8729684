"""Records a model's forward pass as hops over the graph, and steps that treat each row on its own.

The model runs once on features that have a shape and no values. Whatever it does to the graph alone,
such as normalising, happens for real, so every layer's own code supplies the full graph's degrees.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from frontgi_torch import ops
from frontgi_torch.inference.row_wise import RowWiseCall, with_shapes_only
from frontgi_torch.inference.values import Value, needed_for, refuse
from frontgi_torch.ops import Dense, Edges
from frontgi_torch.ops.library import named_arguments, native

_UNSEEN = "scripted or native code reads the features"


class Unknown(Tensor):
    """Stands for a Value, or for a result that is refused if it is used. It has no memory."""

    meaning: Value | str
    aliases: list["Unknown"]
    family: list["Unknown"]  # all those of one recording

    @staticmethod
    def of(
        meaning: Value | str, shape: Sequence[int], like: Tensor, family: list[Any]
    ) -> "Unknown":
        made = Tensor._make_wrapper_subclass(Unknown, shape, dtype=like.dtype, device=like.device)
        made.meaning, made.aliases, made.family = meaning, [made], family
        family.append(made)
        return made

    def value(self) -> Value:
        if not self.family:
            raise RuntimeError("this tensor has no values: the model kept it while infer recorded")
        return refuse(self.meaning) if isinstance(self.meaning, str) else self.meaning

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<infer's stand-in of shape {list(self.shape)}>"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is native.aggregate or func is native.aggregate_update:
            return _record_layer(named_arguments(func, args))
        with torch._C.DisableTorchFunctionSubclass():
            return _record_call(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for unknown in filter(lambda leaf: isinstance(leaf, Unknown), pytree.tree_leaves(args)):
            unknown.meaning = _UNSEEN
        refuse(_UNSEEN)


def _record_layer(call: dict[str, Any]) -> Tensor:
    x, edges = call["x"], Edges._make(call[name] for name in Edges._fields)
    if not isinstance(x, Unknown) or any(isinstance(part, Unknown) for part in edges):
        refuse("a layer's edges depend on x, or its messages do not")
    source = x.value()
    if source.axis != 0 or edges.rowptr.size(0) - 1 != x.size(0):
        refuse("a layer needs a row for each edge, or its graph is bipartite")
    edges = edges._replace(t_rowptr=None, t_col=None, t_position=None)
    out: Tensor = Unknown.of(
        Value(source.row_shape, x.dtype, [source], edges), x.shape, x, x.family
    )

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


def _assign(tensor: Tensor, index: Any, value: Any) -> Tensor:
    tensor[index] = value
    return tensor


def _spans_all_rows(tensor: Tensor, index: Any) -> bool:
    """A few rows cannot show whether an assignment picks nodes by their number."""
    first = index[0] if isinstance(index, tuple) and index else index
    if not isinstance(tensor, Unknown) or tensor.value().axis != 0:
        return False
    return first.dtype == torch.bool if isinstance(first, Tensor) else first == slice(None)


def _record_call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", str(func))
    if name == "__get__" and func.__self__.__name__ not in ("T", "mT", "data", "real"):
        return func(*args)
    if name.startswith("new_") and isinstance(args[0], Unknown):
        return func(torch.empty(0, dtype=args[0].dtype, device=args[0].device), *args[1:], **kwargs)
    if name in ("__set__", "numpy", "__array__", "tolist", "item", "__bool__"):
        refuse(f"it reads or replaces the features' values, by {name}")
    mixes_rows = f"it calls {name}, which does not work on each node's row alone"
    if name.startswith(("tril", "triu")) or (
        name == "__setitem__" and not _spans_all_rows(*args[:2])
    ):
        refuse(mixes_rows)
    if kwargs.get("training") is True:
        refuse(f"it calls {name} with training=True")

    func = _assign if name == "__setitem__" else func
    leaves, structure = pytree.tree_flatten(
        pytree.tree_map_only(torch.Size, tuple, (tuple(args), kwargs))
    )
    unknowns = {slot: leaf for slot, leaf in enumerate(leaves) if isinstance(leaf, Unknown)}
    inputs = {slot: unknown.value() for slot, unknown in unknowns.items()}
    try:
        shapes, written = with_shapes_only(func, leaves, structure)
    except NotImplementedError:
        refuse(mixes_rows)
    outputs, output_structure = pytree.tree_flatten(shapes)
    if not written and not any(isinstance(output, Tensor) for output in outputs):
        return func(*args, **kwargs)  # a question about its shape or type
    if not set(written) <= unknowns.keys():
        refuse(f"it calls {name} to write into a tensor that does not depend on x")

    call = RowWiseCall(func, leaves, structure, inputs, written)
    trials = call.try_out(outputs)
    if not trials:
        refuse(
            f"its call of {name} fails on a few rows: {call.failure}"
            if call.failure
            else mixes_rows
        )

    results, first = [], next(iter(unknowns.values()))
    for index, (shaped, trial) in enumerate(zip(outputs, trials, strict=True)):
        if trial is None:
            is_tensor = isinstance(shaped, Tensor)
            results.append(
                Unknown.of(mixes_rows, shaped.shape, first, first.family) if is_tensor else shaped
            )
            continue
        value, base = call.value_of(index, trial), unknowns.get(trial.home)
        if base is not None and trial.is_input:
            if written:
                _overwrite(base, value, name)
            results.append(base)
            continue
        results.append(Unknown.of(value, shaped.shape, trial.sample, first.family))
        if base is not None:
            results[-1].aliases = base.aliases
            base.aliases.append(results[-1])
    if any(not any(unknowns[slot] is result for result in results) for slot in written):
        refuse(f"it calls {name} to write into a part of a tensor")
    return pytree.tree_unflatten(results, output_structure)


def _overwrite(unknown: Unknown, value: Value, name: str) -> None:
    for alias in unknown.aliases:
        alias.meaning = f"it calls {name} on a view, and then reads the tensor that was changed"
    unknown.meaning = value


def record(
    forward: Callable[[Tensor], Any], shape: Sequence[int], like: Tensor
) -> list[Value] | Tensor:
    """The values that ``forward`` needs, or its result if that came from a cache and not from x."""
    source, family = Value(shape[1:], like.dtype), list[Unknown]()
    try:
        with torch.compiler.set_stance("force_eager"):
            result = forward(Unknown.of(source, shape, like, family))
        if not isinstance(result, Tensor) or result.shape[:1] != (shape[0],):
            refuse("it does not return one tensor with a row for each node")
        if not isinstance(result, Unknown):
            return result
        if result.value().axis != 0:
            refuse("its result has the nodes on another axis than the first")
        return needed_for(result.value(), source)
    except RuntimeError:
        if any(unknown.meaning is _UNSEEN for unknown in family):
            refuse(_UNSEEN)  # TorchScript has dropped the message
        raise
    finally:
        family.clear()
