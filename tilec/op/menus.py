"""The tiles that the cost model chooses among. Their number bounds what a plan ever compiles."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tilec.ir.types import FP8, DType, f32, f64
from tilec.op.options import TileDescription
from tilec.target import Target

Tiles = tuple[TileDescription, ...]
_Entries = tuple[tuple[int, ...], ...]
"""Each has M, N, the bytes of a step along K and, for a cluster, its blocks along M."""


class Menu(NamedTuple):
    """For factors of one type on one target."""

    flops: float
    """For each SM and cycle, counting a complex multiply-add as one."""
    by_warpgroups: bool
    whole: Tiles
    """For whole tiles of an aligned D."""
    misaligned: Tiles
    """For whole tiles of any other D."""
    shared: Tiles
    """For split-K and stream-K."""
    unpacked: Tiles
    """For factors that are read where they lie, although they are not aligned."""
    listed: Tiles
    """For lists of aligned problems, which have neither TMA nor clusters."""


_WHOLE = (
    *((m, n, 128, 2) for m, n in ((128, 256), (112, 256), (192, 192), (128, 128), (64, 128))),
    *((m, 256, 128) for m in (128, 144, 152, 160)),
    *((m, 192, 128) for m in (96, 128, 144, 160)),
    *((m, 128, 128) for m in (64, 80, 112, 144, 176, 208)),
    (128, 160, 128),
    *((m, 64, 256) for m in (16, 64, 80, 96)),
)
_MISALIGNED = (
    *((m, n, 128, 2) for m, n in ((128, 256), (208, 128), (128, 128))),
    (64, 128, 128),
    (16, 64, 256),
)
_SHARED = (128, 256, 128, 2), (128, 128, 128), (64, 64, 256), (16, 64, 256)
_UNPACKED = (64, 64, 128), (16, 64, 256)
_LISTED = (128, 256, 128), (128, 128, 128), (64, 128, 128), (64, 64, 128), (16, 64, 256)
_WARPS = (128, 256, 64), (128, 128, 64), (64, 128, 64), (64, 64, 128), (16, 64, 256)
_DOUBLES = (128, 64, 128), (64, 64, 128), (16, 64, 256)
_COMPLEX_DOUBLES = (64, 64, 128), (32, 32, 128), (16, 32, 128)
_PLAIN = (128, 128, 64), (64, 64, 64), (8, 128, 128)
_COMPLEX_PLAIN = (128, 64, 64), (64, 64, 64), (8, 128, 64)
_LONGEST_FP8_STEP = 128
"""The tensor cores sum a step's products with fewer bits than f32 has."""

THIRDS_TILE = 128
"""The side of the tile in which f32 is multiplied as bf16. A complex one is half as wide."""
THIRDS = TileDescription((THIRDS_TILE, THIRDS_TILE, 32), None, (8, 1, 1), (2, 1, 1))


@cache
def menu_for(factor: DType, target: Target) -> Menu:
    # Only the GPUs for data centres, sm_80 and sm_90a, have full-rate tensor cores.
    hopper, full = target.has_wgmma, target.has_wgmma or target.capability == 80
    if factor.part is f64:
        flops = 256 if hopper else 128 if full else 4
        own = _tiles(_COMPLEX_DOUBLES if factor.is_complex else _DOUBLES, factor)
    elif factor.part is f32 or (factor.is_integer and factor.bits > 8):
        flops = 128 if target.capability == 80 or factor.is_integer else 256
        own = _tiles(_COMPLEX_PLAIN if factor.is_complex else _PLAIN, factor)
    elif hopper:
        lists = _WHOLE, _MISALIGNED, _SHARED, _UNPACKED, _LISTED
        return Menu(8192 / factor.size, True, *(_tiles(entries, factor) for entries in lists))
    else:
        own = _tiles(_WARPS, factor)
        flops = 4096 if full else 1024
        return Menu(flops / factor.size, False, own, own, own[1:], own[3:], own[1:])
    return Menu(flops / (4 if factor.is_complex else 1), False, own, own, own, own, own)


def _tiles(entries: _Entries, factor: DType) -> Tiles:
    if factor in FP8:
        kept = (entry for entry in entries if _holds_a_steps_sum(entry, entries is _SHARED))
        entries = tuple((m, n, min(k, _LONGEST_FP8_STEP), *rest) for m, n, k, *rest in kept)
    elif factor.is_integer:  # its wgmma has no odd multiples of 8 among its widths
        entries = tuple(entry for entry in entries if entry[0] % 16 == 0 or factor.bits > 8)
    return tuple(
        TileDescription(
            (m, n, depth // factor.part.size), cluster_shape=(*cluster, 1, 1) if cluster else None
        )
        for m, n, depth, *cluster in entries
    )


def _holds_a_steps_sum(entry: tuple[int, ...], is_shared: bool) -> bool:
    """Whether that fits in registers beside the accumulator, as fp8 needs."""
    m, n, *_ = entry
    return m * n <= (144 * 192 if is_shared or n == 192 else 128 * 256)
