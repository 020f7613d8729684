import contextlib
import importlib.util

import pytest
import torch

from frontgi_torch.ops.library import native

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
INSTRUCTION_SETS = native._instruction_sets()[1:]


collect_ignore = [] if importlib.util.find_spec("dgl") else ["test_dgl.py", "test_fuzz.py"]


def pytest_report_header():
    header = f"devices: {', '.join(DEVICES)}; instruction sets: {', '.join(INSTRUCTION_SETS)}"
    return header + "; DGL is not installed, so its tests are left out" * bool(collect_ignore)


def pytest_addoption(parser):
    parser.addoption("--device", choices=DEVICES, help="run only the tests on this device")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        chosen = item.callspec.params
        if chosen["device"] != (config.option.device or chosen["device"]):
            return False
        if chosen["device"] == "cpu":
            return not item.get_closest_marker("cuda_only")
        repeats = (
            chosen.get("isa", INSTRUCTION_SETS[0]) != INSTRUCTION_SETS[0]
            or chosen.get("strategy") == "features"
        )
        return not (repeats or item.get_closest_marker("cpu_only"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, params=DEVICES)
def device(request):
    """Every test runs on every device, which is the default for the tensors that it makes."""
    with contextlib.nullcontext() if request.param == "cpu" else torch.device(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=INSTRUCTION_SETS)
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
