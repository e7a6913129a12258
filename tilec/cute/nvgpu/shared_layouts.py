"""The compiler's swizzled shared tiles, written as layouts and recognised in them."""

from __future__ import annotations

import numpy as np

from tilec.cute.pointer import MemoryPointer
from tilec.cute.tensor import Tensor
from tilec.ir.nodes import Value
from tilec.ir.types import DType
from tilec.isa.arithmetic import add, mul
from tilec.isa.memory import Buffer
from tilec.layout import ComposedLayout, Layout, Swizzle, append, offsets, product_each, rank
from tilec.ops.promotion import to_index
from tilec.ops.tile import as_dtype, static_int, static_shape
from tilec.tensorcore.shared_tile import CORE_ROWS, SharedTile
from tilec_runtime.errors import TileError

SPANS = (32, 64, 128)
"""The bytes of a swizzled row."""


def _swizzle(span: int, dtype: DType) -> Swizzle:
    """In elements."""
    return Swizzle((span // 32).bit_length(), (16 // dtype.size).bit_length() - 1, 3)


def _layout_of(tile: SharedTile) -> Layout:
    pitches = [pitch // tile.dtype.size for pitch in tile.pitches]
    shape: list[object] = list(tile.shape)
    stride: list[object] = list(pitches)
    inner = tile.order[0]
    shape[inner] = tile.row_length, tile.shape[inner] // tile.row_length
    stride[inner] = 1, pitches[inner]
    return Layout(shape, stride)


def make_smem_layout(
    dtype: object, shape: object, *, contiguous: int = 1, stages: int | None = None
) -> ComposedLayout:
    """A matrix in the swizzled form that TMA, `wgmma` and `ldmatrix` all read.

    Its mode `contiguous` runs along memory. With `stages`, a third mode counts that many copies.
    """
    element, extents = as_dtype(dtype), static_shape(shape)
    inner = static_int(contiguous, "contiguous")
    if len(extents) != 2 or inner not in (0, 1):
        raise TileError(f"expected two extents and a mode, 0 or 1, not {extents} and {inner}")
    tile = SharedTile.holding(element, extents, (inner, 1 - inner))
    if tile.shape != extents:
        raise TileError(
            f"a swizzled matrix has a multiple of {CORE_ROWS} rows, each a multiple of {SPANS[0]} "
            f"bytes long; the next shape above {extents} that does is {tile.shape}"
        )
    layout = _layout_of(tile)
    if stages is not None:
        layout = append(layout, Layout(static_shape(stages)[0], tile.size // element.size))
    return ComposedLayout(_swizzle(tile.span, element), 0, layout)


def unswizzled(layout: object, dtype: DType, user: str) -> tuple[Layout, int]:
    """The layout before a swizzle that the hardware knows, and that swizzle's span."""
    if isinstance(layout, ComposedLayout) and isinstance(layout.outer, Layout):
        for span in SPANS:
            if layout.inner == _swizzle(span, dtype) and layout.outer.is_static:
                return layout.outer, span
    raise TileError(f"{user} needs a layout of {dtype} from make_smem_layout, not {layout}")


def tile_of(layout: object, dtype: DType, user: str) -> SharedTile:
    """The tile that a layout's first two modes describe."""
    plain, span = unswizzled(layout, dtype, user)
    if rank(plain) > 1:
        matrix = plain[:2]
        for order in (0, 1), (1, 0):
            tile = SharedTile(dtype, product_each(matrix.shape), order, span)
            whole = not (tile.shape[order[0]] % tile.row_length or tile.shape[order[1]] % CORE_ROWS)
            if whole and np.array_equal(offsets(matrix), offsets(_layout_of(tile))):
                return tile
    raise TileError(f"{user} needs a whole matrix from make_smem_layout, not {layout}")


def swizzled_start(tensor: Tensor, user: str) -> tuple[Buffer, Value]:
    """A swizzled tensor's buffer, and the address at which it starts before the swizzle."""
    pointer, layout = tensor.pointer, tensor.layout
    if not isinstance(pointer, MemoryPointer) or not isinstance(pointer.memory, Buffer):
        raise TileError(f"{user} needs a tensor in shared memory, not {tensor}")
    period = CORE_ROWS * unswizzled(layout, pointer.dtype, user)[1]
    if pointer.address.fact.divisor % period:
        raise TileError(
            f"the hardware swizzles addresses, so {user} needs {tensor} at a multiple of {period} "
            f"bytes, but it is known to lie only at one of {pointer.address.fact.divisor}"
        )
    assert isinstance(layout, ComposedLayout)
    offset = mul(to_index(layout.offset, "an offset"), pointer.dtype.size)
    return pointer.memory, add(pointer.address, offset)
