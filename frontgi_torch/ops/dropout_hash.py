"""The draws of programs that 0.2.0 saved: ``csrc/programs/dropout_hash.h`` in standard operators."""

from torch import Tensor

from frontgi_torch.ops import standard

_LOW = 2**32 - 1


def _signed(constant: int) -> int:
    return constant - 2**64 * (constant >= 2**63)


def _folded(bits: Tensor, shift: int) -> Tensor:
    """``bits ^ bits >> shift`` for unsigned bits, which torch would shift as signed."""
    return bits ^ (bits >> shift) & (2 ** (64 - shift) - 1)


def kept_by_hash(like: Tensor, p: float, seed: Tensor) -> Tensor:
    """Whether each element of a matrix is kept."""
    key = seed + (standard.positions(like.size(0), like)[:, None] + 1) * _signed(0x9E3779B97F4A7C15)
    key = _folded(key, 30) * _signed(0xBF58476D1CE4E5B9)
    key = _folded(_folded(key, 27) * _signed(0x94D049BB133111EB), 31)
    bits = (standard.positions(like.size(1), like) + key) * 0x9E3779B1 & _LOW
    bits = (bits ^ bits >> 16 ^ key >> 32) * 0x85EBCA6B & _LOW
    bits = (bits ^ bits >> 15) * 0xC2B2AE35 & _LOW
    return bits >= min(int(p * 2**32), _LOW)
