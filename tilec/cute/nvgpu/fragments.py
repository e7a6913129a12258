"""What `mma.sync` and `wgmma` share: the dtypes that they take, and how lanes hold operands."""

from __future__ import annotations

from tilec.ir.types import DType
from tilec.isa.matrix import DEPTH_BYTES
from tilec.layout import Layout
from tilec.ops.tile import as_dtype, static_shape
from tilec_runtime.errors import TileError

WARP_ROWS = 16


def chosen_dtype(value: object, role: str, *allowed: DType) -> DType:
    dtype = as_dtype(value)
    if dtype not in allowed:
        raise TileError(f"{role} must be {' or '.join(map(str, allowed))} here, not {dtype}")
    return dtype


def instruction_shape(given: object, dtype: DType, rows: int, widths: range) -> tuple[int, ...]:
    shape, depth = static_shape(given), DEPTH_BYTES // dtype.size
    if len(shape) != 3 or shape[::2] != (rows, depth) or shape[1] not in widths:
        choices = f", where N is a multiple of {widths.step} up to {widths[-1]}"
        wanted = f"N, {depth}){choices}" if len(widths) > 1 else f"{widths[0]}, {depth})"
        raise TileError(f"this instruction on {dtype} has the shape ({rows}, {wanted}, not {shape}")
    return shape


def register_layout(rows: int, columns: int, run: int) -> Layout:
    """Lane `4 * g + t` holds every fourth `run` of columns, in rows `g` and `g + 8` of its warp."""
    threads = (4, 8, -(-rows // WARP_ROWS)), (run * rows, 1, WARP_ROWS)
    values = (run, min(rows // 8, 2), columns // (4 * run)), (rows, 8, 4 * run * rows)
    return Layout(*zip(threads, values, strict=True))


def register_layouts(shape_mnk: tuple[int, ...], dtype: DType) -> dict[str, Layout]:
    (m, n, k), word = shape_mnk, 4 // dtype.size
    return {
        "A": register_layout(m, k, word),
        "B": register_layout(n, k, word),
        "C": register_layout(m, n, 2),
    }
