"""Makes ``help()`` on a drop-in show the arguments of the class that it replaces."""

from collections.abc import Iterable
from inspect import cleandoc
from typing import Any

_CONTRACT = """\
It has the arguments, state_dict and results of {library}'s class. Where a hook or an unusual option needs
{library}'s own code, it runs that code; frontgi_torch.conversion_report(model) says when and why.

{library} describes its class as follows."""


def add_peers_help(values: Iterable[Any], package: str, library: str) -> None:
    for cls in values:
        if isinstance(cls, type) and cls.__module__.startswith("frontgi_torch."):
            is_peer = (base for base in cls.__mro__ if base.__module__.startswith(f"{package}."))
            peer = next((base for base in is_peer if base.__name__ == cls.__name__), None)
            if cls.__doc__ and peer is not None and peer.__doc__:
                parts = cls.__doc__, _CONTRACT.format(library=library), peer.__doc__
                cls.__doc__ = "\n\n".join(map(cleandoc, parts))
