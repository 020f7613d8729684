"""Loads the native library, which defines the operators in the ``frontgi`` namespace."""

from pathlib import Path

import torch

CPU_LIBRARY = Path(__file__).parents[1] / "libfrontgi.so"

if not CPU_LIBRARY.exists():
    raise ImportError(
        f"frontgi_torch is not built: {CPU_LIBRARY} is missing. "
        "Run `pip install .` or `make build` in its source folder."
    )
torch.ops.load_library(CPU_LIBRARY)

native = torch.ops.frontgi
REGISTRY = torch.library.Library("frontgi", "IMPL")
