"""When a norm, an activation and dropout gain by running on the epilogue operator."""

from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.ops import gpu_dropout
from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.tracing import is_lowering, is_plain_call
from frontgi_torch.ops.dropout import draws_on_cpu
from frontgi_torch.ops.edges import FLOATS

# Only AMD's cores offer this set, and there torch's product uses half the width of the registers.
# Elsewhere it is as fast as ours, so we gain only once the operands have outgrown the cache.
_OUTRUNS_TORCHS_PRODUCT = "avx512_bf16" in native._instruction_sets()

#: The least elements, or for a product multiply-adds, at which a kernel saves more on torch's than
#: calling it through Python costs.
LEAST = {
    "dropout": 1,
    "batch norm": 1 << 16,
    "other": 1 << 19,
    "network": 1 << (17 if _OUTRUNS_TORCHS_PRODUCT else 18),
    "product": 1 << (23 if _OUTRUNS_TORCHS_PRODUCT else 25),
}

#: The same on a GPU, where a batch norm takes the place of five launches at any size.
LEAST_ON_GPU = {"dropout": 1 << 21, "batch norm": 1, "other": 1 << 23, "network": 1 << 21}


def is_ordinary(x: Any) -> bool:
    """Whether it is a dense tensor of floats that the private operators may take."""
    if is_lowering():
        has_kernels = x.is_cpu or (x.is_cuda and not cuda.why_no_kernels(x.get_device()))
        return x.dtype in FLOATS and has_kernels
    if not is_plain_call() or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    if x.dtype not in FLOATS or x.layout != torch.strided or x.is_nested:
        return False
    if cuda.is_on_gpu(x):
        return cuda.is_eager_on_gpu(x)
    return x.is_cpu and not (internals.in_transform() or internals.in_forward_mode())


def is_worth(x: Tensor, work: str, amount: int) -> bool:
    """Whether the work repays an operator's fixed cost. In a native program, it always does."""
    return is_lowering() or amount >= (LEAST_ON_GPU if cuda.is_on_gpu(x) else LEAST)[work]


def is_worth_fusing(x: Tensor, work: str, activation: str = "none") -> bool:
    """A result in another layout than torch's would show. In float64, torch's exponential is faster."""
    slower = x.dtype == torch.float64 and ops.ACTIVATIONS[activation].reads == "all"
    return x.dim() >= 2 and is_worth(x, work, x.numel()) and x.is_contiguous() and not slower


def can_drop(x: Tensor) -> bool:
    """Whether the epilogue can draw the mask that torch's dropout would."""
    if cuda.is_on_gpu(x):
        return not is_lowering() and is_worth_fusing(x, "dropout") and gpu_dropout.can_draw(x)
    return draws_on_cpu(x)


def is_small(x: Tensor) -> bool:
    """Whether the host's time outweighs a dense network's on it. Narrow rows may yet be widened."""
    least = LEAST_ON_GPU if cuda.is_on_gpu(x) else LEAST
    return max(x.numel(), 64 * x.shape[:-1].numel()) < least["network"]


def fit(x: Tensor, *terms: Optional[Tensor]) -> bool:
    """Whether a norm's tensors are plain, of one dtype that torch takes, with an entry per column."""
    given = [term for term in terms if term is not None]
    kind = (given[0].dtype if given else x.dtype, x.shape[-1:], x.device, torch.strided)
    return (kind[0] == x.dtype or (kind[0] == torch.float32 and x.element_size() == 2)) and all(
        [
            type(term) in internals.PLAIN_TENSORS
            and (term.dtype, term.shape, term.device, term.layout) == kind
            for term in given
        ]
    )
