"""Calls each operator that is private on a GPU with one argument spoiled at a time. None may crash.

It needs the environment that ``emulation`` describes, whose sanitizer sees any stray access.
"""

import contextlib

import torch
from support import PRIVATE_ON_GPU
from test_malformed import (
    EDGES,
    ERRORS,
    FORMULA,
    NODES,
    WIDTH,
    doubtful,
    malformed,
    sound_arguments,
)

from emulation import emulated, take_events
from frontgi_torch.functional.formulas import grouped
from frontgi_torch.ops.core.library import native


def sound_call(name):
    known, rows = sound_arguments(), torch.randn(NODES, 8)
    known |= dict.fromkeys(["offset", "weight", "bias"], torch.ones(WIDTH))
    known |= {"norm": "batch", "draws": [1, 0, 256, 0], "batches": torch.tensor(0), "momentum": 0.1}
    known |= {"sources": NODES, "targets": NODES, "longest_row": EDGES, "earlier": []}
    known |= {"ids": known["edge_index"], "with_transpose": True, "may_wait": True}
    if name == "_convert_graph":
        known["rowptr"] = None
    if name == "_formula":
        rowptr, order = grouped(FORMULA["inputs"][0], rows, False)
        known |= FORMULA | {"rowptr": rowptr, "order": order}
    if name == "_gravnet_backward":
        known["grad"] = torch.randn(NODES, 2 * WIDTH)
    if name.startswith("_attend"):
        known |= dict.fromkeys(["key", "grad"], rows) | {"query": rows.clone(), "value": None}
        known |= {"vectors": rows[:2], "kept": torch.rand(EDGES + NODES, 2) < 0.5, "bias": rows[0]}
        known |= {"scoring": "additive", "heads": 2, "loops": True, "slope": 0.2, "kept_scale": 2.0}

    def arguments_of(op):
        return {argument.name: known[argument.name] for argument in op._schema.arguments}

    if name in ("_attend_backward", "_epilogue_backward"):
        forward = getattr(native, name.removesuffix("_backward")).default
        kept = ["normalisers", "source_terms"] if "attend" in name else ["signs", "moments"]
        known |= zip(kept, forward(**arguments_of(forward))[1:], strict=True)
    op = getattr(native, name).default
    return op, arguments_of(op)


torch.manual_seed(0)
with emulated():
    for name in sorted(PRIVATE_ON_GPU):
        op, sound = sound_call(name)
        op(**sound)
        assert "assertion" not in take_events(), name
        for argument, value in sound.items():
            versions = malformed(argument, value) + doubtful(value) if value is not None else []
            for index, version in enumerate(versions):
                print(name, argument, index, flush=True)
                with contextlib.suppress(*ERRORS):
                    op(**sound | {argument: version})
        take_events()
