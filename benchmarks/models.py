"""Whole training steps and whole inference of stock models, before and after ``convert``."""

import copy
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map
from tqdm import tqdm

import frontgi_torch
from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.epochs import EPOCHS
from benchmarks.measure import best_times, timed, timed_with_peak
from benchmarks.peers import has_dgl, use_our_dropout
from benchmarks.workloads import Workload

#: With each one's dropout rate.
MODES = {"training": 0.5, "no-dropout": 0.0, "inference": 0.5}
PRECISIONS = ["float32", "tf32", "autocast"]
#: The kinds of input whose models are not GCN, SAGE, GIN or SGC.
APART = ("attention", "more layers", "one molecule", "any message", "patched", "with loading")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--modes", nargs="+", choices=list(MODES), default=list(MODES))
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        default=PRECISIONS[:1],
        help="autocast is to bfloat16",
    )
    parser.add_argument("--eager", action="store_true", help="also time ours with capture=False")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave torch.compile out of the peers"
    )


def in_precision(run: Any, precision: str, device: str) -> Callable[..., Any]:
    """TF32 is a setting of the process, which backward must see too."""
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    return torch.autocast(device, torch.bfloat16)(run) if precision == "autocast" else run


def converted(model: nn.Module, work: Workload, capture: bool) -> Callable[..., Any]:
    """The patch is on only while our side runs."""
    frontgi_torch.convert(model, capture=capture)

    def patched(*arguments: Any) -> Any:
        with frontgi_torch.patch():
            return model(*arguments)

    return patched if work.is_patched else model


def step_of(
    model: nn.Module, run: Any, work: Workload, batches: list[Any], trains: bool
) -> Callable[[], Any]:
    """A step on each batch. A loader gives a new ``edge_index`` each time, and so does this."""
    model.train(trains)
    optimiser, labels = torch.optim.Adam(model.parameters(), lr=1e-3), {}

    def step(arguments: Any) -> Any:
        if len(batches) > 1 and arguments[1].layout == torch.strided:
            arguments = (arguments[0], arguments[1].clone(), *arguments[2:])
        if not trains:
            return run(*arguments)
        optimiser.zero_grad()
        logits = work.logits(run(*arguments))
        if len(logits) not in labels:
            labels[len(logits)] = torch.arange(len(logits), device=logits.device) % logits.size(1)
        F.cross_entropy(logits.float(), labels[len(logits)]).backward()
        return optimiser.step()

    return torch.set_grad_enabled(trains)(lambda: [*map(step, batches)])


def require_agreement(name: str, work: Workload, forms: dict[str, Any], device: str) -> None:
    """Of the outputs and gradients of a training step without dropout, and of inference."""
    stock = work.model(0.0).to(device)
    torch.set_float32_matmul_precision("highest")

    def outcome(arguments: Any, is_ours: bool = False) -> torch.Tensor:
        model = copy.deepcopy(stock)
        run = converted(model, work, True) if is_ours else model
        logits = work.logits(run(*arguments))
        grads = torch.autograd.grad(
            logits.square().mean(), [*model.parameters()], materialize_grads=True
        )
        with torch.no_grad():
            model.eval()
            inferred = work.logits(run(*arguments))
        parts = [logits.detach(), torch.cat([grad.flatten() for grad in grads]), inferred]
        return torch.cat([part.flatten() / part.norm() for part in parts])

    ours = outcome(next(iter(forms.values())), True)
    for form, arguments in forms.items():
        # A ReLU that rounds the other way changes a gradient by more than rounding.
        if not (error := (outcome(arguments) - ours).norm()) < 2e-2:
            raise AssertionError(f"{name}: ours differs from the peer on {form} by {error:.1e}")


def step_times(steps: dict[str, Callable[[], Any]], options: Namespace) -> dict[str, float]:
    """In milliseconds. Only our sides get our dropout kernel."""

    def prepare(name: str) -> None:
        use_our_dropout("ours" in name)

    first_seconds = {}
    for name, step in steps.items():
        prepare(name)
        first_seconds[name] = timed(step, options.device)[0]
    return best_times(steps, first_seconds, options.seconds, options.device, prepare)


