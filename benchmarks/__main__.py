import argparse
import importlib
import os
import sys
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.peers import is_installed

SUITES = [
    "models", "layers", "gather", "attention", "blocks", "threads", "knn", "gravnet", "clouds",
    "traversal", "planner", "caches", "scale", "ablation", "growth",
]  # fmt: skip
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "THP_MEM_ALLOC_ENABLE": "1"}


def main(arguments: list[str] | None = None) -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--data", type=Path, help="a folder of .npz inputs; without it, they are generated"
    )
    common.add_argument("--only", nargs="+", metavar="NAME", help="the inputs to run")
    common.add_argument(
        "--scale", type=float, default=1.0, help="shrinks or grows generated inputs"
    )
    common.add_argument("--seconds", type=float, default=3.0, help="the time to spend on each case")
    common.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    common.add_argument("--huge-pages", action="store_true", help="give the peers huge pages too")
    common.add_argument(
        "--out", type=Path, help="the results' path without a suffix (results/SUITE)"
    )
    common.add_argument("--append", action="store_true", help="add to the results already at --out")
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see SUITE --help")
    chosen = parser.parse_args(arguments)
    # Only this one is imported, since another may need a peer that is not installed.
    suite = importlib.import_module(f"benchmarks.{chosen.suite}")
    parser = argparse.ArgumentParser(
        f"{parser.prog} {chosen.suite}", description=suite.__doc__, parents=[common]
    )
    suite.add_arguments(parser)
    options = parser.parse_args(chosen.options, argparse.Namespace(suite=chosen.suite))

    if options.huge_pages and not HUGE_PAGES.items() <= os.environ.items():
        os.execve(
            sys.executable, sys.orig_argv, os.environ | HUGE_PAGES
        )  # both are read at start-up
    torch.manual_seed(0)
    out = options.out or Path("results") / options.suite
    rows = report.read_json(out) if options.append else []
    for row in suite.run(options):
        rows.append(row)
        report.write_json(out, options, rows)  # an interrupted run keeps what it has measured
    if not rows:
        parser.error("these options select no case")
    print(report.write_table(out, rows, suite.summary(rows)))
    if is_installed("matplotlib"):
        suite.plot(rows, out.with_name(f"{out.name}.png"))


if __name__ == "__main__":
    main()
