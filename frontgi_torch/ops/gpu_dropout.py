"""Lets the GPU's epilogue draw the mask that torch's dropout would, without a pass to make it.

``TorchDraws`` in ``csrc/programs/epilogue_jobs.h`` describes torch's method. Torch does not promise to
keep it, so the two are compared once for each GPU and dtype, and dropout stays torch's if they differ.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.core.native_calls import on_gpu

_BLOCK_THREADS, _PACKET_BYTES = 256, 16


@cache
def _resident_blocks(index: int) -> int:
    gpu = torch.cuda.get_device_properties(index)
    return gpu.multi_processor_count * (gpu.max_threads_per_multi_processor // _BLOCK_THREADS)


def _generator_of(x: Tensor) -> Any:
    return torch.cuda.default_generators[x.get_device()]


def take_draws(x: Tensor, generator: Any = None) -> list[int]:
    """Where torch's dropout of ``x`` would draw from. The generator moves on as it would have."""
    generator, count = generator or _generator_of(x), x.numel()
    threads = _BLOCK_THREADS * min(_resident_blocks(x.get_device()), -(-count // _BLOCK_THREADS))
    seed, offset = generator.initial_seed(), generator.get_offset()
    generator.set_offset(offset + 4 * -(-count // (4 * threads)))
    return [seed - 2**64 * (seed >= 2**63), offset, threads, int(x.element_size() == 2)]


def factors(like: Tensor, p: float, draws: list[int]) -> Tensor:
    """0 or ``1 / (1 - p)`` for each element of a matrix."""
    ones = torch.ones(like.size(1), dtype=torch.float32, device=like.device).expand(like.shape)
    nothing = (None, None, None)
    arguments = (*nothing, "none", 0.0, "none", 0.0, p, draws, None, *nothing, 0.0, None)
    return on_gpu(native._epilogue.default, ones, *arguments)[0]


@cache
def _agrees_with_torch(device: torch.device, dtype: torch.dtype) -> bool:
    # Each of torch's threads has several turns, and the last one is short.
    rows = 5 * _resident_blocks(device.index) * _BLOCK_THREADS // 10 + 1
    ones = torch.ones(rows, 40, dtype=dtype, device=device)
    ours, torchs = (torch.Generator(device).manual_seed(2**63 + 5).set_offset(12) for _ in "ab")
    mask = internals.dropout_with_generator(ones, 0.7, torchs)[1]
    kept = factors(ones, 0.3, take_draws(ones, ours)) > 0
    return torch.equal(kept, mask.bool()) and ours.get_offset() == torchs.get_offset()


def can_draw(x: Tensor) -> bool:
    """For a tensor like ``x`` that is newly allocated. A CUDA graph keeps its draws on the GPU."""
    return (
        x.is_cuda
        and x.dtype != torch.float64
        and x.numel() < 2**31
        and x.numel() * x.element_size() % _PACKET_BYTES == 0
        and x.data_ptr() % _PACKET_BYTES == 0
        and cuda.may_wait(x)
        and _agrees_with_torch(x.device, x.dtype)
    )
