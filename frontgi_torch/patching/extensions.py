"""Offers torch_scatter and torch_cluster under their own names, where they are not installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from frontgi_torch.patching import torch_cluster, torch_scatter

#: With the modules in them that programs import from.
_PACKAGES = {
    "torch_scatter": (torch_scatter, ["composite", "utils"]),
    "torch_cluster": (torch_cluster, []),
}


def _module(name: str, ours: Any) -> ModuleType:
    def refuse(lacking: str) -> Any:
        raise AttributeError(f"frontgi_torch stands in for {name}, but does not offer '{lacking}'")

    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({each: getattr(ours, each) for each in ours.__all__}, __getattr__=refuse)
    return module


@contextmanager
def _offered(package: str, ours: Any, parts: list[str]) -> Iterator[None]:
    modules = {name: _module(name, ours) for name in (package, *(f"{package}.{p}" for p in parts))}
    vars(modules[package]).update({part: modules[f"{package}.{part}"] for part in parts})
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)


def patches() -> Iterator[Any]:
    for package, (ours, parts) in _PACKAGES.items():
        if package not in sys.modules and find_spec(package) is None:
            yield _offered(package, ours, parts)
