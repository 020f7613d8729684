import pytest
from fuzz import run_case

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
    for seed in range(count):
        run_case(seed, kind)
