"""Lets Python's signal handlers run during a long native call, and keeps what one of them raises."""

import ctypes
from collections.abc import Iterator
from functools import partial
from typing import Optional

from frontgi_torch.ops.core.library import CPU_LIBRARY

# The operators that pause now and then. See csrc/runtime/time_slice.h.
INTERRUPTIBLE = (
    "select_knn",
    "neighbour_edges",
    "_search_statistics",
    "_pagerank",
    "farthest_points",
    "claim_balls",
    "repulsion",
    "periodic_edges",
)
INTERRUPTED = "the call was interrupted"

_set_check = ctypes.CDLL(str(CPU_LIBRARY)).frontgi_set_interrupt_check


class _Watch:
    """Answers the library's checks until a handler raises. Handlers run whenever any Python does."""

    def __init__(self) -> None:
        self.raised: Optional[BaseException] = None
        # A generator resumes inside its `try`. A function would be interrupted on entry, and ctypes
        # would drop the exception.
        answers = self._answers()
        next(answers)
        self._check = ctypes.CFUNCTYPE(ctypes.c_bool)(partial(next, answers, True))
        _set_check(self._check)

    def _answers(self) -> Iterator[bool]:
        try:
            while True:
                yield False
        except BaseException as error:
            self.raised = error


_watch = _Watch()


def take_interruption() -> Optional[BaseException]:
    """What the handler raised that stopped a call."""
    global _watch
    spent, _watch = _watch, _Watch()
    raised, spent.raised = spent.raised, None
    return raised
