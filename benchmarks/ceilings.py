"""The two rates that set a case's floor."""

import ctypes
import functools
import os
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.compiler import compiled
from benchmarks.measure import timed

ISA_FLAGS = {"avx2": ["-mavx2", "-mfma"], "baseline": []}


class Ceilings(NamedTuple):
    flops_per_second: float
    bytes_per_second: float

    def floor_ms(self, flops: float, moved_bytes: float) -> float:
        return 1e3 * max(flops / self.flops_per_second, moved_bytes / self.bytes_per_second)


@functools.cache
def ceilings(device: str) -> Ceilings:
    data = torch.zeros(2**28, device=device)
    if device == "cuda":
        square = torch.randn(8192, 8192, device=device)
        product = min(timed(lambda: square @ square, device)[0] for _ in range(4))
        update = min(timed(lambda: data.add_(1), device, 5)[0] for _ in range(4))
        return Ceilings(2 * 8192**3 / product, 2 * data.nbytes / update)

    flags = ISA_FLAGS.get(os.environ.get("FRONTGI_ISA", ""), ["-march=native"])
    library = compiled(Path(__file__).with_suffix(".cpp"), "-O3", "-ffp-contract=fast", *flags)
    library.flops_per_second.restype = library.bytes_per_second.restype = ctypes.c_double
    threads = torch.get_num_threads()
    address, count = ctypes.c_void_p(data.data_ptr()), ctypes.c_int64(data.numel())
    return Ceilings(
        library.flops_per_second(threads), library.bytes_per_second(threads, address, count)
    )
