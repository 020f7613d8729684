"""What the planner would do and why, as values and as text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from frontgi_torch.planning.machine import HEADINGS, Machine


@dataclass(frozen=True)
class Plan:
    strategy: str  # "nodes" or "features"
    slice_width: int
    threads: int
    scratch_bytes: int
    counts: dict[str, float]  # of each term of the model, on the busiest thread
    parts: dict[str, float]  # milliseconds, by heading

    @property
    def ms(self) -> float:
        return sum(self.parts.values())

    def __str__(self) -> str:
        slices = f", in slices of {self.slice_width} columns" * (self.strategy == "features")
        return f"by {self.strategy}{slices}, on {self.threads} thread{'s' * (self.threads > 1)}"


def read_plans(table: Sequence[float], machine: Machine) -> list[Plan]:
    """From the native planner's rows."""
    plans, length = [], 4 + len(HEADINGS)
    for first in range(0, len(table), length):
        sliced, width, threads, scratch, *values = table[first : first + length]
        counts, parts = dict(zip(HEADINGS, values, strict=True)), dict[str, float]()
        for term, heading in HEADINGS.items():
            parts[heading] = parts.get(heading, 0) + counts[term] * machine.prices[term] / 1e6
        strategy = "features" if sliced else "nodes"
        plans.append(Plan(strategy, int(width), int(threads), int(scratch), counts, parts))
    return plans


def _ms(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"


@dataclass(frozen=True)
class Step:
    """One operator's call."""

    name: str
    plan: Plan
    alternatives: Sequence[Plan]
    output_bytes: int

    @property
    def reason(self) -> str:
        if not self.alternatives:
            return "there is no other plan"
        # The nearest plan of another kind says more than a slightly different slice.
        kind = (self.plan.strategy, self.plan.threads)
        rival = min(self.alternatives, key=lambda p: ((p.strategy, p.threads) == kind, p.ms))
        if rival.ms < self.plan.ms:
            return f"it is forced or nearly as fast: {rival} would take {_ms(rival.ms)}"
        worst = max(
            rival.parts, key=lambda heading: rival.parts[heading] - self.plan.parts[heading]
        )
        loss = rival.parts[worst] - self.plan.parts[worst]
        return f"{rival} would take {_ms(rival.ms)}, with {_ms(loss)} more on {worst}"

    def __str__(self) -> str:
        shares = [
            f"{heading} {ms / self.plan.ms:.0%}"
            for heading, ms in Counter(self.plan.parts).most_common()
            if ms >= 0.01 * self.plan.ms > 0
        ]
        lines = [f"{self.name}: {self.plan}", f"time:   {_ms(self.plan.ms)} ({', '.join(shares)})"]
        return "\n    ".join(lines + [f"reason: {self.reason}"] * bool(self.alternatives))


@dataclass(frozen=True, repr=False)
class Explanation:
    title: str
    machine: Machine
    steps: Sequence[Step]

    @property
    def plan(self) -> Plan:
        """Of the longest step."""
        return max(self.steps, key=lambda step: step.plan.ms).plan

    @property
    def ms(self) -> float:
        return sum(step.plan.ms for step in self.steps)

    @property
    def peak_bytes(self) -> int:
        """Beyond the inputs. A step's output lives until the next step ends."""
        held = [0] + [step.output_bytes for step in self.steps]
        return max(
            before + step.output_bytes + step.plan.scratch_bytes
            for before, step in zip(held, self.steps, strict=False)
        )

    def __repr__(self) -> str:
        total = f"predicted: {_ms(self.ms)} and {self.peak_bytes / 2**20:,.1f} MiB"
        return "\n  ".join([f"{self.title}, on {self.machine}", *map(str, self.steps), total])
