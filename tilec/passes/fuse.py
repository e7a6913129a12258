"""Fuses multiplies into the adds that use them, so that the simulator and the device agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tilec.ir.nodes import Op, Region, Value
from tilec.ir.rewriter import Rewriter
from tilec.ir.types import f32, f64
from tilec.isa.arithmetic import add, fma, fneg, mul, sub


def fuse_multiply_adds(body: Region) -> Region:
    return _Fusion(Counter(body.uses())).run(body)


class _Fusion(Rewriter):
    def __init__(self, uses: Counter[Value]) -> None:
        super().__init__()
        self.uses = uses

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.kind in (add, sub) and op.result.dtype in (f32, f64):
            for side, operand in enumerate(op.operands):
                product = operand.made_by(mul)
                # A product with other uses must round alike in all of them.
                if product and self.uses[operand] == 1 and operand.type == op.result.type:
                    a, b, c = (self[x] for x in (*product.operands, op.operands[1 - side]))
                    if op.kind is sub:
                        a, c = (fneg(a), c) if side else (a, fneg(c))
                    return [fma(a, b, c)]
        return self.copy(op)
