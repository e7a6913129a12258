"""Turns fragments' cells into SSA values, which loops and branches carry."""

from __future__ import annotations

from collections.abc import Sequence

from tilec.ir.control import Control
from tilec.ir.nodes import Op, Region, Value
from tilec.ir.numbers import constant
from tilec.ir.rewriter import Rewriter
from tilec.threads.cells import READ, WRITE, Cell


def promote_cells(body: Region) -> Region:
    return _Promotion().run(body) if any(op.kind is WRITE for op in body.walk()) else body


class _Promotion(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.held: dict[Cell, Value] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.kind is READ:
            return [self.held.get(cell) or constant(cell.dtype, 0) for cell in op.attrs["_cells"]]
        if op.kind is WRITE:
            self.held.update(
                zip(op.attrs["_cells"], map(self.__getitem__, op.operands), strict=True)
            )
            return []
        if not isinstance(op.kind, Control):
            return self.copy(op)
        writes = (inner for inner in op.walk() if inner.kind is WRITE)
        cells = list({cell: None for inner in writes for cell in inner.attrs["_cells"]})
        for cell in cells:
            self.held.setdefault(cell, constant(cell.dtype, 0))
        return self.copy_carrying(op, op.kind, self.held, cells)
