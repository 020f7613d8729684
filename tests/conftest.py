import contextlib
import importlib.util
import sys
import zlib

import pytest
import torch
from brute_force import brute_edges
from torch.utils._pytree import tree_leaves

from frontgi_torch.functional.epilogues import LEAST, LEAST_ON_GPU
from frontgi_torch.ops.core.library import native

INSTRUCTION_SETS = native._instruction_sets()[1:]


def pytest_report_header():
    devices = "cpu, cuda" if torch.cuda.is_available() else "cpu"
    return f"devices: {devices}; instruction sets: {', '.join(INSTRUCTION_SETS)}"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "emulated"],
        help="run only the tests on this device; `make test-emulated` sets up the last",
    )
    parser.addoption("--all", action="store_true", help="run every slow case, and not a sample")
    parser.addoption("--share", type=int, default=1, metavar="N", help="run one test in about N")


def pytest_generate_tests(metafunc):
    """Without a GPU, the tests that need one are skipped, and the others run on the CPU alone."""
    needs = metafunc.definition.get_closest_marker
    if needs("cuda_only"):
        skip = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        devices = [pytest.param("cuda", marks=skip)]
    elif needs("cpu_only"):
        devices = ["cpu"]
    elif metafunc.config.option.device == "emulated":
        devices = ["emulated"]
    else:
        devices = ["cpu"] + ["cuda"] * torch.cuda.is_available()
    metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        chosen = item.callspec.params
        repeats = (
            chosen.get("isa", INSTRUCTION_SETS[0]) != INSTRUCTION_SETS[0]
            or chosen.get("strategy") == "features"
        )
        # The DGL that pip installs has no CUDA, and crashes under the emulation's sanitizer.
        pointless = chosen["device"] != "cpu" and (repeats or item.get_closest_marker("needs_dgl"))
        number, sampled = (
            zlib.crc32(item.nodeid.encode()),
            3 if item.get_closest_marker("sampled") else 1,
        )
        return (
            config.option.device in (None, chosen["device"])
            and not pointless
            and (config.option.all or number % sampled == 0)
            and number % config.option.share == 0
        )

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_dgl") and not importlib.util.find_spec("dgl"):
        pytest.skip("needs DGL")


TOO_LARGE = "is too large to emulate"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """TorchScript turns a skip into an error."""
    try:
        return (yield)
    except RuntimeError as error:
        if TOO_LARGE in str(error):
            pytest.skip(TOO_LARGE)
        raise


def skip_if_large(op, args):
    is_search = op.overloadpacket in (native.select_knn, native.neighbour_edges)
    size = max(value.numel() for value in tree_leaves(args) if isinstance(value, torch.Tensor))
    if size > 1_000_000 or (is_search and args[0].dim() and len(args[0]) > 1500):
        pytest.skip(TOO_LARGE)


@pytest.fixture(autouse=True)
def device(request):
    """Every test runs on every device, which is the default for the tensors that it makes."""
    if request.param != "emulated":
        with contextlib.nullcontext() if request.param == "cpu" else torch.device(request.param):
            yield request.param
        return
    import emulation

    with emulation.emulated(skip_if_large):
        yield "cpu"
    assert "assertion" not in emulation.take_events(), "on a GPU, every later test would fail"


@pytest.fixture(autouse=True, scope="session")
def ordinary_layers_come_first():
    """In PyG, a class whose first layer has an unusual aggregator can never multiply by adj_t."""
    for library in filter(None, map(sys.modules.get, ["torch_geometric.nn", "frontgi_torch.nn"])):
        library.GINConv(torch.nn.Identity())
        for name in ("GCNConv", "GraphConv", "SAGEConv", "SGConv"):
            getattr(library, name)(1, 1)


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


@pytest.fixture
def reference_search(monkeypatch):
    """Stands where pyg-lib's operator would, since pip cannot install that."""

    def knn(x, y, ptr_x, ptr_y, k, cosine, num_workers):
        batch, query_batch = (
            None if ptr is None else torch.repeat_interleave(ptr.diff()) for ptr in (ptr_x, ptr_y)
        )
        return brute_edges(x, k, queries=y, batch=batch, query_batch=query_batch)

    monkeypatch.setattr("torch_geometric.typing.WITH_KNN", True)
    monkeypatch.setattr(torch.ops.pyg, "knn", knn, raising=False)


@pytest.fixture
def no_size_is_too_small(monkeypatch):
    """Small tensors then take the kernels that only large ones otherwise do."""
    monkeypatch.setattr("frontgi_torch.functional.epilogues.LEAST", dict.fromkeys(LEAST, 1))
    monkeypatch.setattr(
        "frontgi_torch.functional.epilogues.LEAST_ON_GPU", dict.fromkeys(LEAST_ON_GPU, 1)
    )
    monkeypatch.setattr("frontgi_torch.functional.layers.LEAST_PADDED", 1)
    monkeypatch.setattr("frontgi_torch.graph.shared.LEAST_EDGES_WORTH_A_WAIT", 1)


@pytest.fixture
def captures(request):
    """A capture takes about a second, so each test takes one of its cases, by its own number."""
    return lambda cases, number: (
        cases if request.config.option.all else [cases[number % len(cases)]]
    )
