"""Builds the CUDA kernels for the host, and puts them in place of the CPU's."""

import contextlib
import ctypes
import os
import subprocess
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import torch
from support import PRIVATE_ON_GPU, ROOT, public_operators

import native_build
from frontgi_torch.ops.core import cuda

FOLDER = Path(__file__).parent
LIBRARY = ROOT / "build/emulation/out/libemulated.so"
ORDERS = ["forward", "backward", "shuffled"]
_CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)


def build():
    sanitized = "-fsanitize=address,alignment"
    plain = [
        *native_build.CXX,
        f"-I{FOLDER}",
        *native_build.COMMON_FLAGS,
        *native_build.HOST_FLAGS,
        *native_build.TORCH_HEADERS,
        "-O1",
    ]
    checked = [*plain, sanitized, "-fno-sanitize-recover=all", "-x", "c++"]
    sources = [s for s in native_build.sources("cuda", ".cu", ".cpp") if s.name != "platform.cu"]
    objects = native_build.objects_of([*sources, *native_build.MEMORY_SOURCES], checked)
    objects |= native_build.objects_of([FOLDER / "threads.cpp"], plain)
    native_build.build(LIBRARY, LIBRARY.parents[1], objects, [*native_build.CXX, sanitized])


def environment():
    """Of a process that may load the library, which needs AddressSanitizer."""

    def path_of(name):
        asked = [*native_build.CXX, f"-print-file-name={name}"]
        return subprocess.check_output(asked, text=True).strip()

    return os.environ | {
        # libstdc++ too, or the sanitizer finds no __cxa_throw to wrap.
        "LD_PRELOAD": f"{path_of('libasan.so')} {path_of('libstdc++.so')}",
        # Fresh memory is filled with NaN, so that an output left unwritten shows.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"
        ":malloc_fill_byte=255:max_malloc_fill_size=1048576:allocator_may_return_null=1",
        "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
    }


@cache
def library():
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.take_events.restype = ctypes.c_char_p
    return loaded


def take_events():
    """The launches, sorts, waits and failed assertions since the last call."""
    return library().take_events().decode().split()


@contextlib.contextmanager
def emulated(before_call=lambda op, args: None):
    """Within it, an operator on CPU tensors runs its CUDA kernel."""
    kernels = library()

    def redirect(op):
        def kernel(*args):
            before_call(op, args)
            cuda.share_settings(kernels)
            return op.redispatch(_CUDA, *args)

        return kernel

    def multiply_into_float(left, right, out_dtype, *, out):  # torch has it only on CUDA
        return torch.mm(left.to(out_dtype), right.to(out_dtype), out=out)

    with (
        torch.library._scoped_library("frontgi", "IMPL") as ours,
        torch.library._scoped_library("aten", "IMPL") as aten,
        mock.patch.object(cuda, "is_on_gpu", lambda tensor: tensor.is_cpu),
    ):
        with warnings.catch_warnings(action="ignore"):  # about overriding a kernel
            for name in public_operators() | PRIVATE_ON_GPU:
                op = getattr(torch.ops.frontgi, name.removeprefix("frontgi::")).default
                ours.impl(op, redirect(op), "CPU", allow_override=True)
        aten.impl("mm.dtype_out", multiply_into_float, "CPU")
        yield
