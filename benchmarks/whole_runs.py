"""Whole training runs with the default ``convert``, capture included, against the stock model."""

import copy
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

import frontgi_torch
from benchmarks.cases import CASES
from benchmarks.models import step_of
from benchmarks.peers import use_our_dropout

RUNS = [
    ("hiv32-gin", 64),
    ("hiv32-gcn", 64),
    ("hiv32-gin", 3000),
    ("hiv32-gcn", 3000),
    ("cora-gcn", 200),
]


def speed_up(name: str, steps: int, options: Namespace) -> float:
    """The two models take their steps in turn, so that a busy machine slows both."""
    work = CASES[name].make(options)
    stock, batches = work.model(0.5), [forms["edge_index"] for forms in (work.forms, *work.others)]
    step_of(warm := copy.deepcopy(stock), warm, work, batches, True)()
    models, seconds = [stock, frontgi_torch.convert(copy.deepcopy(stock))], [0.0, 0.0]
    sides = [step_of(model, model, work, batches, True) for model in models]
    for _ in range(steps // len(batches)):
        for index, side in enumerate(sides):
            use_our_dropout(index == 1)
            start = time.perf_counter()
            side()
            seconds[index] += time.perf_counter() - start
    return seconds[0] / seconds[1]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with hiv.npz and cora.npz"
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    for name, steps in RUNS:
        print(
            f"{name}, {steps} steps: {speed_up(name, steps, options):.2f} times as fast", flush=True
        )


if __name__ == "__main__":
    main()
