"""What ptxas reported about the CUDA library."""

import os
import re

import pytest
from support import ROOT

import native_build

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(
        not native_build.find_nvcc(), reason="without nvcc, the CUDA library is not built"
    ),
]

HOT_KERNELS = [
    "walk_rows",
    "walk_hub_chunks",
    "fused_tiles",
    "dot_edges",
    "score_slots",
    "walk_tree",
    "search_tiles",
]


def test_every_architecture_has_every_hot_kernel_without_spills():
    logs = "".join(log.read_text() for log in (ROOT / "build/libfrontgi_cuda").rglob("*.cu.o.log"))
    entries = re.findall(
        r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores", logs, re.DOTALL
    )
    architectures = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", "8.0;9.0"))
    for kernel in HOT_KERNELS:
        built = [
            (architecture, spilled) for name, architecture, spilled in entries if kernel in name
        ]
        assert set(built) == {(major + minor, "0") for major, minor in architectures}, kernel
