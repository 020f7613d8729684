"""A norm, an activation, dropout and a residual in one pass over memory, and their backward."""

from typing import Any, Collection, NamedTuple, Optional, Tuple

import torch
from torch import Tensor

from frontgi_torch.ops import standard
from frontgi_torch.ops.activations import activated, activation_named
from frontgi_torch.ops.core.autograd import Gradients, total
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.rules import define
from frontgi_torch.ops.dropout_hash import kept_by_hash
from frontgi_torch.ops.dropout_mask import unpacked
from frontgi_torch.ops.edges import real_dtype

SIGNS_PER_WORD = 16


class Norm(NamedTuple):
    """``(x - mean) / sqrt(variance + eps) * weight + bias``.

    With the kind ``"batch"``, the mean and variance are those of each column of ``x``, and with
    ``"layer"`` those of each row. With ``"fixed"``, they are given for each column.
    """

    kind: str
    weight: Optional[Tensor] = None
    bias: Optional[Tensor] = None
    eps: float = 1e-5
    mean: Optional[Tensor] = None
    variance: Optional[Tensor] = None


def epilogue(
    x: Tensor,
    norm: Norm,
    activation: str,
    alpha: float,
    residual: Optional[Tensor],
    p: float = 0.0,
    kept: Optional[Tensor] = None,
) -> Tuple[Tensor, Tensor]:
    """``dropout(activation(norm(x))) + residual``, and the columns' mean above their variance.

    ``kept`` is dropout's mask of bits.
    """
    out, _, moments = torch.ops.frontgi.epilogue(
        x, norm.mean, norm.variance, norm.kind, norm.weight, norm.bias, norm.eps,
        activation, alpha, p, None, residual, kept,
    )  # fmt: skip
    return out, moments


def _dropped(call: Any, rows: Tensor) -> Tensor:
    if call.p == 0:
        return rows
    if call.kept is None:
        kept = kept_by_hash(rows, call.p, call.seed)
    else:
        kept = unpacked(call.kept, rows.numel()).view(rows.shape)
    return rows * torch.mul(kept.to(rows.dtype), 1 / (1 - call.p) if call.p < 1 else 0)


def what_backward_reads(call: Any) -> str:
    """Of ``x``: "nothing", "signs" or "all"."""
    return activation_named(call.activation).reads if call.norm == "none" else "all"


def _sign_words(call: Any, width: int) -> int:
    return (
        (width + SIGNS_PER_WORD - 1) // SIGNS_PER_WORD
        if what_backward_reads(call) == "signs"
        else 0
    )


def _normed(call: Any, x: Tensor, fixed: Optional[Tensor]) -> tuple[Tensor, Any, Tensor]:
    """Also one over the deviation, and the columns' moments."""
    if call.norm == "none":
        return x, None, x.new_empty(0, x.size(1))
    if call.norm == "fixed":
        assert fixed is not None
        mean, variance = fixed[:1], fixed[1:]
    else:
        mean = x.mean(int(call.norm == "layer"), keepdim=True)
        variance = (x - mean).square().mean(int(call.norm == "layer"), keepdim=True)
    inverse = (variance + call.eps).rsqrt()
    moments = x.new_empty(0, x.size(1)) if call.norm == "layer" else torch.cat([mean, variance])
    return (x - mean) * inverse, inverse, moments


def _affine(call: Any, normed: Tensor) -> Tensor:
    return total(normed if call.weight is None else normed * call.weight, call.bias)


def _decompose(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    x = call.x.to(real_dtype(call.x.dtype))
    fixed = None if call.mean is None else torch.stack([call.mean, call.variance]).to(x.dtype)
    normed, _, moments = _normed(call, x, fixed)
    z, words = _affine(call, normed).to(x.dtype), _sign_words(call, x.size(1))
    out = _dropped(call, activated(z, call.activation, call.alpha))

    signs = x.new_empty(x.size(0), 0, dtype=torch.int16)
    if what_backward_reads(call) == "signs":
        passes = ~(z <= 0) if call.activation == "relu" else z > 0
        bits = torch.nn.functional.pad(passes.long(), (0, words * SIGNS_PER_WORD - x.size(1)))
        places = 2 ** standard.positions(SIGNS_PER_WORD, x)
        signs = (standard.split_columns(bits, words) * places).sum(2).short()
    return total(out, call.residual).to(call.x.dtype, copy=True), signs, moments.detach()


def _decompose_backward(call: Any) -> tuple[Tensor, Tensor]:
    inner = _dropped(call, call.grad.to(real_dtype(call.grad.dtype)))
    if what_backward_reads(call) == "all":
        normed, inverse, _ = _normed(call, call.x.to(inner.dtype), call.moments)
        z = _affine(call, normed).to(inner.dtype)
    else:
        bits = call.signs[..., None] >> standard.positions(SIGNS_PER_WORD, inner) & 1
        z = bits.flatten(1)[:, : inner.size(1)].to(inner.dtype)
    inner = activation_named(call.activation).pull_back(inner, z, call.alpha)
    if call.norm == "none":
        return inner.to(call.grad.dtype, copy=True), inner.new_empty(0, inner.size(1))

    of_affine = torch.stack([(inner * normed).sum(0), inner.sum(0)])
    inner = inner if call.weight is None else inner * call.weight
    if call.norm != "fixed":
        axis = int(call.norm == "layer")
        along = (inner * normed).mean(axis, keepdim=True)
        inner = inner - inner.mean(axis, keepdim=True) - normed * along
    return (inner * inverse).to(call.grad.dtype), of_affine


def _backward(call: Any, out: Any, grads: Any, needs: Collection[str]) -> Gradients:
    grad, found = grads[0], {"residual": grads[0]}
    if needs != {"residual"}:
        x = call.x if what_backward_reads(call) == "all" else None
        found["x"], of_affine = native.epilogue_backward(
            grad, x, out[1], out[2].detach(), call.norm, call.weight, call.bias, call.eps,
            call.activation, call.alpha, call.p, call.seed, call.kept,
        )  # fmt: skip
        if call.norm != "none":
            found["weight"], found["bias"] = of_affine.unbind()
    return {name: found[name] for name in needs}


def _unread(call: Any, needs: Collection[str]) -> Collection[str]:
    return ("out", "mean", "variance", "residual", *("x",) * (what_backward_reads(call) != "all"))


def _split(call: Any) -> Any:
    """The kernel takes given moments as constants."""
    given = call.mean is not None and call.variance is not None
    return (
        _decompose(call)
        if given and (call.mean.requires_grad or call.variance.requires_grad)
        else None
    )


def _pair_of_rows(like: Tensor, present: bool) -> Tensor:
    return like.new_empty(2 * present, like.size(1), dtype=real_dtype(like.dtype))


def fake_results(call: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows, width = call.x.shape
    signs = call.x.new_empty(rows, _sign_words(call, width), dtype=torch.int16)
    return (
        call.x.new_empty(rows, width),
        signs,
        _pair_of_rows(call.x, call.norm in ("fixed", "batch")),
    )


define(
    "epilogue",
    fake=fake_results,
    decompose=_decompose,
    backward=_backward,
    unread=_unread,
    split=_split,
)
define(
    "epilogue_backward",
    fake=lambda call: (
        call.grad.new_empty(call.grad.shape),
        _pair_of_rows(call.grad, call.norm != "none"),
    ),
    decompose=_decompose_backward,
)
