"""``python -m frontgi_torch`` prints what the library will use on this machine."""

import argparse

import torch

import frontgi_torch
from frontgi_torch.ops.library import CUDA_LIBRARY, native


def cuda_state() -> str:
    if not CUDA_LIBRARY.exists():
        return "kernels not built (nvcc was not found at install time)"
    if not torch.version.cuda:
        return "kernels built, but this torch is CPU-only"
    devices = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return f"kernels loaded; {', '.join(devices) or 'no GPU found'}"


def cmake_prefix() -> str:
    return f"{torch.utils.cmake_prefix_path};{CUDA_LIBRARY.parent / 'cmake'}"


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
    print(cmake_prefix() if parser.parse_args().cmake_prefix else report())
