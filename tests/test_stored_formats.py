"""What users have saved must open in every later version.

A schema may gain arguments with defaults, and nothing else. The files in tests/stored are never
regenerated; running this file as a program writes only those that are missing.
"""

import io
import subprocess
import zipfile

import pytest
import torch
from support import ROOT, public_operators
from test_shipping import EveryLayer, arguments
from torch.utils._pytree import tree_map

from frontgi_torch.ops import library

pytestmark = pytest.mark.cpu_only

STORED = ROOT / "tests/stored"


def schema_of(name):
    return getattr(library.native, name.removeprefix("frontgi::")).default._schema


def test_schemas_are_pinned():
    pinned = [
        torch._C.parse_schema(line) for line in (STORED / "schemas.txt").read_text().splitlines()
    ]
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


def write_missing():
    torch.manual_seed(0)
    model, inputs = EveryLayer().double().eval(), arguments(12, prepared=True)
    shapes = tree_map(lambda part: [torch.export.Dim.AUTO] * part.dim(), inputs)

    def export(path):
        program = torch.export.export(model, inputs, dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # they hold the paths of the machine that made it
        torch.export.save(program, path)

    def script(path):
        saved = io.BytesIO()
        torch.jit.save(torch.jit.script(model), saved)
        with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as kept:
            for entry in whole.infolist():
                if not entry.filename.endswith(".debug_pkl"):  # likewise
                    kept.writestr(entry.filename, whole.read(entry), entry.compress_type)

    writers = {
        "schemas.txt": lambda path: path.write_text(
            "".join(f"{schema_of(name)}\n" for name in sorted(public_operators()))
        ),
        "case.pt": lambda path: torch.save(
            (inputs, model(*inputs).detach(), model.state_dict()), path
        ),
        "scripted.pt": script,
        "exported.pt2": export,
    }
    for name, write in writers.items():
        if not (STORED / name).exists():
            write(STORED / name)


if __name__ == "__main__":
    write_missing()
