"""What users have saved must open in every later version.

A schema may gain arguments with defaults, and nothing else. The files in tests/stored are never
regenerated; ``stored_models.py`` made them.
"""

import subprocess

import pytest
import torch
from stored_models import STORED, EveryDGLLayer, Searches, outcome
from support import public_operators
from test_shipping import EveryLayer

from frontgi_torch.ops import library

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
