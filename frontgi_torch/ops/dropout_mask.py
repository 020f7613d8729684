"""Draws the mask of torch's dropout on the CPU, with one bit for each element.

``csrc/dropout/mask.h`` describes torch's method. Torch does not promise to keep it, so the two are
compared once, and torch draws if they differ.
"""

import threading
from functools import cache
from typing import Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.library import REGISTRY, native

_SPARE_BYTES = 4
_draw = native._draw_mask.default
_lock = threading.Lock()


def mask_bytes(bits: int) -> int:
    return (bits + 7) // 8 + _SPARE_BYTES


def unpacked(mask: Tensor, bits: int) -> Tensor:
    """1 or 0 for each bit, in standard operators."""
    places = torch.arange(8, dtype=torch.uint8, device=mask.device)
    return (mask[:, None] >> places & 1).flatten()[:bits]


def _drawn_by_torch(bits: int, keep: float, generator: torch.Generator) -> Tensor:
    kept = torch.zeros(8 * mask_bytes(bits), device="cpu")
    kept[:bits].bernoulli_(keep, generator=generator)
    places = torch.arange(8, dtype=torch.uint8, device="cpu")
    return (kept.byte().view(-1, 8) << places).sum(1, dtype=torch.uint8)


@cache
def agrees_with_torch() -> bool:
    generator, bits = torch.Generator("cpu").manual_seed(2027), 8 * 100
    torch.rand(1, dtype=torch.float32, device="cpu", generator=generator)  # an odd place
    mask, state = _draw(generator.get_state(), bits, 0.7)
    theirs = _drawn_by_torch(bits, 0.7, generator)
    return torch.equal(mask, theirs) and torch.equal(state, generator.get_state())


def try_to_draw(bits: int, keep: float, generator: torch.Generator) -> Optional[Tensor]:
    """None if torch must draw, as when another thread has used the generator in the meantime."""
    if not agrees_with_torch():
        return None
    with _lock:
        before = generator.get_state()
        mask, after = _draw(before, bits, keep)
        # Unlike torch.equal, this lets no other thread run.
        if generator.get_state().numpy().tobytes() != before.numpy().tobytes():
            return None
        generator.set_state(after)
    return mask


@internals.never_compiled
def _next_mask(bits: int, keep: float) -> Tensor:
    mask = try_to_draw(bits, keep, torch.default_generator)
    return _drawn_by_torch(bits, keep, torch.default_generator) if mask is None else mask


# As an operator, it is drawn afresh by whatever records a program.
REGISTRY.define(
    "_next_mask(SymInt bits, float keep) -> Tensor", tags=[torch.Tag.nondeterministic_seeded]
)
REGISTRY.impl("_next_mask", _next_mask, "CompositeExplicitAutograd")
torch.library.register_fake(
    "frontgi::_next_mask",
    lambda bits, keep: torch.empty(mask_bytes(bits), dtype=torch.uint8, device="cpu"),
    lib=REGISTRY,
)


def next_mask(bits: int, p: float) -> Tensor:
    """What torch's dropout of so many elements would keep. The generator moves on as it would have."""
    return native._next_mask.default(bits, 1 - p)


def gather_rows(mask: Tensor, width: int, rows: Tensor) -> Tensor:
    return native._gather_mask_rows.default(mask, width, rows)


torch.library.register_fake(
    "frontgi::_gather_mask_rows",
    lambda mask, width, rows: mask.new_empty(mask_bytes(rows.size(0) * width)),
    lib=REGISTRY,
)
