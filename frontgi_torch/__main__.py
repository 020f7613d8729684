"""``python -m frontgi_torch`` prints what the library will use on this machine."""

import argparse
import sys

import torch

import frontgi_torch
from frontgi_torch import self_check
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.library import CPU_LIBRARY, native


def cuda_state() -> str:
    if torch.version.cuda is None:
        return "not used, because this torch has no CUDA"
    if cuda.WHY_NOT_LOADED:
        return f"layers go to PyG or DGL, because {cuda.WHY_NOT_LOADED}"
    states = []
    for index in range(torch.cuda.device_count()):
        why = cuda.why_no_kernels(index)
        state = f"layers go to PyG or DGL, because {why}" if why else "kernels ready"
        states.append(f"{torch.cuda.get_device_name(index)}: {state}")
    return "; ".join(states) or "kernels loaded, but torch finds no GPU"


def cmake_prefix() -> str:
    return f"{torch.utils.cmake_prefix_path};{CPU_LIBRARY.parent / 'cmake'}"


def report() -> str:
    in_use, *supported = native._instruction_sets()
    domains = native._cache_domains()
    cache_mib = frontgi_torch.Machine.this().cache_mib
    rows = {
        "frontgi_torch": frontgi_torch.__version__,
        "torch": torch.__version__,
        "instruction set": f"{in_use} (this CPU runs {', '.join(supported)})",
        "threads": torch.get_num_threads(),
        "cache domains": f"{len(domains)} of {cache_mib:g} MiB (CPUs {'; '.join(domains)})",
        "CUDA": cuda_state(),
    }
    return "\n".join(f"{name:<17}{value}" for name, value in rows.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m frontgi_torch", description=__doc__)
    parser.add_argument(
        "--cmake-prefix", action="store_true", help="print CMAKE_PREFIX_PATH for torch and us"
    )
    parser.add_argument(
        "--check", action="store_true", help="test the main operators on the CPU and on each GPU"
    )
    options = parser.parse_args()
    print(cmake_prefix() if options.cmake_prefix else report())
    if options.check and not self_check.check_every_device():
        sys.exit(1)
