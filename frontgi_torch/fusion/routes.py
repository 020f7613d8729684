"""The torch functions that a scope sends to our operators.

A route takes whether dropout is ours, and then the function's own arguments. It returns None to leave
the call to torch, as it does with whatever is unusual or too small to gain.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor

from frontgi_torch import functional
from frontgi_torch.functional import Dense, Norm
from frontgi_torch.fusion import epilogues
from frontgi_torch.fusion.epilogues import BatchNorm, Tail, is_ordinary, pays
from frontgi_torch.ops import cuda


def _is_on_cpu(x: Any) -> bool:
    """A GPU leaves a lone dropout, sum or product to torch, whose kernels move no more bytes."""
    return is_ordinary(x) and not cuda.is_on_gpu(x)


def _dropout(
    ours: bool, input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> Any:
    drops = ours and training is True and isinstance(p, float) and 0 < p < 1
    if not (drops and _is_on_cpu(input) and input.numel() > 0 and input.is_contiguous()):
        return None
    out = functional.dropout(input, p)
    return input.copy_(out) if inplace else out


def _torch_dropout(ours: bool, input: Any, p: Any, train: Any) -> Any:
    return _dropout(ours, input, p, train)


def _activate(name: str, input: Any, alpha: Any, inplace: Any) -> Optional[Tensor]:
    if inplace or not (is_ordinary(input) and pays(input, "other", name)):
        return None
    if type(alpha) not in (int, float):
        return None
    return epilogues.run(input, Norm("none"), Tail(name, alpha))


def _relu_or_silu(name: str, ours: bool, input: Any, inplace: Any = False) -> Any:
    return _activate(name, input, 0.0, inplace)


def _leaky_relu(ours: bool, input: Any, negative_slope: Any = 0.01, inplace: Any = False) -> Any:
    return _activate("leaky_relu", input, negative_slope, inplace)


def _elu(ours: bool, input: Any, alpha: Any = 1.0, inplace: Any = False) -> Any:
    return _activate("elu", input, alpha, inplace)


def _gelu(ours: bool, input: Any, *, approximate: str = "none", out: Any = None) -> Any:
    name = {"none": "gelu", "tanh": "gelu_tanh"}.get(approximate)
    return name and _activate(name, input, 0.0, out is not None)


def _batch_norm(ours: bool, input: Any, *args: Any, **kwargs: Any) -> Optional[Tensor]:
    if not (is_ordinary(input) and pays(input, "batch norm")):
        return None
    if cuda.is_on_gpu(input) and epilogues.is_small(input):  # alone, it saves too few launches
        return None
    norm = BatchNorm(*args, **kwargs)
    fits = epilogues.fits_batch_norm(input, norm)
    return epilogues.batch_norm(input, norm, Tail()) if fits else None


def _layer_norm(
    ours: bool,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Optional[Tensor]:
    if not (
        is_ordinary(input)
        and pays(input, "other")
        and epilogues.fits_layer_norm(input, weight, bias)
    ):
        return None
    by_rows = isinstance(normalized_shape, (tuple, list)) and [*normalized_shape] == [
        input.size(-1)
    ]
    return epilogues.run(input, Norm("layer", weight, bias, eps), Tail()) if by_rows else None


def _linear(ours: bool, input: Any, weight: Any, bias: Any = None, out: Any = None) -> Any:
    """In 16 bits, torch may have matrix units that we do not use."""
    if not (_is_on_cpu(input) and _is_on_cpu(weight) and input.dim() >= 2 and weight.dim() == 2):
        return None
    ordinary = (
        input.numel() * len(weight) >= epilogues.LEAST["product"]
        and input.numel() >= 64 * input.size(-1)  # or packing the weight takes longer than the rest
        and input.dtype == weight.dtype == torch.float32
        and input.size(-1) == weight.size(1)
        and input.is_contiguous()
        and (bias is None or epilogues.fit(weight.t(), bias))
        and not torch.is_autocast_enabled("cpu")
    )
    return functional.linear(input, Dense(weight, bias)) if ordinary and out is None else None


def _add(ours: bool, input: Any, other: Any = None, *rest: Any, **options: Any) -> Any:
    """A residual. All that it gains is a result in huge pages."""
    if rest or options or not (_is_on_cpu(input) and pays(input, "sum")):
        return None
    alike = _is_on_cpu(other) and other.shape == input.shape and other.dtype == input.dtype
    return functional.epilogue(input, residual=other) if alike and other.is_contiguous() else None


ROUTES: dict[Any, Callable[..., Any]] = {
    F.dropout: _dropout,
    torch.dropout: _torch_dropout,
    **dict.fromkeys([F.relu, torch.relu, Tensor.relu], partial(_relu_or_silu, "relu")),
    F.silu: partial(_relu_or_silu, "silu"),
    F.leaky_relu: _leaky_relu,
    F.elu: _elu,
    F.gelu: _gelu,
    F.batch_norm: _batch_norm,
    F.layer_norm: _layer_norm,
    F.linear: _linear,
    **dict.fromkeys([torch.add, Tensor.add], _add),
}
