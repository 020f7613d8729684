"""``python -m frontgi_torch`` prints what the library will use on this machine."""

import torch

import frontgi_torch
from frontgi_torch.ops.library import native


def report() -> str:
    in_use, *supported = native._instruction_sets()
    domains = native._cache_domains()
    cache_mib = native._domain_cache_bytes() / 2**20
    rows = {
        "frontgi_torch": frontgi_torch.__version__,
        "torch": torch.__version__,
        "instruction set": f"{in_use} (this CPU runs {', '.join(supported)})",
        "threads": torch.get_num_threads(),
        "cache domains": f"{len(domains)} of {cache_mib:g} MiB (CPUs {'; '.join(domains)})",
        "CUDA": "no kernels built",
    }
    return "\n".join(f"{name:<17}{value}" for name, value in rows.items())


if __name__ == "__main__":
    print(report())
