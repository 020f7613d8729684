"""Loads the native library, which defines the operators in the ``frontgi`` namespace."""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from frontgi_torch.ops.core import internals

CPU_LIBRARY = Path(__file__).parents[2] / "libfrontgi.so"

if not CPU_LIBRARY.exists():
    raise ImportError(
        f"frontgi_torch is not built: {CPU_LIBRARY} is missing. "
        "Run `pip install .` or `make build` in its source folder."
    )
torch.ops.load_library(CPU_LIBRARY)

native = torch.ops.frontgi
REGISTRY = torch.library.Library("frontgi", "FRAGMENT")


@cache
def call_type(name: str) -> Any:
    """A named tuple of an operator's arguments, with the defaults of its schema."""
    arguments = internals.arguments_of(getattr(native, name))
    defaults = [argument.default_value for argument in arguments if argument.has_default_value()]
    return namedtuple(name, [argument.name for argument in arguments], defaults=defaults)


def named_arguments(op: Any, args: Sequence[Any]) -> dict[str, Any]:
    return call_type(op.__name__)(*args)._asdict()
