"""The modules that pickles of earlier releases name, under their former names."""

import sys
from importlib import import_module

_NOW = {
    "clouds": "points.clouds",
    "condensation": "points.condensation",
    "conversion": "capture",
    "fusion": "capture",
    "fusion.scope": "capture.pickles",
    "neighbours": "points.neighbours",
    "periodic": "points.periodic",
    "traversal": "graph.traversal",
}

for _former, _now in _NOW.items():
    sys.modules[f"frontgi_torch.{_former}"] = import_module(f"frontgi_torch.{_now}")
