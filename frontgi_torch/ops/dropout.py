"""The epilogue with the draws of torch's dropout, on either device. All of it can be scripted."""

from typing import Optional

import torch
from torch import Tensor

from frontgi_torch.ops import dropout_mask, gpu_dropout
from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.tracing import is_lowering, is_plain_call
from frontgi_torch.ops.edges import FLOATS
from frontgi_torch.ops.epilogue import Norm, epilogue
from frontgi_torch.ops.training_epilogue import Running, training_epilogue


def draws_on_cpu(x: Tensor) -> bool:
    """Whether a mask of bits can serve it. Torch draws in the order of a tensor's memory."""
    return (
        ((is_plain_call() and type(x) in (Tensor, torch.nn.Parameter)) or is_lowering())
        and x.is_cpu
        and not cuda.is_on_gpu(x)
        and x.dtype in FLOATS
        and x.layout == torch.strided
        and not x.is_nested
        and x.is_contiguous()
        and not (internals.in_transform())
    )


def epilogue_with_dropout(
    x: Tensor, norm: Norm, activation: str, alpha: float, p: float, residual: Optional[Tensor]
) -> Tensor:
    """Of a contiguous matrix. Where no kernel can draw the mask, torch's own dropout follows the rest."""
    if p == 0:
        return epilogue(x, norm, activation, alpha, residual)[0]
    if not torch.jit.is_scripting():
        if 0 < p < 1 and draws_on_cpu(x):
            kept = dropout_mask.next_mask(x.numel(), p)
            return epilogue(x, norm, activation, alpha, residual, p, kept)[0]
        if 0 < p < 1 and cuda.is_eager_on_gpu(x) and gpu_dropout.can_draw(x):
            if norm.mean is None:
                return training_epilogue(x, None, norm, Running(), activation, alpha, p, residual)
    out = torch.nn.functional.dropout(epilogue(x, norm, activation, alpha, None)[0], p)
    return out if residual is None else out + residual
