"""Loads the native libraries, which define the operators in the ``frontgi`` namespace."""

import ctypes
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import torch

from frontgi_torch import internals

CPU_LIBRARY = Path(__file__).parents[1] / "libfrontgi.so"
CUDA_LIBRARY = CPU_LIBRARY.with_name("libfrontgi_cuda.so")
HAS_CUDA_KERNELS = torch.version.cuda is not None and CUDA_LIBRARY.exists()

if not CPU_LIBRARY.exists():
    raise ImportError(
        f"frontgi_torch is not built: {CPU_LIBRARY} is missing. "
        "Run `pip install .` or `make build` in its source folder."
    )
torch.ops.load_library(CPU_LIBRARY)

if HAS_CUDA_KERNELS:
    # Ours is linked without libtorch_cuda, so that a CPU-only torch can build it.
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda.so"), ctypes.RTLD_GLOBAL)
    torch.ops.load_library(CUDA_LIBRARY)

native = torch.ops.frontgi
REGISTRY = torch.library.Library("frontgi", "IMPL")


@cache
def call_type(name: str) -> Any:
    """A named tuple of an operator's arguments, with the defaults of its schema."""
    arguments = internals.arguments_of(getattr(native, name))
    defaults = [argument.default_value for argument in arguments if argument.has_default_value()]
    return namedtuple(name, [argument.name for argument in arguments], defaults=defaults)


def named_arguments(op: Any, args: Sequence[Any]) -> dict[str, Any]:
    return call_type(op.__name__)(*args)._asdict()


def refuse_cuda(*args: Any) -> NoReturn:
    raise RuntimeError(
        "frontgi_torch was built without its CUDA kernels. Put nvcc on the PATH (or set CUDA_HOME) "
        "and install it again with `pip install --force-reinstall --no-deps --no-cache-dir .`"
    )
