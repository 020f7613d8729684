"""Private names of torch stay in the modules named ``internals``."""

import re

import pytest
import torch
from drop_ins import CASES, inputs
from support import ROOT

from frontgi_torch import conversion_report

pytestmark = pytest.mark.cpu_only

PACKAGE = ROOT / "frontgi_torch"


def test_only_the_internals_modules_name_them():
    users = [
        path.name
        for path in PACKAGE.rglob("*.py")
        if re.search(r"\btorch(\.\w+)*\._[a-zA-Z]|torch[\w.]* import _", path.read_text())
    ]
    assert set(users) <= {"internals.py"}


def test_without_one_of_pygs_the_layer_is_handed_over():
    case, (x, edge_index, _) = CASES["sage"], inputs()
    theirs, layer = (case.build(library) for library in case.libraries())
    del layer._message_and_aggregate_forward_hooks
    torch.testing.assert_close(layer(x, edge_index), theirs(x, edge_index))
    assert "pip install 'torch-geometric" in conversion_report(layer)[0].status
