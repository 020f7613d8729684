"""What is done to each row on its own: linear layers, norms, activations and dropout."""

from typing import List, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.argument_types import require_type
from frontgi_torch.graph.checks import require_tensors
from frontgi_torch.ops import Dense, Norm
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.casts import cast
from frontgi_torch.ops.core.tracing import is_lowering, is_plain_call
from frontgi_torch.ops.dropout import draws_on_cpu, epilogue_with_dropout


def reshaped(out: Tensor, shape: List[int]) -> Tensor:
    """A new result in another shape, and yet no view, which torch would treat with more care.

    It has a version counter of its own, so backward must not read ``out``.
    """
    if not torch.jit.is_scripting():
        if not (is_plain_call() or is_lowering()):
            return out.view(shape).clone()
    return internals.unsafe_view(out, shape)


def epilogue(
    x: Tensor,
    norm: Optional[Norm] = None,
    activation: str = "none",
    alpha: Optional[float] = None,
    p: float = 0.0,
    residual: Optional[Tensor] = None,
) -> Tensor:
    """``dropout(activation(norm(x)), p) + residual``, for ``x`` of shape ``[..., channels]``.

    ``activation`` is ``"none"``, ``"relu"``, ``"leaky_relu"``, ``"elu"``, ``"gelu"``, ``"gelu_tanh"``
    or ``"silu"``. ``alpha`` is the slope of a leaky ReLU or the depth of an ELU, by default torch's.
    """
    if norm is None:
        norm = Norm("none")
    if not torch.jit.is_scripting():
        require_type("norm", norm, Norm)
        require_tensors(x=x, residual=residual)
    if alpha is None:
        alpha = 0.01 if activation == "leaky_relu" else 1.0
    if p != 0 and not x.is_contiguous():  # torch draws in the order of the memory
        out = epilogue_with_dropout(_as_matrix(x), norm, activation, alpha, 0.0, None)
        out = torch.nn.functional.dropout(torch.empty_like(x).copy_(out.view_as(x)), p)
        return out if residual is None else out + residual
    if x.dim() == 2:
        return epilogue_with_dropout(x, norm, activation, alpha, p, residual)
    if residual is not None:
        residual = _as_matrix(residual.expand_as(x))
    return reshaped(
        epilogue_with_dropout(_as_matrix(x), norm, activation, alpha, p, residual), list(x.shape)
    )


def _as_matrix(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() >= 2 else x.reshape(1, -1)


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Torch's dropout, with the same draws. On the CPU it is faster, and keeps a bit for each element."""
    if not torch.jit.is_scripting():
        if training and 0 < p < 1 and draws_on_cpu(x):
            return epilogue(x, None, "none", 0.0, p)
    return torch.nn.functional.dropout(x, p, training)


def promoted(out: Tensor, operand: Optional[Tensor]) -> Tensor:
    """In the dtype that the peer's arithmetic with ``operand`` gives it, as under autocast."""
    if operand is None or operand.dtype == out.dtype:
        return out
    dtype = torch.promote_types(out.dtype, operand.dtype)
    if not torch.jit.is_scripting():
        return cast(out, dtype)
    return out.to(dtype)


def multiplies_in_float16(x: Tensor) -> bool:
    """Its range is so small that the order of the steps decides whether they overflow."""
    if x.dtype == torch.float64:
        return False
    if torch.jit.is_scripting():  # where asking about autocast crashes torch
        return torch.mm(x.new_empty(0, 0), x.new_empty(0, 0)).dtype == torch.float16
    else:
        device = "cuda" if x.is_cuda else "cpu"
        autocast = torch.is_autocast_enabled(device)
        return (torch.get_autocast_dtype(device) if autocast else x.dtype) == torch.float16


def linear(
    x: Tensor,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    spare_x: bool = False,
    ignores_unread: bool = False,
) -> Tensor:
    """``activation(x @ weight.T + root @ root_weight.T + bias)``.

    With ``spare_x``, backward works from a copy of ``x``, which may then be changed in place. With
    that or ``ignores_unread``, NaN in a row of ``x`` that has no gradient stays out of the weight's.
    """
    if not torch.jit.is_scripting():
        require_type("dense", dense, Dense)
        require_tensors(x=x, root=root, root_weight=root_weight)
    if x.dim() == 2:
        return ops.update(x, dense, root, root_weight, spare_x, ignores_unread)
    rows = list(x.shape[:-1])
    if root is not None:
        root = root.expand(rows + [-1]).flatten(0, -2)
    out = ops.update(x.flatten(0, -2), dense, root, root_weight, spare_x, ignores_unread)
    shape = rows + [out.size(1)]
    return reshaped(out, shape) if dense.activation == "none" else out.view(shape).clone()


def fold_batch_norm(
    dense: Dense,
    statistics: Tuple[Tensor, Tensor],
    eps: float,
    weight: Optional[Tensor],
    bias: Optional[Tensor],
) -> Dense:
    """``dense``, then batch norm with a fixed ``(mean, variance)``, as one dense layer."""
    mean, variance = statistics
    narrow = dense.weight.element_size() < 4
    if narrow:
        mean, variance = mean.float(), variance.float()
    scale = (variance + eps).rsqrt_()
    if weight is not None:
        scale = scale * weight
    dense_bias = dense.bias
    centred = -mean if dense_bias is None else dense_bias - mean
    shift = centred * scale if bias is None else torch.addcmul(bias, centred, scale)
    folded = dense.weight * scale.unsqueeze(1)
    return Dense(folded.to(dense.weight.dtype) if narrow else folded, shift, dense.activation)
