"""Run by `make test-cuda-torch`, beside a CUDA build of torch. They need no GPU."""

import shutil
import subprocess
import sys

import pytest
import torch
from support import ROOT, public_operators

pytestmark = pytest.mark.cpu_only

# On CUDA, the epilogue runs as its decomposition.
WITH_KERNELS = public_operators() - {"frontgi::epilogue", "frontgi::epilogue_backward"}


def test_every_operator_has_a_native_cuda_kernel():
    assert torch.version.cuda
    assert len(public_operators()) > 10
    for name in WITH_KERNELS:
        (registration,) = [
            line for line in torch._C._dispatch_dump(name).splitlines() if line.startswith("CUDA:")
        ]
        assert "register_cuda.cpp" in registration


def test_every_operator_can_raise_torchs_out_of_memory_error():
    for name in WITH_KERNELS:
        assert torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"), name


def test_without_the_library_a_cuda_call_says_how_to_build_it(tmp_path):
    shutil.copytree(
        ROOT / "frontgi_torch",
        tmp_path / "frontgi_torch",
        ignore=shutil.ignore_patterns("*_cuda.so"),
    )
    code = """
import torch, frontgi_torch
cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
torch.ops.frontgi.weight_gradient.default.redispatch(cuda, torch.ones(1, 1), torch.ones(1, 1))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "Put nvcc on the PATH" in done.stderr
