import argparse
import importlib
import os
import sys
from pathlib import Path

import torch

from benchmarks import report

SUITES = {
    name: importlib.import_module(f"benchmarks.{name}")
    for name in [
        "models",
        "layers",
        "attention",
        "blocks",
        "threads",
        "knn",
        "gravnet",
        "clouds",
        "traversal",
        "planner",
        "caches",
        "scale",
        "ablation",
        "growth",
    ]
}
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
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        suite.add_arguments(suites.add_parser(name, parents=[common], help=suite.__doc__))
    options = parser.parse_args(arguments)

    if options.huge_pages and not HUGE_PAGES.items() <= os.environ.items():
        os.execve(
            sys.executable, sys.orig_argv, os.environ | HUGE_PAGES
        )  # both are read at start-up
    torch.manual_seed(0)
    suite = SUITES[options.suite]
    out = options.out or Path("results") / options.suite
    rows = report.read_json(out) if options.append else []
    for row in suite.run(options):
        rows.append(row)
        report.write_json(out, options, rows)  # an interrupted run keeps what it has measured
    if not rows:
        parser.error("these options select no case")
    print(report.write_table(out, rows, suite.summary(rows)))
    suite.plot(rows, out.with_name(f"{out.name}.png"))


if __name__ == "__main__":
    main()
