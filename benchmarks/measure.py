"""Times several sides of one case, interleaved, after checking that they agree."""

import contextlib
import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

LEAST_ROUNDS, MOST_ROUNDS = 3, 15
#: A shorter call is repeated for this long, so that the clock does not show.
BURST_SECONDS = 0.01
#: A shorter call is timed twice in each round, the second time with warm caches.
SHORT_CALL_SECONDS = 0.3
#: A longer call gets only one round.
LONG_CALL_SECONDS = 2.0


class Measurement(NamedTuple):
    ms: float
    peak_bytes: int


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


def best_times(
    sides: dict[str, Callable[[], Any]],
    first_seconds: dict[str, float],
    seconds: float,
    device: str,
    prepare: Callable[[str], None] = lambda name: None,
) -> dict[str, float]:
    """Each side's least milliseconds, over rounds in which they run in turn for about ``seconds``."""
    best, start = dict(first_seconds), time.perf_counter()
    for rounds in range(MOST_ROUNDS):
        if rounds >= LEAST_ROUNDS and time.perf_counter() - start > seconds:
            break
        for name, call in sides.items():
            if rounds == 0 or best[name] < LONG_CALL_SECONDS:
                prepare(name)
                for _ in range(1 + (best[name] < SHORT_CALL_SECONDS)):
                    repeats = max(1, int(BURST_SECONDS / best[name]))
                    best[name] = min(best[name], timed(call, device, repeats)[0])
    return {name: 1e3 * least for name, least in best.items()}


def compare(
    sides: dict[str, Callable[[], Any]],
    digest: Callable[[Any], torch.Tensor],
    seconds: float,
    device: str,
    tolerance: float = 1e-3,
) -> dict[str, Measurement]:
    """Each side's ``digest`` of its result must be within ``tolerance`` of the first side's."""
    expected, first_seconds, peaks = None, {}, {}
    for name, call in sides.items():
        first_seconds[name], result, peaks[name] = timed_with_peak(call, device)
        actual = digest(result).double().cpu()
        del result
        expected = actual if expected is None else expected
        error = (actual - expected).norm() / expected.norm()
        if not error <= tolerance:
            raise AssertionError(f"{name} differs from {next(iter(sides))} by {error:.1e}")
    times = best_times(sides, first_seconds, seconds, device)
    return {name: Measurement(ms, peaks[name]) for name, ms in times.items()}
