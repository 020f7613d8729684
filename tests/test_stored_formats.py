"""What users have saved must open in every later version.

A schema may gain arguments with defaults, and nothing else. The files in tests/stored are never
regenerated; ``stored_models.py`` and ``stored_format_2.py`` made them.
"""

import importlib
import subprocess

import pytest
import stored_format_2
import torch
from drop_ins import CASES
from stored_models import STORED, EveryDGLLayer, Searches, outcome
from support import operators_run, public_operators
from test_shipping import EveryLayer

from benchmarks.peers import import_dgl
from frontgi_torch import conversion_report, convert
from frontgi_torch.ops.core import library

pytestmark = pytest.mark.cpu_only


def schema_of(name):
    return getattr(library.native, name.removeprefix("frontgi::")).default._schema


def test_schemas_are_pinned():
    lines = [line for path in STORED.glob("schemas*.txt") for line in path.read_text().splitlines()]
    pinned = list(map(torch._C.parse_schema, lines))
    assert {schema.name for schema in pinned} == public_operators()
    for schema in pinned:
        assert schema_of(schema.name).is_backward_compatible_with(schema), schema.name


def test_a_saved_model_state_dict_and_graph_give_what_they_gave():
    inputs, expected, state = torch.load(STORED / "case.pt")
    model = EveryLayer().double().eval()
    model.load_state_dict(state)
    for loaded in (
        model,
        torch.jit.load(STORED / "scripted.pt"),
        torch.export.load(STORED / "exported.pt2").module(),
    ):
        torch.testing.assert_close(loaded(*inputs), expected)


def opened(name):
    return (
        torch.export.load(STORED / name).module()
        if name.endswith("2")
        else torch.jit.load(STORED / name)
    )


@pytest.mark.parametrize("name", ["scripted.pt", "exported.pt2"])
def test_a_saved_model_trains_as_it_did(name):
    """Its calls lack the arguments that the schemas have gained since."""
    inputs, expected = torch.load(STORED / "case.pt")[0], torch.load(STORED / "backward.pt")
    torch.testing.assert_close(outcome(opened(name), inputs), expected)


@pytest.mark.parametrize("name", ["dgl_scripted.pt", "dgl_exported.pt2"])
def test_a_saved_dgl_model_runs_and_trains_as_it_did(name):
    inputs, expected, _ = torch.load(STORED / "dgl_case.pt")
    torch.testing.assert_close(outcome(opened(name), inputs), expected)


@pytest.mark.needs_dgl
def test_a_dgl_state_dict_and_pickled_layers_open():
    inputs, expected, state = torch.load(STORED / "dgl_case.pt")
    model = EveryDGLLayer().double().eval()
    model.load_state_dict(state)
    for loaded in (model, torch.load(STORED / "dgl_pickled.pt", weights_only=False)):
        torch.testing.assert_close(outcome(loaded, inputs), expected)


@pytest.mark.parametrize("name", ["searches_scripted.pt", "searches_exported.pt2"])
def test_a_saved_radius_search_still_keeps_the_nearest(name):
    x, expected = torch.load(STORED / "searches_case.pt")
    torch.testing.assert_close(opened(name)(x), expected)
    assert not torch.equal(Searches()(x)[0], expected[0])


def unpickled(name):
    if name.startswith("dgl"):
        import_dgl()
    return torch.load(stored_format_2.FOLDER / name, weights_only=False)


def of_both_peers(name):
    of_dgl = pytest.param(f"dgl_{name}", marks=pytest.mark.needs_dgl)
    return pytest.mark.parametrize("name", [name, of_dgl])


def test_pickled_converted_models_run_on_the_kernels_as_they_did():
    inputs, models, outcomes = unpickled("pickled.pt")
    for model, expected in zip(models, outcomes, strict=True):
        torch.testing.assert_close(stored_format_2.outcome(model, inputs), expected)
        assert conversion_report(model).capture == "not captured yet"
        convert(model, capture=True)
        with operators_run() as names:
            torch.testing.assert_close(stored_format_2.outcome(model, inputs), expected)
        assert any(name.startswith("frontgi::") for name in names)
        convert(model, capture=False)
        stored_format_2.outcome(model.train(), inputs)


@of_both_peers("drop_ins.pt")
def test_every_pickled_drop_in_gives_what_it_gave(name):
    (x, edge_index, weight), layers = unpickled(name)
    for key, (layer, expected) in layers.items():
        case = CASES[key]
        torch.testing.assert_close(case.call(layer, x, case.graph(edge_index), weight), expected)


@of_both_peers("names.pt")
def test_a_pickle_finds_every_public_class_and_function(name):
    for (module, attribute), value in unpickled(name).items():
        assert value is getattr(importlib.import_module(module), attribute)


@pytest.mark.parametrize("way", ["scripted.pt", "traced.pt", "exported.pt2"])
def test_saved_attention_messages_and_epilogues_keep_their_results_and_their_draws(way):
    inputs, expected = unpickled("layers_case.pt")
    model = opened(f"format-2/layers_{way}")
    torch.testing.assert_close(stored_format_2.outcome(model, inputs), expected)


@pytest.mark.parametrize("way", ["scripted.pt", "traced.pt", "exported.pt2"])
def test_saved_operators_on_point_clouds_give_what_they_gave(way):
    inputs, expected = unpickled("clouds_case.pt")
    torch.testing.assert_close(opened(f"format-2/clouds_{way}")(*inputs), expected)


@pytest.mark.parametrize(
    "path", sorted(library.CPU_LIBRARY.parent.glob("*.so")), ids=lambda path: path.name
)
def test_the_libraries_need_only_the_stable_abi(path):
    listing = subprocess.check_output(
        ["nm", "--dynamic", "--undefined-only", "--demangle", path], text=True
    )
    # The system's libraries give their symbols versions; torch does not.
    unversioned = [
        line.split(maxsplit=1)[1]
        for line in listing.splitlines()
        if "@" not in line and line.split()[0] == "U"
    ]
    assert unversioned
    assert [name for name in unversioned if not name.startswith(("aoti_torch_", "torch_"))] == []
