"""Loads the CUDA kernels, and knows on which GPUs they can run."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Optional

import torch

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.library import CPU_LIBRARY
from frontgi_torch.ops.core.tracing import is_compiling

CUDA_LIBRARY = CPU_LIBRARY.with_name("libfrontgi_cuda.so")
_REBUILD = "put nvcc on the PATH and install frontgi_torch again on this machine"


def _load() -> tuple[Optional[ctypes.CDLL], str]:
    """The library, or else why there is none."""
    if torch.version.cuda is None:
        return None, "this torch has no CUDA"
    if not CUDA_LIBRARY.exists():
        return None, f"the CUDA kernels were not built; {_REBUILD}"
    try:
        # Ours is linked without libtorch_cuda, so that a CPU-only torch can build it.
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda.so"), ctypes.RTLD_GLOBAL)
        library = ctypes.CDLL(str(CUDA_LIBRARY))
    except OSError as error:
        return None, f"the CUDA kernels do not load ({error}); {_REBUILD}"
    library.frontgi_cuda_obstacle.restype = ctypes.c_char_p
    return library, ""


KERNELS, WHY_NOT_LOADED = _load()


@cache
def _obstacle_on(index: int) -> str:
    if KERNELS is None:
        return WHY_NOT_LOADED
    if index >= torch.cuda.device_count():  # a model is being exported for another machine
        return ""
    with torch.cuda.device(index):
        error = KERNELS.frontgi_cuda_obstacle().decode()
    return error and f"the CUDA kernels cannot run ({error}); {_REBUILD}"


@torch.compiler.assume_constant_result
def why_no_kernels(index: int) -> str:
    """Why our kernels cannot run on the GPU of this index, or "" if they can."""
    return _obstacle_on(index)


#: The operators whose kernels follow a setting that ``share_settings`` gives them.
READERS_OF_SETTINGS = ("aggregate_update", "weight_gradient")


def share_settings(library: ctypes.CDLL) -> None:
    """Tells the kernels what the stable ABI cannot ask of torch."""
    matmul = torch.backends.cuda.matmul
    library.frontgi_share_settings(matmul.fp32_precision == "tf32", matmul.allow_fp16_accumulation)


def lasting_error(index: int) -> Optional[RuntimeError]:
    """Torch's own error, if a failed assertion has ended the process's use of this GPU."""
    try:
        torch.cuda.mem_get_info(index)
    except RuntimeError as error:
        return error
    return None


def may_wait(tensor: torch.Tensor) -> bool:
    """Whether the host can wait for a value on this tensor's device."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def is_on_gpu(tensor: torch.Tensor) -> bool:
    """The emulator replaces this, so that the Python which serves a GPU runs in the tests too."""
    return tensor.is_cuda


def is_eager_on_gpu(tensor: torch.Tensor) -> bool:
    """Whether the private GPU operators may take it: nothing records or transforms the program."""
    return (
        is_on_gpu(tensor)
        and not (is_compiling() or torch.jit.is_tracing())
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not (internals.in_transform() or internals.in_forward_mode())
        and not (internals.count_dispatch_modes() or internals.is_legacy_batched(tensor))
        and not (tensor.is_cuda and _obstacle_on(tensor.get_device()))
    )
