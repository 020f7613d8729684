"""No operator keeps a byte, whether it returns or raises."""

import contextlib
import ctypes
import gc

import pytest
from test_malformed import ERRORS, OPERATORS, malformed, sound_call

pytestmark = pytest.mark.cpu_only

CALLS = 400


def heap_bytes():
    class Usage(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Usage
    counts = mallinfo().counts
    return counts[4] + counts[7]  # mapped, and in use in the arenas


# Torch itself keeps the string that this one diagnostic returns.
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "_search_statistics"])
def test_the_heap_does_not_grow(name):
    op, sound = sound_call(name)
    first = next(iter(sound))
    spoiled = sound | {first: malformed(first, sound[first])[0]}

    def heap_after(calls):
        for _ in range(calls):
            op(**sound)
            with contextlib.suppress(*ERRORS):
                op(**spoiled)
        return heap_bytes()

    before = heap_after(200)
    assert heap_after(CALLS) - before < 16 * CALLS  # the least allocation takes 32 bytes
