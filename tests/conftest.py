import pytest
import torch

from frontgi_torch.ops.library import native


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=native._instruction_sets()[1:])
def isa(request, monkeypatch):
    """Each kernel table that this CPU runs."""
    monkeypatch.setenv("FRONTGI_ISA", request.param)
    return request.param


@pytest.fixture(params=["nodes", "features"])
def strategy(request, monkeypatch):
    monkeypatch.setenv("FRONTGI_STRATEGY", request.param)
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
