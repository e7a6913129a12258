"""Bounds tests that become one test for each vector, where the facts show that its lanes agree."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec.ir import facts
from tilec.ir.builder import builder, emit
from tilec.ir.facts import Fact
from tilec.ir.nodes import Op, Value
from tilec.ir.types import Type, bool_
from tilec.isa.arithmetic import add, lt
from tilec.isa.memory import MAX_ACCESS_BYTES
from tilec.lowering.protocol import Lowering, TileOp
from tilec.threads.steps import step
from tilec_runtime.errors import TileError


class Below(TileOp):
    """Whether `base + offset < limit`."""

    def fact(self, op: Op) -> Fact:
        base, limit = (operand.fact for operand in op.operands)
        return facts.less(facts.add(base, Fact.of_numbers([op.attrs["offset"]])), limit)

    def useful_divisors(self, op: Op) -> dict[Value, int]:
        # Only an axis along which elements are neighbours has odd offsets.
        return dict.fromkeys(op.operands, MAX_ACCESS_BYTES) if op.attrs["offset"] % 2 else {}

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        base, limit = (lowering[operand] for operand in op.operands)
        grain = math.gcd(base.fact.divisor, limit.fact.divisor) or 1
        return [lt(add(base, op.attrs["offset"] // grain * grain), limit)]


BELOW = Below("below")


def below(position: Value, limit: Value) -> Value:
    """`position < limit`, for two indices."""
    offset = 0
    while (op := position.op) is not None and op.kind is add:
        base, term = sorted(op.operands, key=lambda operand: operand.number is not None)
        if term.number is None:
            break
        position, offset = base, offset + int(term.number)
    return emit(BELOW, [position, limit], Type(bool_), offset=offset)


def agreed(predicates: Sequence[Value], user: str) -> Value:
    """The one predicate of elements that an instruction moves together."""
    if len(set(predicates)) == 1:
        return predicates[0]
    span = builder().span

    def recipe(lowering: Lowering, *own: Value) -> list[Value]:
        if len(set(own)) > 1:
            raise TileError(
                f"{user} moves {len(own)} elements at once, but their predicates may differ; give "
                f"one predicate for each {len(own)}, or make the extent a multiple of {len(own)}",
                span,
            )
        return [own[0]]

    return step("agreed", recipe, predicates, [bool_], essential=False)[0]
