"""Builds the native libraries with ninja. They hold no Python symbols and use only torch's stable ABI."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import ninja
import torch
from ninja.ninja_syntax import Writer
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parent
TORCH = Path(torch.__file__).parent
CXX = shlex.split(os.environ.get("CXX", "c++"))
CXXFLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))
STRICT = os.environ.get("FRONTGI_WERROR") == "1"

COMMON_FLAGS = [
    "-std=c++20",
    "-DTORCH_TARGET_VERSION=0x020A000000000000",
    f"-I{ROOT / 'csrc'}",
    f"-I{ROOT}",
]
# Contraction is off so that the only fused multiply-adds are those that the source spells out.
HOST_FLAGS = [
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-Wall",
    "-Wextra",
] + ["-Werror"] * STRICT
TORCH_HEADERS = ["-isystem", str(TORCH / "include")]
TORCH_LIBRARY = [f"-L{TORCH / 'lib'}", "-ltorch_cpu"]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return (home and shutil.which("nvcc", path=Path(home, "bin"))) or shutil.which("nvcc")


def why_no_cuda() -> str:
    """Why the CUDA library is left out, or "". FRONTGI_CUDA is 0 to forbid it, or 1 to insist."""
    wish, nvcc = os.environ.get("FRONTGI_CUDA"), find_nvcc()
    if wish == "0":
        return "FRONTGI_CUDA is 0"
    if wish != "1" and torch.version.cuda is None:
        return "this torch has no CUDA"
    if nvcc is None:
        return "nvcc was not found"
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.\d+", banner)
    if release is None or int(release[1]) < 12:
        return f"{nvcc} is older than CUDA 12, the first with C++20"
    return ""


def architecture_flags() -> list[str]:
    """For TORCH_CUDA_ARCH_LIST, or else the visible cards, or else the most common ones."""
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5;8.0;9.0+PTX"
    return cpp_extension._get_cuda_arch_flags()


def check_prerequisites() -> None:
    if torch.__version__ < "2.10":
        raise SystemExit(
            f"frontgi_torch needs torch 2.10 or later, not {torch.__version__}: pip install --upgrade torch"
        )
    if sysconfig.get_platform().split("-")[0] != "linux":
        raise SystemExit("frontgi_torch builds only on Linux")
    if not shutil.which(CXX[0]):
        raise SystemExit(
            f"frontgi_torch needs a C++20 compiler, and '{CXX[0]}' was not found: "
            "install g++ 12 or later (apt install g++), or set CXX"
        )


def sources(folder: str, *suffixes: str) -> list[Path]:
    return sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)


def build(library: Path, work: Path, commands: dict[Path, list[str]], linker: list[str]) -> None:
    """Compiles each source with its command, as far as it has changed, and links them."""
    work.mkdir(parents=True, exist_ok=True)
    library.parent.mkdir(parents=True, exist_ok=True)
    objects = {source: f"{source.relative_to(ROOT)}.o" for source in commands}
    with open(work / "build.ninja", "w") as file:
        writer = Writer(file)
        # The log keeps ptxas's report of registers and spills.
        compile_rule = (
            "$run -MD -MF $out.d -c $in -o $out >$out.log 2>&1 || { cat $out.log; exit 1; }"
        )
        writer.rule("compile", compile_rule, "compiling $in", depfile="$out.d", deps="gcc")
        writer.rule(
            "link",
            f"{shlex.join(linker)} -shared $in {shlex.join(TORCH_LIBRARY)} -o $out",
            "linking $out",
        )
        for source, command in commands.items():
            writer.build(
                objects[source], "compile", str(source), variables={"run": shlex.join(command)}
            )
        writer.build(library.name, "link", list(objects.values()))
    jobs = os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0)))
    subprocess.run([Path(ninja.BIN_DIR or "", "ninja"), "-C", work, f"-j{jobs}"], check=True)
    library.unlink(missing_ok=True)  # a running process may have the old one mapped
    shutil.copy2(work / library.name, library)


def build_cpu_library(library: Path, work: Path) -> None:
    command = [*CXX, *COMMON_FLAGS, *HOST_FLAGS, *TORCH_HEADERS, "-O3", "-fopenmp", *CXXFLAGS]
    # The kernel tables take longest, so they start first.
    ordered = sorted(sources("csrc", ".cpp"), key=lambda source: "kernels" not in source.name)
    build(library, work, dict.fromkeys(ordered, command), [*CXX, "-fopenmp", *CXXFLAGS])


def build_cuda_library(library: Path, work: Path) -> None:
    """Needs neither a GPU nor a CUDA build of torch, whose symbols are found when the library loads."""
    *wrappers, compiler = [word for word in CXX if not word.startswith("-")]  # as in "ccache g++"
    nvcc = [*wrappers, str(find_nvcc()), f"-ccbin={compiler}", "-Wno-deprecated-gpu-targets"]
    command = [
        *nvcc,
        *COMMON_FLAGS,
        *TORCH_HEADERS,
        "-O3",
        "-DUSE_CUDA",
        f"-Xcompiler={','.join(HOST_FLAGS)}",
    ]
    device = [
        *architecture_flags(),
        "--expt-relaxed-constexpr",
        "-fmad=false",
        "-Xptxas=-v",
    ]
    device += ["-Werror=all-warnings"] * STRICT
    commands = {
        source: command + device * (source.suffix == ".cu")
        for source in sources("cuda", ".cu", ".cpp")
    }
    commands[ROOT / "csrc/runtime/memory.cpp"] = command
    build(library, work, commands, nvcc)
