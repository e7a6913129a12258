"""Chooses how many threads share a block's tiles, where no hint or product decides."""

from __future__ import annotations

from tilec.ir.nodes import Op, Region
from tilec.isa.threads import (
    MAX_THREADS,
    WARP,
    WARPGROUP,
)
from tilec.lowering.protocol import communicates, cuts_tiles, is_per_thread, view_of
from tilec.lowering.team import Team
from tilec.ops.indexing import IndexedAccess
from tilec.ops.joins import CONCATENATE
from tilec.ops.reductions import REDUCE
from tilec.ops.rows import REGROUP
from tilec.passes.tiling.split import Split

BYTES_PER_THREAD = 16
"""Of the largest tile. One vector for each thread keeps the most blocks in step with memory."""
LARGE_TEAM = 256
"""Beyond this, threads take more each, so that an SM still holds several blocks."""
MOST_ELEMENTS_PER_THREAD = 32
"""Of 32 bits. A thread takes more if all are narrower."""
MOST_IN_A_CLUSTER = 112
"""Of a 16-bit row. Reductions cost a thread more there, so threads are as few as can be."""
SMALL_TILE = 1024
WARPS_MERGED = 4
"""An SM holds at most 32 blocks, so those of one warp and few bytes are merged."""


def team_for_tiles(body: Region, split: Split) -> Team:
    ops = list(body.walk())
    types = [value.type for op in ops for value in (*op.operands, *op.results)]
    accessed = [view.type for view in map(view_of, ops) if view]
    indexed = {op: op.kind.tile(op).type for op in ops if isinstance(op.kind, IndexedAccess)}
    accessed += indexed.values()
    moved = max((type.size * type.dtype.size for type in accessed), default=0)
    elements = max((type.size for type in types), default=0)
    # Each reduction costs every thread its shuffles, so a chain of them suits fewer threads.
    reductions = sum(map(communicates, ops))
    # A thread that has a vector of each half of a tile can take them apart for free.
    cuts = any(map(cuts_tiles, ops))
    # Finding a misaligned row costs a thread more than moving a vector of it.
    seeks = any("realigned" in op.attrs and not op.writes for op in indexed)
    share = BYTES_PER_THREAD * (4 if reductions > 1 or seeks else 2 if cuts else 1)
    # A join is free only if each thread has a share of the pieces, so their size is a limit too.
    joins = [op for op in ops if op.kind is CONCATENATE and op.result.type.size == elements]
    pieces = [max(piece.type.size for piece in op.operands) for op in joins]
    wanted = min([-(-moved // share), LARGE_TEAM, *pieces])
    widest = max((type.dtype.size for type in types if type.size * 2 > elements), default=4)
    most = MOST_ELEMENTS_PER_THREAD * max(4 // widest, 1)
    if split.clustered:
        is_narrow = widest <= 4 and moved <= 2 * elements
        most = MOST_IN_A_CLUSTER if is_narrow else 2 * MOST_ELEMENTS_PER_THREAD
    wanted = max(0 if split.clustered else wanted, -(-elements // most), WARP)
    wanted = min(wanted + -wanted % WARP, MAX_THREADS)
    # A cluster goes at the pace of its busiest scheduler, so they must all get as many warps.
    exact = None if split.clustered else _threads_for_row(ops, wanted)
    threads = exact or 1 << (wanted - 1).bit_length()
    if (
        reductions > 1
        and threads > max(wanted, WARPGROUP)
        and any(op.kind is REGROUP for op in ops)
    ):
        threads //= 2  # so that a row stays within a warp
    merges = threads == WARP and moved <= SMALL_TILE and not any(map(is_per_thread, ops))
    return Team(threads, WARPS_MERGED if merges else 1)


def _threads_for_row(ops: list[Op], wanted: int) -> int | None:
    """Where all tiles are one row, any number of warps can share it, and leave little padding."""
    views = [view for view in map(view_of, ops) if view]
    shapes = {tuple(n for n in x.shape if n > 1) for op in ops for x in (*op.operands, *op.results)}
    row = max(views, key=lambda view: view.type.size, default=None)
    if (
        row is None
        or any(cuts_tiles(op) or (communicates(op) and op.kind is not REDUCE) for op in ops)
        or any(len(shape) > 1 or shape > (row.type.size,) for shape in shapes)
    ):
        return None
    runs = -(-row.type.size // row.run)
    each = -(-runs // wanted)
    return -(-runs // (each * WARP)) * WARP
