"""Private names of torch stay in two modules, and inference outlives the loss of any of them."""

import re

import pytest
import torch
from drop_ins import CASES, inputs
from support import ROOT, run_python

from frontgi_torch import conversion_report

pytestmark = pytest.mark.cpu_only

PACKAGE = ROOT / "frontgi_torch"
PROGRAM = """
import os, pkgutil, sys, traceback, torch, torch_geometric.nn as pyg
real = pkgutil.resolve_name

def check(missing):
    def resolve(name):
        if name == missing:
            raise AttributeError(name)
        return real(name)

    pkgutil.resolve_name = resolve
    import frontgi_torch
    model, x, edge_index = pyg.GIN(4, 4, 2).eval(), torch.randn(9, 4), torch.randint(9, (2, 30))
    expected = model(x, edge_index)
    torch.testing.assert_close(frontgi_torch.convert(model)(x, edge_index), expected)
    with torch.inference_mode():
        torch.testing.assert_close(model(x, edge_index), expected)
    try:
        frontgi_torch.aggregate(x.requires_grad_(), edge_index).sum().backward()
    except RuntimeError as error:
        return missing.replace(":", ".") in str(error) and "pip install 'torch" in str(error)

for missing in sys.argv[1:]:
    if os.fork() == 0:
        try:
            print(check(missing), flush=True)
        except Exception:
            print(missing, traceback.format_exc(), flush=True)
        os._exit(0)
    os.wait()
"""


def test_only_the_internals_modules_name_them():
    users = [
        path.name
        for path in PACKAGE.rglob("*.py")
        if re.search(r"\btorch(\.\w+)*\._[a-zA-Z]|torch[\w.]* import _", path.read_text())
    ]
    assert set(users) <= {"internals.py"}


def test_without_one_inference_works_and_training_says_what_to_install():
    names = re.findall(r'_private\("(.*?)"\)', (PACKAGE / "internals.py").read_text())
    assert len(names) > 10
    assert run_python(PROGRAM, *names) == "True\n" * len(names)


def test_without_one_of_pygs_the_layer_is_handed_over():
    case, (x, edge_index, _) = CASES["sage"], inputs()
    theirs, layer = (case.build(library) for library in case.libraries())
    del layer._message_and_aggregate_forward_hooks
    torch.testing.assert_close(layer(x, edge_index), theirs(x, edge_index))
    assert "pip install 'torch-geometric" in conversion_report(layer)[0].status
