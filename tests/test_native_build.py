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
