"""What the pickles of 0.2.0 name, whose converted models had classes of their own."""

import copyreg
from typing import Any

from frontgi_torch.capture.instances import Options, rebuilt


def new_scoped(cls: type, *arguments: Any) -> Any:
    return rebuilt(copyreg.__newobj__, (cls, *arguments), Options(), True)  # type: ignore[attr-defined]
