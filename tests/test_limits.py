"""Past a limit, or where the result cannot fit, the refusal comes before any work."""

import pytest
import torch
from support import run_python

from frontgi_torch import knn
from frontgi_torch.ops.core.native_calls import wrap_kernel

pytestmark = pytest.mark.cpu_only

NO_MEMORY = "DefaultCPUAllocator: can't allocate memory"

PROGRAM = """
import resource, torch, frontgi_torch as f
from benchmarks.measure import proc_bytes
from frontgi_torch import ops
from frontgi_torch.nn import GCNConv, GravNetConv, SAGEConv
one, edge, LIMIT = torch.ones(1, 1), torch.zeros(2, 1, dtype=torch.long), 2**31 - 2
points, wide, gravnet = torch.randn(100_000, 3), GCNConv(3, 10_000), GravNetConv(3, 3, 3, 3, k=50_000)
wide(points[:2000], edge)  # threads and their stacks come before the cap
cap = proc_bytes("/proc/self/status", "VmSize") + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resident = proc_bytes("/proc/self/status", "VmHWM")
for call in [
    lambda: f.Graph.from_edge_index(edge, LIMIT + 1),
    lambda: f.Graph.from_edge_index(edge.expand(2, LIMIT + 1), 1),
    lambda: f.aggregate(one.expand(LIMIT + 1, 1), edge),
    lambda: f.aggregate(one.expand(1, LIMIT + 1), edge),
    lambda: f.bfs(edge, 0, LIMIT + 1),
    lambda: f.select_knn(points, LIMIT + 1),
    lambda: f.select_knn(one.expand(LIMIT + 1, 1), 1),
    lambda: f.select_knn(one.expand(1, LIMIT + 1), 1),
    lambda: f.Graph.from_edge_index(edge + LIMIT - 1),
    lambda: f.pagerank(edge, LIMIT),
    lambda: f.aggregate(points, edge, num_targets=10**9),
    lambda: wide(points, edge),
    lambda: f.select_knn(points, 50_000),
    lambda: f.knn_graph(points, 50_000),
    lambda: gravnet(points),
    lambda: torch.ops.frontgi.weight_gradient(one.expand(2, 10**5), one.expand(2, 10**5)),
]:
    try:
        call()
    except (ValueError, RuntimeError) as error:
        print(error)
print(proc_bytes("/proc/self/status", "VmHWM") - resident)
print(wide(points[:9], edge).shape[0])
"""


def test_refusals_under_a_cap_on_memory():
    *messages, grown, rows_afterwards = run_python(PROGRAM).splitlines()
    assert len(messages) == 16
    assert all("the limit is 2147483646" in message for message in messages[:8])
    assert all(message.startswith(NO_MEMORY) for message in messages[8:])
    assert int(grown) < 2**26
    assert rows_afterwards == "9"


SEARCHES = """
import resource, torch, frontgi_torch as f
from benchmarks.measure import proc_bytes
x, wide, batch = torch.rand(100_000, 3), torch.rand(100_000, 64), torch.arange(100_000) % 2
f.knn_graph(x, 9)  # threads and their stacks come before the cap
cap = proc_bytes("/proc/self/status", "VmSize") + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resident = proc_bytes("/proc/self/status", "VmHWM")
for call in [
    lambda: f.radius_graph(x, 9.0, max_num_neighbors=10**6),
    lambda: f.radius_graph(x, 0.2, max_num_neighbors=10**6),
    lambda: f.radius(x, x, 9.0, batch, batch, 1000),
    lambda: f.radius_graph(wide, 9.0, max_num_neighbors=10**6, keep="nearest"),
    lambda: f.knn_graph(x, 1000, batch),
]:
    try:
        call()
    except RuntimeError as error:
        print(error)
print(proc_bytes("/proc/self/status", "VmHWM") - resident)
print(f.radius_graph(x[:5000], 9.0, max_num_neighbors=10**6).size(1))  # three quarters of the room
"""


def test_a_search_is_refused_before_its_result_is_written_unless_it_fits():
    *messages, grown, edges = run_python(SEARCHES).splitlines()
    assert [message.startswith(NO_MEMORY) for message in messages] == [True] * 5
    # The searches take about 2**27 bytes of their own. A result would have filled all 2**29.
    assert int(grown) < 2**28
    assert int(edges) == 5000 * 4999


def test_a_search_for_more_edges_than_the_limit():
    """Whichever it meets first, on this machine."""
    x = torch.rand(1_000_000, 2)
    with pytest.raises((ValueError, RuntimeError), match=f"the limit is 2147483646|{NO_MEMORY}"):
        knn(x, x, 10**6)


CONTAINER = """
import resource, torch, frontgi_torch as f
from benchmarks.measure import proc_bytes
torch.set_num_threads(1)
x, batch = torch.zeros(10**7, 1), torch.arange(10**7)
cap = proc_bytes("/proc/self/status", "VmSize") + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    f.knn(x, x[:1], 1, batch, batch[:1])  # the list of groups outgrows the cap
except RuntimeError as error:
    print(error)
"""


def test_a_container_that_cannot_grow():
    assert run_python(CONTAINER) == f"{NO_MEMORY}: you tried to allocate scratch space\n"


@pytest.mark.parametrize(
    ("text", "error"),
    [("CUDA out of memory. Tried to allocate 9", torch.OutOfMemoryError), ("other", RuntimeError)],
)
def test_no_memory_on_cuda_has_torchs_type(text, error):
    def fail(x):
        raise RuntimeError(text)

    registry = torch.library.Library("frontgi_test", "FRAGMENT")
    name = registry.define(f"{error.__name__}(Tensor x) -> Tensor")
    registry.impl(name, fail, "CPU")
    op = getattr(torch.ops.frontgi_test, name).default
    wrap_kernel(op, registry=registry)
    with torch.inference_mode(), pytest.raises(error, match=text) as raised:
        op(torch.ones(1))
    assert (raised.type, raised.value.args) == (error, (text,))
