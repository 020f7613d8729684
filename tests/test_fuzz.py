import pytest
from fuzz import run_case
from fuzz_tools import COMPARED

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("pyg", 750),
        ("search", 375),
        ("attention", 300),
        ("more", 300),
        pytest.param("dgl", 375, marks=pytest.mark.needs_dgl),
    ],
)
def test_seeded_cases(kind, count):
    COMPARED.clear()
    for seed in range(count):
        run_case(seed, kind)
    if kind != "search":
        partial = sum(n for what, n in COMPARED.items() if what.startswith(("nothing", "only")))
        assert COMPARED.total() == count and partial < 0.2 * count, COMPARED
        assert COMPARED["gradients in 16 bits"] > 0.05 * count, COMPARED


def test_captured_models(monkeypatch):
    COMPARED.clear()
    monkeypatch.setattr("fuzz_captured.SEEDS_PER_MODEL", 10)
    for seed in range(60):
        run_case(seed, "captured")
    assert COMPARED["a captured call"] >= 40, COMPARED
