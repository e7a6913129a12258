"""Spreads a loop's `cp.async` copies among its `mma.sync` instructions.

In one burst they fill the queue that `ldmatrix` shares, and the tensor cores run dry. ptxas keeps
them in order, so they are moved here. A copy may always start later, up to its commit.
"""

from __future__ import annotations

from tilec.ir.nodes import Op, Region
from tilec.isa.copies import CP_ASYNC, CP_ASYNC_COMMIT
from tilec.isa.matrix import MmaSync

_SPREAD_OVER = 0.75
"""Of the products, so that the last copy is under way before the next barrier."""


def interleave_copies(body: Region) -> None:
    for region in (region for op in body.walk() for region in op.regions):
        kinds = [op.kind for op in region.ops]
        if CP_ASYNC not in kinds or CP_ASYNC_COMMIT not in kinds:
            continue
        commit = kinds.index(CP_ASYNC_COMMIT)
        moved = [op for op in region.ops[: commit + 1] if op.kind in (CP_ASYNC, CP_ASYNC_COMMIT)]
        products = [op for op in region.ops[commit:] if isinstance(op.kind, MmaSync)]
        if not products:
            continue
        after: dict[Op, list[Op]] = {}
        for number, op in enumerate(moved):
            place = int(len(products) * _SPREAD_OVER * number / len(moved))
            after.setdefault(products[place], []).append(op)
        staying = (op for op in region.ops if op not in moved)
        region.ops = [each for op in staying for each in (op, *after.get(op, ()))]
