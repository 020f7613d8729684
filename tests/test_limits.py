"""Past a limit, or where the result cannot fit, the refusal comes before any work."""

import pytest
from support import run_python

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
