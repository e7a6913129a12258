"""Where a thread stands in its warp, its block and the grid."""

from __future__ import annotations

import math
from typing import Any

from tilec.ir.builder import builder
from tilec.ir.types import index
from tilec.isa.threads import MAX_THREADS, WARP
from tilec.isa.uniform import uniform
from tilec.numerics.integer import divide
from tilec.ops.arithmetic import floordiv, mod
from tilec.ops.creation import bid, num_blocks
from tilec.ops.tile import Tile
from tilec.threads.steps import step, thread_count, thread_number


def thread_idx() -> tuple[Any, Any, Any]:
    """This thread's (x, y, z) in its block. A tile kernel's block has only an x."""
    number, block = Tile(thread_number()), builder().block
    if block is None:
        return number, 0, 0
    x, y, z = (mod(floordiv(number, math.prod(block[:axis])), block[axis]) for axis in range(3))
    return x, y, z


def block_dim() -> tuple[Any, ...]:
    """The block's extents, in threads."""
    return builder().block or (Tile(thread_count()), 1, 1)


def block_idx() -> tuple[Tile, Tile, Tile]:
    """This block's (x, y, z) in the grid."""
    return bid(0), bid(1), bid(2)


def grid_dim() -> tuple[Tile, Tile, Tile]:
    """The grid's extents, in blocks."""
    return num_blocks(0), num_blocks(1), num_blocks(2)


def lane_idx() -> Any:
    """This thread's place in its warp."""
    return mod(Tile(thread_number()), WARP)


def warp_idx() -> Any:
    """The warp's place in its block, in a register that its lanes share."""
    (number,) = step(
        "warp_idx",
        lambda lowering: [uniform(divide(lowering.team.thread, WARP)[0])],
        results=[index],
        essential=False,
    )
    # The remainder costs nothing, and gives the range from which shared memory is sized.
    return mod(Tile(number), -(-math.prod(builder().block or [MAX_THREADS]) // WARP))
