"""Runs random cases: the layers of fuzz_layers.py, searches against brute force, and captured models.

A case follows from its kind and seed. For a long run: ``PYTHONPATH=. python tests/fuzz.py FIRST_SEED COUNT``.
Kinds may follow. Without any, it takes turns among all but ``captured``.
"""

import importlib.util
import logging
import os
import random
import sys
import warnings
from unittest import mock

import torch
from brute_force import POINTS, brute_edges, brute_knn
from fuzz_captured import captured_case
from fuzz_layers import attention_case, dgl_case, more_layers_case, pyg_case
from fuzz_tools import COMPARED, coin, dressed, size
from support import FLOATS

import frontgi_torch
import frontgi_torch.nn
from frontgi_torch.ops.core.library import native

CPUS = sorted(os.sched_getaffinity(0))


def search_case():
    count, dimensions, k = size(700), size(40), size(70)
    make, dtype = random.choice(list(POINTS.values())), random.choice([*FLOATS, torch.float32])
    points = make(count + 50, dimensions).to(dtype).nan_to_num(0, 1e4, -1e4)
    if coin(0.15):
        points = points.double().clamp(-1e6, 1e6).long()
    x, queries = points[:count], points[count : count + size(50)] if coin(0.3) else None
    options = {"cosine": coin(0.2)}
    if coin(0.4):
        groups = size(6)
        batch = torch.randint(groups, (count,))
        options["batch"] = batch.sort().values if coin() else batch
        if queries is not None:
            options["query_batch"] = torch.randint(groups, (len(queries),))

    if queries is None and not options["cosine"] and coin(0.25):
        radius, loop = float(x.double().std(correction=0)) * random.random() + 1e-3, coin()
        radius = 2.0 ** round(torch.tensor(radius).log2().item())  # so that its square is exact
        keep, k = random.choice(["lowest", "nearest"]), random.choice([k, size(700)])
        actual = frontgi_torch.radius_graph(
            dressed(x), radius, options.get("batch"), loop, k, keep=keep
        )
        expected = brute_edges(x, k, radius=radius, loop=loop, keep=keep, **options)
        assert torch.equal(actual.flip(0), expected)
        return
    if coin(0.2):
        options["can_be_found"] = torch.rand(count) < random.random()
        options["can_query"] = torch.rand(count if queries is None else len(queries)) < 0.8
    method = random.choice(["auto", "pca", "axes", "brute"])
    actual = frontgi_torch.select_knn(dressed(x), k, queries=queries, method=method, **options)
    for mine, wanted in zip(actual, brute_knn(x, k, queries, **options), strict=True):
        assert torch.equal(mine, wanted)


CASES = {
    "pyg": pyg_case,
    "dgl": dgl_case,
    "attention": attention_case,
    "more": more_layers_case,
    "search": search_case,
}


def run_case(seed, kind):
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    switches = {
        "FRONTGI_ISA": random.choice(native._instruction_sets()[1:]),
        "FRONTGI_STRATEGY": random.choice(["", "nodes", "features"]),
        "FRONTGI_SLICE": random.choice(["", "", str(size(70))]),
        "FRONTGI_DOMAINS": random.choice(["", f"{CPUS[0]};{CPUS[-1]}"]),
    }
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(random.choice([1, 1, 1, 2, 2, 3]))
        with mock.patch.dict(os.environ, switches):
            captured_case(seed) if kind == "captured" else CASES[kind]()
    except Exception as error:
        raise AssertionError(f"seed {seed}, {kind}, {switches}: {error!r}") from error
    finally:
        torch.set_num_threads(threads)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()  # the notes on what was handed over would bury the failures
    first, count, failures = *map(int, sys.argv[1:3]), 0
    kinds = sys.argv[3:] or [
        "pyg",
        "search",
        "pyg",
        "attention",
        "more",
        *["dgl"] * bool(importlib.util.find_spec("dgl")),
    ]
    for seed in range(first, first + count):
        try:
            run_case(seed, kinds[seed % len(kinds)])
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
    print(f"{count} cases of {', '.join(sorted({*kinds}))}; {failures} failed")
    print(*(f"{number} compared {what}" for what, number in COMPARED.most_common()), sep="\n")
    sys.exit(failures > 0)
