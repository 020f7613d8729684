"""Run by `make test-cuda-torch`, beside a CUDA build of torch. They need no GPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, public_operators

from frontgi_torch.ops.core import cuda

pytestmark = pytest.mark.cpu_only


def test_every_operator_has_a_native_cuda_kernel():
    assert torch.version.cuda
    assert len(public_operators()) > 10
    for name in public_operators():
        (registration,) = [
            line for line in torch._C._dispatch_dump(name).splitlines() if line.startswith("CUDA:")
        ]
        assert "register_cuda.cpp" in registration


def test_every_operator_can_raise_torchs_out_of_memory_error():
    for name in public_operators():
        assert torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"), name


def test_the_compiler_keeps_operators_that_wait_out_of_cuda_graphs():
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    def is_left_out(name):
        op = getattr(torch.ops.frontgi, name.removeprefix("frontgi::")).default
        return is_cudagraph_unsafe_fx_node(torch.fx.Graph().call_function(op))

    waiting = "select_knn", "neighbour_edges", "farthest_points", "claim_balls", "periodic_edges"
    assert set(filter(is_left_out, public_operators())) == {f"frontgi::{name}" for name in waiting}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a driver")
def test_the_library_says_why_it_cannot_run():
    assert b"driver" in cuda.KERNELS.frontgi_cuda_obstacle()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(Path.unlink, "were not built"), (lambda path: path.write_text("broken"), "do not load")],
)
def test_without_the_library_layers_hand_over_and_the_status_says_why(spoil, reason, tmp_path):
    shutil.copytree(ROOT / "frontgi_torch", tmp_path / "frontgi_torch")
    spoil(tmp_path / "frontgi_torch/libfrontgi_cuda.so")
    code = """
import torch, frontgi_torch.__main__
from frontgi_torch.drop_ins import gate
print(frontgi_torch.__main__.cuda_state())
with torch._subclasses.FakeTensorMode():
    print(gate.why_not_tensor(torch.empty(1, device="cuda:0")))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    status, why = printed.splitlines()
    assert status.startswith("layers go to PyG or DGL") and reason in status
    assert why.startswith("is on cuda:0") and reason in why and "install frontgi_torch again" in why
