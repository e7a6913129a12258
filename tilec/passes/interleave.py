"""Spreads a loop's `cp.async` copies among its `mma.sync` instructions.

In one burst they fill the queue that `ldmatrix` shares, and the tensor cores run dry. ptxas keeps
them in order, so they are moved here.
"""

from __future__ import annotations

from tilec.ir.nodes import Op, Region
from tilec.isa.copies import CP_ASYNC, CP_ASYNC_COMMIT, CP_ASYNC_WAIT
from tilec.isa.matrix import MmaSync


def interleave_copies(body: Region) -> None:
    for region in (region for op in body.walk() for region in op.regions):
        _spread_copies(region)


def _spread_copies(region: Region) -> None:
    """A copy may start at any time before its commit, and that before the next wait."""
    kinds = [op.kind for op in region.ops]
    if CP_ASYNC not in kinds or CP_ASYNC_COMMIT not in kinds or CP_ASYNC_WAIT not in kinds:
        return
    commit, wait = kinds.index(CP_ASYNC_COMMIT), kinds.index(CP_ASYNC_WAIT)
    moved = [op for op in region.ops[: commit + 1] if op.kind in (CP_ASYNC, CP_ASYNC_COMMIT)]
    products = [op for op in region.ops[commit:wait] if isinstance(op.kind, MmaSync)]
    if not products:
        return
    after: dict[Op, list[Op]] = {}
    for number, op in enumerate(moved):
        place = len(products) * number // len(moved)
        after.setdefault(products[place], []).append(op)
    staying = (op for op in region.ops if op not in moved)
    region.ops = [each for op in staying for each in (op, *after.get(op, ()))]
