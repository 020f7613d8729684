"""The examples and the benchmark, run as a user runs them, on small generated data."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.cpu_only


def run(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_demo():
    assert run("examples/demo.py", "--nodes", 500).count("Conv") == 4


def test_cora_example_learns_planted_classes(tmp_path):
    y, split = torch.arange(300) % 3, torch.arange(300) // 100
    source = torch.randint(300, (3000,))
    edge_index = torch.stack([source, (source + 3 * torch.randint(100, (3000,))) % 300])
    masks = {f"{name}_mask": split == index for index, name in enumerate(["train", "val", "test"])}
    np.savez(
        tmp_path / "planted.npz",
        x=torch.eye(3)[y] + 2 * torch.rand(300, 3),
        y=y,
        edge_index=edge_index,
        **masks,
    )
    accuracy = run("examples/train_cora.py", "--npz", tmp_path / "planted.npz").split()[-1]
    assert float(accuracy.rstrip("%")) > 90


@pytest.mark.parametrize(
    ("suite", "options", "column"),
    [
        ("layers", ["--only", "social", "--widths", 16], "speed-up"),
        ("threads", ["--only", "social"], "scaling"),
    ],
)
def test_benchmark_smoke_run(tmp_path, suite, options, column):
    run(
        "-m",
        "benchmarks",
        suite,
        *options,
        "--scale",
        0.01,
        "--seconds",
        0,
        "--out",
        tmp_path / "run",
    )
    rows = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert rows
    assert all(row[column] > 0 for row in rows)
    assert column in (tmp_path / "run.md").read_text()
    assert (tmp_path / "run.png").stat().st_size > 0
