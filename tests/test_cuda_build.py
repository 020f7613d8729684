"""What the machine code of the CUDA library shows."""

import os
import re
import subprocess
from importlib.metadata import files

import pytest
from support import ROOT

from frontgi_torch.ops.core.cuda import CUDA_LIBRARY

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(not CUDA_LIBRARY.exists(), reason="the CUDA library is not built"),
]

OBJECTS = ROOT / "build/libfrontgi_cuda/cuda"

# With the bytes that each may spill. Those that do keep a few addresses there between loops.
HOT_KERNELS = {
    "walk_tasks.*(6Attend|8BySource|8ByTarget)": 0,
    "walk_tasks": 32,
    "dot_edges": 0,
    "9run_tilesIf": 0,
    "score_slots": 0,
    "walk_tree": 0,
    "search_tiles": 0,
    "filter_tiles": 0,
    "apply_epilogue": 0,
    "pull_back_epilogue": 32,
    "11fused_tilesI": 32,
}
# Any other has a Factors of 1, 1 and 3, which leaves every option to run time.
COMMON_SUM = r"walk_tasks.*3Sum.*PresenceE[02]E"


def compiled_kernels():
    """The name, architecture, spilled bytes and registers of each."""
    sources = (path.relative_to(ROOT / "cuda") for path in (ROOT / "cuda").rglob("*.cu"))
    logs = "".join((OBJECTS / f"{source}.o.log").read_text() for source in sources)
    pattern = r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg"
    return [(name, *map(int, numbers)) for name, *numbers in re.findall(pattern, logs, re.DOTALL)]


def test_every_architecture_has_every_hot_kernel_within_its_registers():
    entries = compiled_kernels()
    architectures = {entry[1] for entry in entries}
    for kernel, allowed in HOT_KERNELS.items():
        built = [entry for entry in entries if re.search(kernel, entry[0])]
        assert {entry[1] for entry in built} == architectures, kernel
        assert [entry for entry in built if entry[2] > allowed] == []


def test_the_common_sums_fit_64_registers():
    """They are tuned for sm_90. On sm_75, the one with a scale and loops spills three words."""
    sums = [entry for entry in compiled_kernels() if re.search(COMMON_SUM, entry[0])]
    assert len(sums) >= 30
    for name, architecture, spilled, registers in sums:
        assert registers <= 64 and spilled <= (0 if architecture == 90 else 16), name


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
        *[
            (
                "aggregate/sum.cu",
                rf"walk_tasks.*3SumELi{packet}.*PresenceE{a}ELS._{b}E.*RowEndE{c}E",
            )
            for packet in ("4Ef", "8ENS_8BFloat16")
            for a, b, c in ("000", "020", "001", "021", "202")
        ],
        ("update/fused_tiles.cu", "11fused_tilesI.*3SumELi4Ef"),
        ("attention/attention.cu", "walk_tasks.*SumByHeadELi4Ef"),
        ("attention/attend.cu", "walk_tasks.*6AttendELi4Ef"),
    ],
)
def test_four_gathers_are_issued_before_the_first_is_used(source, kernel):
    def letter(name):
        if name.startswith("LDG") and ".128" in name:
            return "g"
        return "|" if name.startswith(("FADD", "FMUL", "FFMA")) else ""

    assert "gggg" in "".join(map(letter, instructions(source, kernel)))


@pytest.mark.parametrize(
    ("source", "kernel", "operands"),
    [
        ("update/fused_tiles.cu", "11fused_tilesI.*3SumELi8ENS_8BFloat16", "F32.BF16"),
        ("update/fused_tiles.cu", "11fused_tilesI.*3SumELi8ENS_4Half", "F32"),
        ("update/fused_tiles.cu", "11fused_tilesI.*3SumELi4Ef", "F32.TF32"),
        ("knn/search_filtered.cu", "filter_tiles", "F32.TF32"),
    ],
)
def test_products_use_tensor_cores_with_float32_sums(source, kernel, operands):
    products = {name for name in instructions(source, kernel) if name.startswith("HMMA")}
    assert {name.split(".", 2)[2] for name in products} == {operands}
