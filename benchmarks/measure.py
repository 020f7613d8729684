"""Times several sides of one case, interleaved, after checking that they agree."""

import contextlib
import ctypes
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

# A warm-up changes nothing that shows in a call this long.
LONG_CALL_SECONDS = 2.0


@dataclass
class Measurement:
    peak_bytes: int
    samples: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return 1e3 * statistics.median(self.samples)

    @property
    def least_ms(self) -> float:
        return 1e3 * min(self.samples)


@contextlib.contextmanager
def switched(threads: int | None = None, **switches: object) -> Iterator[None]:
    """With this thread count and these FRONTGI_ variables."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    names = {f"FRONTGI_{name.upper()}": str(value) for name, value in switches.items()}
    os.environ.update(names)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        for name in names:
            del os.environ[name]


def proc_bytes(path: str, key: str) -> int:
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path(path).read_text())[1])


def free_bytes(device: str) -> int:
    if device == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]
    return proc_bytes("/proc/meminfo", "MemAvailable")


def timed(call: Callable[[], Any], device: str, repeats: int = 1) -> tuple[float, Any]:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        result = call()
    synchronize()
    return (time.perf_counter() - start) / repeats, result


def timed_with_peak(call: Callable[[], Any], device: str) -> tuple[float, Any, int]:
    """Also the most memory that the call adds: resident on the CPU, allocated on a GPU."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return *timed(call, device), torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    torch.ops.frontgi._release_idle_pages()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = proc_bytes("/proc/self/status", "VmRSS")
    return *timed(call, device), proc_bytes("/proc/self/status", "VmHWM") - before


def compare(
    sides: dict[str, Callable[[], Any]],
    digest: Callable[[Any], torch.Tensor],
    seconds: float,
    device: str,
    tolerance: float = 1e-3,
) -> dict[str, Measurement]:
    """Each side's ``digest`` of its result must be within ``tolerance`` of the first side's."""
    measured, expected, last_time = {}, None, {}
    for name, call in sides.items():
        last_time[name], result, peak = timed_with_peak(call, device)
        actual = digest(result).double().cpu()
        del result
        expected = actual if expected is None else expected
        error = (actual - expected).norm() / expected.norm()
        if not error <= tolerance:
            raise AssertionError(f"{name} differs from {next(iter(sides))} by {error:.1e}")
        is_sample = last_time[name] >= LONG_CALL_SECONDS and device == "cpu"
        measured[name] = Measurement(peak, [last_time[name]] * is_sample)

    start = time.perf_counter()
    for _ in range(15):
        out_of_time = time.perf_counter() - start + sum(last_time.values()) > seconds
        for name, call in sides.items():
            wanted = 1 if last_time[name] >= LONG_CALL_SECONDS / 4 else 3
            if not out_of_time or len(measured[name].samples) < wanted:
                # Short calls run in bursts of 10 ms, so that the clock and the first call do not show.
                last_time[name] = timed(call, device, max(1, int(0.01 / last_time[name])))[0]
                measured[name].samples.append(last_time[name])
    return measured
