"""What the machine code of the CUDA library shows."""

import os
import re
import subprocess
from importlib.metadata import files

import pytest
from support import ROOT

from frontgi_torch.ops.cuda import CUDA_LIBRARY

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(not CUDA_LIBRARY.exists(), reason="the CUDA library is not built"),
]

OBJECTS = ROOT / "build/libfrontgi_cuda/cuda"

# With the bytes that each may spill. The products keep a few addresses on the stack between loops.
HOT_KERNELS = {
    "walk_rows": 0,
    "walk_hub_chunks": 0,
    "dot_edges": 0,
    "score_slots": 0,
    "walk_tree": 0,
    "search_tiles": 0,
    "filter_tiles": 0,
    "multiply_tiles": 32,
    "fused_tiles": 160,
}


def test_every_architecture_has_every_hot_kernel_within_its_registers():
    logs = "".join(log.read_text() for log in OBJECTS.rglob("*.cu.o.log"))
    entries = re.findall(
        r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores", logs, re.DOTALL
    )
    architectures = {architecture for _, architecture, _ in entries}
    for kernel, allowed in HOT_KERNELS.items():
        built = [entry for entry in entries if kernel in entry[0]]
        assert {architecture for _, architecture, _ in built} == architectures, kernel
        assert [entry for entry in built if int(entry[2]) > allowed] == []


def instructions(source, kernel):
    """Of the one kernel whose mangled name matches, for the newest architecture that is built."""
    cuobjdump, nvdisasm = (
        next(path.locate() for path in files(f"nvidia-cuda-{name}") if path.name == name)
        for name in ("cuobjdump", "nvdisasm")
    )
    log = (OBJECTS / f"{source}.o.log").read_text()
    architecture, name = max(
        (int(architecture), name)
        for name, architecture in re.findall(r"entry function '(\w+)' for 'sm_(\d+)'", log)
        if re.search(kernel, name)
    )
    listing = subprocess.check_output(
        [cuobjdump, "-sass", "-arch", f"sm_{architecture}", "-fun", name, OBJECTS / f"{source}.o"],
        env=os.environ | {"NVDISASM_PATH": str(nvdisasm.parent)},
        text=True,
    )
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]+)", listing)


@pytest.mark.parametrize(
    ("source", "kernel"),
    [
        ("aggregate/aggregate.cu", "walk_rows.*3SumELi4Ef"),
        ("aggregate/aggregate.cu", "walk_rows.*3SumELi8ENS_8BFloat16"),
        ("aggregate/aggregate.cu", "walk_hub_chunks.*3SumELi4Ef"),
        ("update/aggregate_update.cu", "fused_tiles.*3SumELi4Ef"),
        ("attention/attention.cu", "walk_rows.*SumByHeadELi4Ef"),
    ],
)
def test_four_gathers_are_issued_before_the_first_is_used(source, kernel):
    def letter(name):
        if name.startswith("LDG") and ".128" in name:
            return "g"
        return "|" if name.startswith(("FMUL", "FFMA")) else ""

    assert "gggg" in "".join(map(letter, instructions(source, kernel)))


@pytest.mark.parametrize(
    ("source", "kernel", "operands"),
    [
        ("update/aggregate_update.cu", "fused_tiles.*3SumELi8ENS_8BFloat16", "F32.BF16"),
        ("update/aggregate_update.cu", "fused_tiles.*3SumELi8ENS_4Half", "F32"),
        ("update/aggregate_update.cu", "fused_tiles.*3SumELi4Ef", "F32.TF32"),
        ("knn/search_filtered.cu", "filter_tiles", "F32.TF32"),
    ],
)
def test_products_use_tensor_cores_with_float32_sums(source, kernel, operands):
    products = {name for name in instructions(source, kernel) if name.startswith("HMMA")}
    assert {name.split(".", 2)[2] for name in products} == {operands}