def run_case(
    work: Workload, forms: dict[str, Any], mode: str, precision: str, options: Namespace
) -> dict[str, Any]:
    stock, first = work.model(MODES[mode]).to(options.device), next(iter(forms))
    batches = [forms, *tree_map(lambda part: part.to(options.device), work.others)]

    torch.compiler.reset()

    def side(
        form: str, prepare: Callable[[nn.Module], Any] = lambda model: model
    ) -> Callable[[], Any]:
        model = copy.deepcopy(stock)
        run = in_precision(prepare(model), precision, options.device)
        step = step_of(model, run, work, [batch[form] for batch in batches], mode != "inference")
        step()  # makes the optimiser's state and any cache
        return step

    steps = {"ours": side(first, partial(converted, work=work, capture=True)), first: side(first)}
    if options.eager:
        steps["ours eagerly"] = side(first, partial(converted, work=work, capture=False))
    others = {form: partial(side, form) for form in forms if form != first}
    if first == "edge_index" and not options.no_compile:  # it cannot trace a CSR matrix or DGL
        others["compiled"] = partial(side, first, partial(torch.compile, dynamic=len(batches) > 1))
    for name, make in others.items():
        try:
            steps[name] = make()
        except RuntimeError as error:  # as PyG on CSR does under autocast
            print(f"skipped: the peer '{name}', which raises {str(error)[:200]!r}", file=sys.stderr)
    leanest = [form for form in forms if form in steps][-1]
    ours, leanest = (timed_with_peak(steps[name], options.device)[2] for name in ("ours", leanest))
    times = {name: ms / len(batches) for name, ms in step_times(steps, options).items()}

    peer = min((name for name in times if "ours" not in name), key=times.__getitem__)
    return {f"{name} ms": ms for name, ms in times.items()} | {
        "speed-up": times[peer] / times["ours"],
        "ours MiB": ours / 2**20,
        "peer MiB": leanest / 2**20,
    }


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    usual = [
        name for name, case in CASES.items() if case.style != "GPU" or options.device == "cuda"
    ]
    chosen = {name: case for name, case in CASES.items() if name in (options.only or usual)}
    if not has_dgl(options.device):  # it also draws the samples
        chosen = {
            name: case
            for name, case in chosen.items()
            if case.style != "DGL" and case.kind != "sampled"
        }
    for name, case in (progress := tqdm(chosen.items(), unit="model")):
        progress.set_description(name)
        work = case.make(options)
        forms = tree_map(lambda part: part.to(options.device), work.forms)
        require_agreement(name, work, forms, options.device)
        for mode, precision in product(options.modes, options.precisions):
            about = {"case": name, "input": case.kind, "model": case.family, "style": case.style}
            about |= {"mode": mode, "precision": precision}
            yield about | run_case(work, forms, mode, precision, options)
    yield from run_epochs(options)


def run_epochs(options: Namespace) -> Iterator[dict[str, Any]]:
    for name, (make, needs_dgl) in EPOCHS.items():
        is_wanted = name in (options.only or EPOCHS) and options.device == "cpu"
        if is_wanted and (not needs_dgl or has_dgl("cpu")):
            sides = make(options)
            [side() for side in sides.values()]
            times = step_times(sides, options)
            peer = min(ms for side, ms in times.items() if side != "ours")
            about = {"case": name, "input": "with loading", "mode": "epoch", "precision": "float32"}
            yield (
                about
                | {f"{side} ms": ms for side, ms in times.items()}
                | {"speed-up": peer / times["ours"]}
            )


def summary(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The lines without an input are over the GCN, SAGE, GIN and SGC models."""
    summing = [row for row in rows if row["input"] not in APART]
    table = report.speed_ups(rows, ["mode", "precision", "input"]) + report.speed_ups(
        summing, ["mode", "precision"]
    )
    for line in table:
        large = [
            r
            for r in rows
            if (r["mode"], r["input"]) == (line["mode"], "large") and r["style"] != "DGL"
        ]
        if (
            line.get("input") == "large"
            and large
            and all(r["ours MiB"] > 0 < r["peer MiB"] for r in large)
        ):
            line["memory against CSR"] = geometric_mean(
                r["ours MiB"] / r["peer MiB"] for r in large
            )
    return table


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    report.plot_speed_ups(rows, path, ["case"], "mode", [])
