"""The examples and the benchmark, run as a user runs them, on small generated data."""

import json
import re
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
    rows = run("examples/demo.py", "--nodes", 500).splitlines()[-3:]
    assert [row.split()[0] for row in rows] == ["GCN", "GraphSAGE", "GIN"]


@pytest.mark.parametrize(
    ("example", "least"),
    [
        ("train_cora.py", 90),
        ("train_cora.py --model gat", 90),
        ("sampled_nodes.py", 90),
        ("sampled_links.py", 70),
    ],
)
def test_cora_examples_learn_planted_classes(example, least, tmp_path):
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
    accuracy = run(*f"examples/{example}".split(), "--npz", tmp_path / "planted.npz").split()[-1]
    assert float(accuracy.rstrip("%")) > least


SMOKE_RUNS = [
    ("layers", ["--only", "social", "--widths", 16], "speed-up"),
    (
        "models",
        [
            "--only",
            "deezer-hetero",
            "hiv32-gin",
            "hiv-loading",
            "dblp-sampling",
            "--no-compile",
            "--modes",
            "training",
        ],
        "speed-up",
    ),
    ("attention", ["--only", "power-law", "--shapes", "2x4"], "speed-up"),
    ("threads", ["--only", "social"], "scaling"),
    ("blocks", ["--only", "social"], "speed-up"),
    ("knn", ["--only", "normal-4", "clouds-64"], "speed-up"),
    ("gravnet", [], "speed-up"),
    (
        "clouds",
        ["--only", "fps-bunny", "periodic-small", "loss-close", "dgcnn-example"],
        "speed-up",
    ),
    ("traversal", ["--only", "social"], "speed-up"),
    ("planner", ["--only", "social", "--widths", 32], "measured ms"),
    ("caches", ["--only", "social"], "dynamic M"),
    ("scale", ["--ranks", 2], "seconds"),
    ("ablation", ["--only", "social", "normal-4"], "speed-up"),
    ("growth", ["--only", "star", "line"], "time ratio"),
]


def test_benchmark_smoke_runs(tmp_path):
    """In one process, since importing the peers and measuring the machine take the most time."""
    quick = ["--scale", 0.01, "--seconds", 0]
    calls = [
        [suite, *map(str, [*options, *quick, "--out", tmp_path / suite])]
        for suite, options, _ in SMOKE_RUNS
    ]
    run("-c", f"from benchmarks.__main__ import main\nfor call in {calls}: main(call)")
    for suite, _, column in SMOKE_RUNS:
        rows = json.loads((tmp_path / f"{suite}.json").read_text())["rows"]
        assert rows and all(row[column] > 0 for row in rows), suite
        assert column in (tmp_path / f"{suite}.md").read_text()
        assert (tmp_path / f"{suite}.png").stat().st_size > 0


def test_swap_example():
    assert "convs.0: SAGEConv: swapped" in run("examples/swap_pyg.py")


def test_dgl_sampling_example_learns():
    assert float(run("examples/dgl_sampling.py").split()[-1].rstrip("%")) > 80


def test_distributed_example_learns():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    printed = run(*launcher, "--nproc-per-node", 2, "examples/distributed.py")
    assert float(printed.split()[-1].rstrip("%")) > 90


def test_gravnet_example_learns_and_plots(tmp_path):
    printed = run("examples/train_gravnet.py", "--steps", 40, "--plot", tmp_path / "plot.png")
    losses = [float(line.split()[-1]) for line in printed.splitlines() if "loss" in line]
    assert losses[-1] < 0.8 * losses[0]
    assert int(re.search(r"reconstructed (\d+) of 150", printed)[1]) > 0
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_pointnet_example_learns():
    assert float(run("examples/pointnet2.py", "--steps", 120).split()[-1].rstrip("%")) > 70


def test_the_periodic_examples_forces_match_finite_differences():
    assert float(run("examples/periodic_potential.py").split()[-1]) < 1e-6


def test_an_exported_model_runs_from_cpp_without_python(tmp_path):
    expected = run("examples/export.py", tmp_path).splitlines()[-1]
    prefix = run("-m", "frontgi_torch", "--cmake-prefix").strip()
    run("-m", "cmake", "-S", "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("-m", "cmake", "--build", tmp_path)
    assert "python" not in "".join(
        line.split()[0]
        for line in subprocess.check_output(["ldd", tmp_path / "run_model"], text=True).splitlines()
    )
    for name in ("scripted.pt", "compiled.pt2"):
        printed = subprocess.check_output([tmp_path / "run_model", tmp_path / name], text=True)
        last_digit = pytest.approx([*map(float, expected.split())], abs=1.5e-5)
        assert [*map(float, printed.split())] == last_digit


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if "```python" in page.read_text()
    ],
    ids=lambda page: page.name,
)
def test_the_manuals_samples_run(page, tmp_path):
    """A page's samples are one program."""
    samples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    (tmp_path / "samples.py").write_text(
        "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *samples, "print('done')"])
    )
    assert run(tmp_path / "samples.py").endswith("done\n")
