"""Where TMA and `wgmma` find the 16-byte chunks of a tile, as the PTX ISA lays them out."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from tilec.ir.numbers import Array

CHUNK = 16
_SWIZZLE_SPANS = (0, 128, 64, 32)
"""By the top two bits of a matrix descriptor."""
DESCRIPTOR_FIELDS = 0xC000_3FFF_3FFF_3FFF
"""The bits of a descriptor that are simulated. Its base offset is not among them."""


def _swizzled(addresses: Array, span: int) -> Array:
    """Bits 7 and up of an address flip those that choose a chunk within `span` bytes."""
    return addresses ^ (addresses >> 3 & span - CHUNK) if span else addresses


def box_chunks(address: int, box: tuple[int, ...], item_size: int, span: int) -> Array:
    """The address of each chunk of a TMA box, innermost axis fastest."""
    return _swizzled(np.arange(address, address + math.prod(box) * item_size, CHUNK), span)


@lru_cache(maxsize=1024)
def matrix_chunks(descriptor: int, rows: int, transposed: bool) -> Array:
    """The addresses of a `wgmma` operand with `rows` along M or N.

    They are indexed by row and half of K or, if `transposed`, by eight rows and each of 16 in K.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span = _SWIZZLE_SPANS[descriptor >> 62]
    if transposed:
        eights, k = np.ogrid[: rows // 8, :16]
        if span:
            repeat, chunk = np.divmod(eights, span // CHUNK)
            offsets = chunk * CHUNK + repeat * leading + k % 8 * span + k // 8 * stride
        else:
            offsets = eights * stride + k % 8 * CHUNK + k // 8 * leading
    else:
        row, half = np.ogrid[:rows, :2]
        offsets = (
            row % 8 * (span or CHUNK) + row // 8 * stride + half * (CHUNK if span else leading)
        )
    return _swizzled(start + offsets, span)
