"""The script that checks a GPU, and the check that it runs, as far as they go without one."""

import json
import os
import subprocess
import sys
import tarfile

import pytest
import torch
from support import ROOT, public_operators

from benchmarks import gpu_targets
from frontgi_torch import self_check
from frontgi_torch.ops.core.rules import DECOMPOSITIONS


def test_the_self_check_reaches_every_operator(device):
    faults = self_check.check(torch.device(device, 0) if device == "cuda" else torch.device(device))
    assert faults == {name.removeprefix("frontgi::"): set() for name in public_operators()}


@pytest.mark.cpu_only
def test_the_self_check_names_a_wrong_operator(monkeypatch, capsys):
    right = DECOMPOSITIONS["weight_gradient"]
    monkeypatch.setitem(DECOMPOSITIONS, "weight_gradient", lambda *args: 1.01 * right(*args))
    assert not self_check.check_every_device()
    assert "weight_gradient is off by" in capsys.readouterr().out


def run_script(tmp_path, programs, *arguments):
    """With these shell lines standing in for the programs that need a GPU."""
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "OUT": str(tmp_path)}
    done = subprocess.run([ROOT / "scripts/check_gpu.sh", *arguments], env=environment)
    return done.returncode, (tmp_path / "summary.txt").read_text()


@pytest.mark.cpu_only
def test_a_failed_step_stops_no_other(tmp_path):
    python = (
        f'case $1 in tests/*) echo wrong sum; exit 1;; bench*) exec {sys.executable} "$@";; esac'
    )
    code, summary = run_script(tmp_path, {"python3": python}, "--quick", "cases", "knn")
    assert code == 1
    assert [line.split()[-1] for line in summary.splitlines()[:3]] == ["FAILED", "sum", "passed"]
    assert summary.count("not measured") == len(gpu_targets.TARGETS)
    with tarfile.open(tmp_path / "gpu-check.tar.gz") as archive:
        assert {"./cases.log", "./knn.log", "./summary.txt"} <= set(archive.getnames())


@pytest.mark.cpu_only
def test_a_sanitizer_that_refuses_the_device_is_no_failure(tmp_path):
    code, summary = run_script(tmp_path, {"compute-sanitizer": "exit 1"}, "memcheck")
    assert code == 0
    assert "the sanitizer refuses this device" in summary


@pytest.mark.cpu_only
@pytest.mark.parametrize(("gpu", "expected"), [("a card", "1.50, MISSED"), (None, "not measured")])
def test_targets_are_judged_only_by_a_gpus_figures(tmp_path, gpu, expected):
    rows = [gpu_targets.large_steps("float32") | {"speed-up": ratio} for ratio in (1.0, 2.25)]
    (tmp_path / "models.json").write_text(json.dumps({"machine": {"gpu": gpu}, "rows": rows}))
    assert gpu_targets.verdict(gpu_targets.TARGETS[2], tmp_path).startswith(expected)
