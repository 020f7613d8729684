import pytest
import torch
from torch.torch_version import TorchVersion

import native_build

pytestmark = pytest.mark.cpu_only


def test_a_missing_compiler_names_the_fix(monkeypatch):
    monkeypatch.setattr(native_build, "CXX", ["no-such-compiler"])
    with pytest.raises(SystemExit, match=r"install g\+\+"):
        native_build.check_prerequisites()


def test_an_old_torch_names_the_fix(monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1"))
    with pytest.raises(SystemExit, match="pip install --upgrade torch"):
        native_build.check_prerequisites()


@pytest.fixture
def nvcc_prints(tmp_path, monkeypatch):
    def install(text):
        nvcc = tmp_path / "bin/nvcc"
        nvcc.parent.mkdir()
        nvcc.write_text(f"#!/bin/sh\necho {text}\n")
        nvcc.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    return install


@pytest.mark.parametrize(("release", "why"), [("11.8", "older than CUDA 12"), ("12.0", "")])
def test_an_old_nvcc_is_left_out(release, why, nvcc_prints, monkeypatch):
    nvcc_prints(f"Cuda compilation tools, release {release}, V{release}.1")
    monkeypatch.setenv("FRONTGI_CUDA", "1")
    assert why in native_build.why_no_cuda() and bool(why) == bool(native_build.why_no_cuda())


@pytest.mark.parametrize(
    ("card", "built"),
    [(None, "compute_90 sm_75 sm_80 sm_90"), ((8, 9), "compute_89 sm_89"), ((12, 0), "compute_90")],
)
def test_cuda_is_built_for_the_visible_cards_or_the_usual_ones(
    card, built, nvcc_prints, monkeypatch
):
    nvcc_prints("compute_75 compute_80 compute_89 compute_90")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(card is not None))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_120"])
    codes = [flag.rpartition("code=")[2] for flag in native_build.architecture_flags()]
    assert sorted(codes) == built.split()
