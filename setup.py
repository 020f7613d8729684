"""Builds the native libraries. They hold no Python symbols and use only torch's stable ABI."""

import os
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, include_paths

ROOT = Path(__file__).parent.resolve()
STRICT = os.environ.get("FRONTGI_WERROR") == "1"

COMMON_FLAGS = ["-std=c++20", "-O3", "-DTORCH_TARGET_VERSION=0x020A000000000000"]
COMMON_FLAGS += [flag for path in include_paths() for flag in ("-isystem", path)]
# Contraction is off so that the only fused multiply-adds are those that the source spells out.
HOST_FLAGS = ["-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-fno-wrapv"]
HOST_FLAGS += ["-Wall", "-Wextra"] + ["-Werror"] * STRICT


def files(folder: str, *patterns: str) -> list[str]:
    found = (path for pattern in patterns for path in (ROOT / folder).rglob(pattern))
    return sorted(str(path.relative_to(ROOT)) for path in found)


cpu_library = Extension(
    "frontgi_torch.libfrontgi",
    sources=files("csrc", "*.cpp"),
    depends=files("csrc", "*.h"),
    include_dirs=[str(ROOT / "csrc")],
    library_dirs=[str(Path(torch.__file__).parent / "lib")],
    libraries=["torch_cpu"],
    extra_compile_args=[*COMMON_FLAGS, *HOST_FLAGS, "-fopenmp"],
    extra_link_args=["-fopenmp"],
    language="c++",
)

setup(
    ext_modules=[cpu_library],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
