"""Keeps ptxas from merging two `wgmma` instructions that have the same operands.

ptxas 13.0 drops the second one, and then reads registers that nothing wrote.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec.ir.builder import builder
from tilec.ir.nodes import Op, Region, Value
from tilec.ir.rewriter import Rewriter
from tilec.ir.types import u64
from tilec.isa.arithmetic import add, mul
from tilec.isa.conversion import convert
from tilec.isa.threads import hidden_zero
from tilec.isa.wgmma import WGMMA


def separate_twin_products(body: Region) -> Region:
    alike: dict[tuple[Value, ...], list[Op]] = {}
    for op in body.walk():
        if op.kind is WGMMA:
            alike.setdefault(tuple(op.operands[:2]), []).append(op)
    ranks = {op: rank for ops in alike.values() for rank, op in enumerate(ops) if rank}
    return _Separation(ranks).run(body) if ranks else body


class _Separation(Rewriter):
    """Adds a different multiple of a hidden zero to each later twin's descriptor."""

    def __init__(self, ranks: dict[Op, int]) -> None:
        super().__init__()
        self.ranks = ranks

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op not in self.ranks:
            return self.copy(op)
        a, b, *rest = (self[operand] for operand in op.operands)
        b = add(b, mul(convert(hidden_zero(), to=u64), self.ranks[op]))
        return builder().emit(WGMMA, [a, b, *rest], [op.result.type], op.attrs)
