"""The planner's cost model: what it predicts, and how to fit it to a machine."""

from frontgi_torch.planning.calibration import calibrate
from frontgi_torch.planning.explain import explain, explain_bfs, explain_pagerank
from frontgi_torch.planning.explanation import Explanation, Plan, Step
from frontgi_torch.planning.machine import Machine

__all__ = [
    "Explanation",
    "Machine",
    "Plan",
    "Step",
    "calibrate",
    "explain",
    "explain_bfs",
    "explain_pagerank",
]
