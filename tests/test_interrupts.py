"""Signal handlers run during a long call, and what they raise ends it.

Left alone, each of these calls would outlast the timeout of `run_python`.
"""

import pytest
from support import run_python

pytestmark = pytest.mark.cpu_only

PRELUDE = """
import os, signal, threading, torch, frontgi_torch as f
x, small = torch.randn(400_000, 128), torch.randn(3000, 128)
expected = f.knn_graph(small, 4)
ring = torch.stack([torch.arange(10**5), torch.arange(10**5).roll(1)])
skewed = torch.tensor([[2.0, 0, 0], [600, 2, 0], [0, 60, 2]])  # many images, and few pairs
class Search(torch.nn.Module):
    def forward(self, x):
        return f.knn_graph(x, 4)
"""

CALLS = """
signal.signal(signal.SIGINT, signal.default_int_handler)
exported, cpus = torch.export.export(Search(), (x,)).module(), os.sched_getaffinity(0)
scripted = torch.jit.script(f.knn_graph)
for call in [
    lambda: f.knn_graph(x, 4),
    lambda: f.radius_graph(x, 1.0),
    lambda: f.select_knn(x.detach().requires_grad_(), 4, method="pca"),
    torch.inference_mode()(lambda: f.select_knn(x, 4)),
    lambda: exported(x),
    lambda: f.pagerank(ring, damping=1 - 1e-12, personalization={0: 1}, max_iter=10**12),
    lambda: f.fps(x),
    lambda: f.periodic_radius_graph(torch.rand(1000, 3) * 2, 1.5, skewed),
    lambda: f.condense(torch.ones(len(x)), x),
    lambda: f.condensation_loss(torch.rand(len(x)), x, torch.arange(len(x))),
    lambda: scripted(x, 4),
]:
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        call()
    except KeyboardInterrupt:
        print("interrupted")
    except RuntimeError as error:  # TorchScript's only type
        print("named" if "KeyboardInterrupt" in str(error) else error)
    assert os.sched_getaffinity(0) == cpus
    assert torch.equal(f.knn_graph(small, 4), expected)
"""


def test_ctrl_c():
    assert run_python(PRELUDE + CALLS).split() == ["interrupted"] * 10 + ["named"]


HANDLER = """
results = []
def handler(*_):
    results.append(torch.equal(f.knn_graph(small, 4), expected))
    if len(results) == 3:
        raise TimeoutError("enough")
    signal.setitimer(signal.ITIMER_REAL, 0.5)
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    f.knn_graph(x, 4)
except TimeoutError as error:
    print(error, *results)
"""


def test_a_handler_may_search_return_or_raise():
    assert run_python(PRELUDE + HANDLER) == "enough True True True\n"
