"""``convert``, and how a converted model comes to run as one program.

A call begins in ``instances``, and ``guard`` decides whether it is eager. ``reading`` has Dynamo read
the model, ``passes`` rewrite what it found, and ``program`` runs that. For small inputs, ``lowering``
traces both directions into operators, and ``script`` makes each one native call.
"""

from frontgi_torch.capture.convert import convert
from frontgi_torch.capture.report import Entry, conversion_report

__all__ = ["Entry", "conversion_report", "convert"]
