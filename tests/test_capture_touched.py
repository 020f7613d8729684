"""The touched models and the fuzzer, captured. ``--all`` runs every case."""

import contextlib

import fuzz_layers
import pytest
import torch
from drop_ins import CASES, every_drop_in, inputs
from fuzz import run_case
from small_models import capture_of
from test_touched_models import BEYOND_THE_PEER, gradients
from touches import TOUCHES

from frontgi_torch import convert

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("reference_search")]

# They choose their operators by the data, and are faster so.
NEVER_CAPTURED = ["rgcn", "rgcn blocks", "dgl rgcn", "edge collapsed"]

# These have every kind of part that a touch changes.
RICH = ["gin mlp", "gcn", "gin", "gat edges", "sage projected", "gine projected", "edge"]


def assert_captured_like_stock(case, touch, captures_first):
    (x, edge_index, weight), found = inputs(), []
    for converts in (False, True):
        layer = case.build(case.libraries()[0])

        def run(layer=layer):
            torch.manual_seed(2)
            leaf = x.to(next(layer.parameters(), x).dtype).clone().requires_grad_()
            out = case.call(layer, leaf, case.graph(edge_index), weight.to(leaf.dtype))
            return out, gradients(layer, out, leaf), list(layer.buffers())

        convert(layer, capture=True) if converts else None
        run() if captures_first else None
        with (
            pytest.MonkeyPatch.context() as patch,
            touch(layer, type(layer), patch) or contextlib.nullcontext(),
        ):
            found.append(run())
    torch.testing.assert_close(*found)
    return capture_of(layer)


@pytest.mark.sampled
@pytest.mark.parametrize("name", TOUCHES)
def test_a_touch_after_the_capture(name, captures):
    for case in map(CASES.get, captures(RICH, [*TOUCHES].index(name))):
        if (case, TOUCHES[name]) not in BEYOND_THE_PEER:
            assert_captured_like_stock(case, TOUCHES[name], True)


@pytest.mark.sampled
@every_drop_in
def test_each_drop_in(case):
    capture = assert_captured_like_stock(case, TOUCHES["nothing"], False)
    assert capture.startswith("captured") or case in map(CASES.get, NEVER_CAPTURED), capture


@pytest.mark.parametrize(
    "kind", ["pyg", "attention", "more", pytest.param("dgl", marks=pytest.mark.needs_dgl)]
)
def test_fuzzed_layers(kind, monkeypatch, request):
    compare = fuzz_layers.compare

    def captured(theirs, ours, *rest, **more):
        compare(theirs, convert(ours, capture=True), *rest, **more)

    monkeypatch.setattr(fuzz_layers, "compare", captured)
    for seed in range(120 if request.config.option.all else 6):
        run_case(seed, kind)
