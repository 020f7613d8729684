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


@pytest.mark.parametrize(("release", "why"), [("11.8", "older than CUDA 12"), ("12.0", "")])
def test_an_old_nvcc_is_left_out(release, why, tmp_path, monkeypatch):
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(f"#!/bin/sh\necho Cuda compilation tools, release {release}, V{release}.1\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("FRONTGI_CUDA", "1")
    assert why in native_build.why_no_cuda() and bool(why) == bool(native_build.why_no_cuda())


@pytest.mark.parametrize(("card", "built"), [(None, ["75", "80", "90"]), ((8, 9), ["89"])])
def test_cuda_is_built_for_the_visible_cards_or_the_usual_ones(card, built, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(card is not None))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_120"])
    codes = [flag.rpartition("code=")[2] for flag in native_build.architecture_flags()]
    assert sorted(codes) == [f"compute_{built[-1]}", *(f"sm_{each}" for each in built)]
