"""A CPU as the cost model sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from frontgi_torch.ops.core.library import native

#: Each term of the model, with the heading that it is shown under.
HEADINGS: dict[str, str] = dict(label.split(":") for label in native._cost_terms())


def prices_in_use() -> dict[str, float]:
    return dict(zip(HEADINGS, native._prices(), strict=True))


@dataclass(frozen=True)
class Machine:
    """``domains`` groups of ``cores`` cores, each group sharing ``cache_mib`` of last-level cache.

    Its cores are taken to be like this machine's, unless the other fields say otherwise. ``prices``
    gives the nanoseconds of each term of the model.
    """

    domains: int
    cores: int
    cache_mib: float
    core_cache_kib: float = field(default_factory=lambda: native._this_machine()[3] / 2**10)
    vector_bytes: int = field(default_factory=lambda: native._this_machine()[4])
    prices: Mapping[str, float] = field(default_factory=prices_in_use, repr=False, hash=False)

    def __post_init__(self) -> None:
        for name in ("domains", "cores", "cache_mib", "core_cache_kib", "vector_bytes"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, but it is {getattr(self, name)}")
        if self.prices.keys() != HEADINGS.keys():
            raise ValueError(f"prices must have exactly these terms: {', '.join(HEADINGS)}")

    @staticmethod
    def this() -> "Machine":
        """What the calling thread may use now: torch's threads, on the domains that it may run in."""
        domains, threads, cache_bytes, _, _ = native._this_machine()
        cores = threads / domains if threads % domains else threads // domains
        return Machine(domains, cores, cache_bytes / 2**20)

    def native_form(self) -> tuple[list[int], Tensor]:
        sizes = (self.cache_mib * 2**20, self.core_cache_kib * 2**10, self.vector_bytes)
        prices = [self.prices[term] for term in HEADINGS]
        return (
            [round(value) for value in (self.domains, self.domains * self.cores, *sizes)],
            torch.tensor(prices, dtype=torch.float64, device="cpu"),
        )

    def __str__(self) -> str:
        domains = f"{self.domains} domain{'s' * (self.domains > 1)}"
        return (
            f"{domains} of {self.cores:g} core{'s' * (self.cores > 1)} and {self.cache_mib:g} MiB"
        )
