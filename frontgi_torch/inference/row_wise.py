"""The operators that treat each node's row alone, and the axes on which they do.

Torch defines many others in terms of these, and the recording takes those apart.
"""

import math
from typing import Any

import torch
from torch import Tensor

# Beside those that torch tags as pointwise.
_POINTWISE = """alias detach copy _to_copy fill zero empty_like zeros_like ones_like full_like
    floor_divide hardswish log_sigmoid _prelu_kernel"""
# These work along `dim` or `dims`. The second kind removes those axes, unless `keepdim` is set.
_ALONG = """softmax _softmax log_softmax _log_softmax cumsum cumprod logcumsumexp sort topk glu flip
    roll cat slice split unsafe_split split_with_sizes index_select gather scatter scatter_add"""
_REDUCING = """select unbind sum nansum mean prod max min amax amin aminmax argmax argmin all any var
    std var_mean std_mean median kthvalue logsumexp norm linalg_vector_norm count_nonzero"""
POINTWISE, ALONG, REDUCING = (set(names.split()) for names in (_POINTWISE, _ALONG, _REDUCING))
RESHAPING = {"view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "slice"}
FACTORIES = {"new_empty", "new_zeros", "new_ones", "new_full", "zeros", "ones", "full"}
GATHERS = {"index_select", "index", "gather"}
SCATTERS = {"index_add", "index_reduce", "index_put", "scatter_add", "scatter_reduce"}


def is_random(op: Any, call: dict[str, Any]) -> bool:
    idle = any(call.get(switch) == 0 for switch in ("train", "training", "dropout_p"))
    return torch.Tag.nondeterministic_seeded in op.tags and not idle


def after_reshape(name: str, before: Any, after: Any, axis: int, run: int, nodes: int) -> Any:
    """The nodes' axis and run in the new shape, unless it splits them over several axes."""
    if name == "slice":  # it counts only if it takes everything
        return (axis, run) if after == before else None
    if name == "expand":
        moved = axis + len(after) - len(before)
        return (moved, run) if after[moved] == before[axis] else None
    if nodes == 1:  # any axis of length 1 in the same place would do
        outer = math.prod(before[:axis])
        fitting = (
            at for at, size in enumerate(after) if size == 1 and math.prod(after[:at]) == outer
        )
        return next(((at, 1) for at in fitting), None)
    step = run * math.prod(max(size, 1) for size in before[axis + 1 :])
    for axis in reversed(range(len(after))):
        if after[axis] and after[axis] % (step * nodes) == 0:
            return axis, step
        step, remainder = divmod(step, max(after[axis], 1))
        if remainder:
            break
    return None


def node_axes(op: Any, call: dict[str, Any], axis: int, rank: int) -> dict[str, int]:
    """Where the nodes must be in each argument that may have them, in the ``result``, and in any
    further ``states``. It is empty unless the call is row-wise along ``axis`` of its first features.
    """
    if op.namespace not in ("aten", "frontgi") or torch.Tag.inplace_view in op.tags:
        return {}
    name, overload = op.__name__.replace("_.", ".").split(".")
    back = axis - rank
    aligned = dict.fromkeys([*call, "result"], back)  # as broadcasting lines axes up
    out_of_place = getattr(getattr(torch.ops.aten, name, None), overload, op)
    if name in POINTWISE or (torch.Tag.pointwise in out_of_place.tags and name != "equal"):
        return aligned

    def only(holds: Any, *keys: str, at: int = back) -> dict[str, int]:
        return dict.fromkeys([*keys, "result"], at) if holds else {}

    if name in ALONG or name in REDUCING:
        given = call.get("dim", call.get("dims"))
        dims = [d % rank for d in ([given] if isinstance(given, int) else given or range(rank))]
        if name == "index_select":
            del aligned["index"]
        if name in REDUCING and not call.get("keepdim"):
            aligned["result"] = axis - sum(dim < axis for dim in dims)
        partial = name.startswith("scatter") and call["index"].size(axis) != call["self"].size(axis)
        return {} if axis in dims or partial else aligned

    match name:
        case "stack":
            return {"tensors": axis, "result": axis + (call["dim"] % (rank + 1) <= axis)}
        case "t" | "transpose" | "permute":
            order, one, other = list(range(rank)), call.get("dim0", 0), call.get("dim1", -1)
            order[one], order[other] = order[other], order[one]
            return {"self": axis, "result": [d % rank for d in call.get("dims", order)].index(axis)}
        case "repeat":
            return only(call["repeats"][back] == 1, "self")
        case "constant_pad_nd":
            return only(not any(call["pad"][-2 * back - 2 : -2 * back]), "self")
        case "layer_norm" | "rms_norm":
            return only(-back > len(call["normalized_shape"]), "input")
        case "update":
            return only(True, "x", "root", at=0)
        case "linear" | "bilinear" | "max_pool1d" | "avg_pool1d" | "adaptive_avg_pool1d":
            return only(back < -1, "self", "input", "input1", "input2", "bias")
        case "matmul" | "mm" | "mv" | "bmm" | "addmm" | "baddbmm":
            *added, left, right = (key for key in call if isinstance(call[key], Tensor))
            if call[right].dim() == 1:
                return only(back < -1, left, at=axis)
            factors = {-2: [left], -1: [right]}.get(back, [left, right])
            return only(call[left].dim() > 1, *added, *factors)
        case "scaled_dot_product_attention":
            return aligned if back < -2 and not call["enable_gqa"] else {}
        case "batch_norm" | "group_norm" | "convolution" | "lstm_cell" | "gru_cell":
            return only(not call.get("training"), "input", "hx", at=0)
        case "lstm" | "gru" | "rnn_tanh" | "rnn_relu" if "batch_first" in call:
            return only(True, "input", at=int(not call["batch_first"])) | {"hx": 1, "states": 1}
        case "embedding" | "bucketize" | "one_hot":
            return only(call.get("num_classes", 0) >= 0, "indices", "self", at=axis)
        case "index" | "index_put":
            *skipped, index = call["indices"]
            is_mask, values = index.dtype in (torch.bool, torch.uint8), call.get("values")
            if any(earlier is not None for earlier in skipped):
                return {}
            if skipped:  # h[:, columns]
                return only(axis < len(skipped) and index.dim() == 1, "self", "values")
            if values is None:  # table[ids]
                return only(not is_mask, "indices", at=axis)
            fills = is_mask and axis < index.dim() <= call["self"].dim() - values.dim()
            return only(fills, "self", "indices", at=axis)  # h[mask] = value
    return {}
