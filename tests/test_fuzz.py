import pytest
from fuzz import run_case

pytestmark = pytest.mark.cpu_only  # the DGL that pip installs has no CUDA


@pytest.mark.parametrize("first_seed", range(0, 1500, 250))
def test_seeded_cases(first_seed):
    for seed in range(first_seed, first_seed + 250):
        run_case(seed)
