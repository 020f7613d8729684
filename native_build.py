"""Builds the native libraries with ninja. They hold no Python symbols and use only torch's stable ABI."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import torch
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parent
TORCH = Path(torch.__file__).parent
CXX = shlex.split(os.environ.get("CXX", "c++"))
CXXFLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))
STRICT = os.environ.get("FRONTGI_WERROR") == "1"

Compilation = tuple[Path, list[str]]  # a source and its command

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
]
TORCH_HEADERS = ["-isystem", str(TORCH / "include")]
MEMORY_SOURCES = [ROOT / f"csrc/runtime/{name}.cpp" for name in ("memory", "page_pool")]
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
    """For TORCH_CUDA_ARCH_LIST, or else the visible cards, or else the most common ones.

    A card that is newer than nvcc gets PTX, which its driver compiles on first use.
    """
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5;8.0;9.0+PTX"
    listing = subprocess.check_output([str(find_nvcc()), "--list-gpu-arch"], text=True)
    newest = max(map(int, re.findall(r"compute_(\d+)", listing)))
    ptx = f"-gencode=arch=compute_{newest},code=compute_{newest}"
    return sorted(
        {
            ptx if int(re.findall(r"\d+", flag)[0]) > newest else flag
            for flag in cpp_extension._get_cuda_arch_flags()
        }
    )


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


def objects_of(sources: list[Path], command: list[str]) -> dict[str, Compilation]:
    return {f"{source.relative_to(ROOT)}.o": (source, command) for source in sources}


def build(library: Path, work: Path, objects: dict[str, Compilation], linker: list[str]) -> None:
    """Compiles each object, as far as it has changed, and links them."""
    import ninja.ninja_syntax  # which the tests of the other functions do without

    work.mkdir(parents=True, exist_ok=True)
    library.parent.mkdir(parents=True, exist_ok=True)
    with open(work / "build.ninja", "w") as file:
        writer = ninja.ninja_syntax.Writer(file)
        # The log keeps warnings, and ptxas's report of registers and spills.
        compile_rule = (
            "$run -MD -MF $out.d -c $in -o $out >$out.log 2>&1 || { cat $out.log; exit 1; }"
        )
        writer.rule("compile", compile_rule, "compiling $in", depfile="$out.d", deps="gcc")
        writer.rule(
            "link",
            f"{shlex.join(linker)} -shared $in {shlex.join(TORCH_LIBRARY)} -o $out",
            "linking $out",
        )
        for name, (source, command) in objects.items():
            writer.build(name, "compile", str(source), variables={"run": shlex.join(command)})
        writer.build(library.name, "link", list(objects))
    jobs = os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0)))
    subprocess.run([Path(ninja.BIN_DIR or "", "ninja"), "-C", work, f"-j{jobs}"], check=True)
    # Read from the logs, since -Werror would make a strict build compile everything again.
    logs = [(work / f"{name}.log").read_text() for name in objects if STRICT]
    if warned := [log for log in logs if re.search(r"\bwarning\b", log)]:
        raise SystemExit("\n".join([*warned, "FRONTGI_WERROR is 1, and the compiler has warned"]))
    library.unlink(missing_ok=True)  # a running process may have the old one mapped
    shutil.copy2(work / library.name, library)


def instruction_sets(machine: str = platform.machine()) -> list[str]:
    """Those that the kernels are compiled for. FRONTGI_SETS=native keeps only this CPU's best."""
    every = {"x86_64": ["avx512", "avx2"], "aarch64": ["neon"]}.get(machine, []) + ["baseline"]
    if os.environ.get("FRONTGI_SETS") != "native":
        return every
    best = "neon" if "neon" in every else torch.backends.cpu.get_cpu_capability().lower()
    return [best if best in every else "baseline"]


def cpu_objects(command: list[str], sets: list[str]) -> dict[str, Compilation]:
    """The kernel tables, once for each instruction set, and then the rest."""
    tables = [source for source in sources("csrc", ".cpp") if source.stem.endswith("_kernels")]
    objects = {
        f"{source.relative_to(ROOT)}.{name}.o": (
            source,
            [*command, f"-DFRONTGI_FOR_{name.upper()}"],
        )
        for source in tables
        for name in sets
    }
    objects |= objects_of([each for each in sources("csrc", ".cpp") if each not in tables], command)
    if len(sets) == 1:
        chooser = ROOT / "csrc/runtime/instruction_set.cpp"
        objects |= objects_of([chooser], [*command, f"-DFRONTGI_ONLY_BUILD={sets[0]}"])
    return objects


def build_cpu_library(library: Path, work: Path) -> None:
    command = [*CXX, *COMMON_FLAGS, *HOST_FLAGS, *TORCH_HEADERS, "-O3", "-fopenmp", *CXXFLAGS]
    build(library, work, cpu_objects(command, instruction_sets()), [*CXX, "-fopenmp", *CXXFLAGS])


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
    objects = objects_of(sources("cuda", ".cu"), command + device)
    objects |= objects_of([*sources("cuda", ".cpp"), *MEMORY_SOURCES], command)
    build(library, work, objects, nvcc)
