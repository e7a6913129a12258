"""Integer tiles as linear forms in scalars and in the coordinates of their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tilec.analysis.linear import Form, Prover, scaled_sum
from tilec.ir.nodes import Value
from tilec.isa.arithmetic import add, mul, sub
from tilec.numerics.casts import CAST
from tilec.ops.creation import IOTA
from tilec.ops.shapes import BROADCAST, Rearrangement, traced

Lane: TypeAlias = Sequence[Form]
"""An element's coordinate along each axis."""

MAX_DEPTH = 16


def upper_bound(prover: Prover, value: Value, sign: int, depth: int = 0) -> Form:
    """An upper bound of `sign * value` for all of a tile's elements, in terms of scalars."""
    if not value.shape:
        return scaled_sum((sign, prover.form(value)))
    if depth < MAX_DEPTH and value.op is not None:
        rearranged = isinstance(value.op.kind, Rearrangement)
        if terms := [(1, value.op.operands[0])] if rearranged else _terms(value):
            return scaled_sum(
                *(
                    (abs(n), upper_bound(prover, term, sign if n > 0 else -sign, depth + 1))
                    for n, term in terms
                )
            )
    return {None: max(sign * value.fact.low, sign * value.fact.high)}


def element_form(prover: Prover, value: Value, lane: Lane, depth: int = 0) -> Form | None:
    """Exactly what an integer tile holds in a lane, if that is linear."""
    value, lane = source_element(value, lane)
    if not value.shape or value.fact.exact is not None:
        return prover.form(value)
    if (op := value.made_by(IOTA)) is not None:
        return lane[int(op.attrs["axis"])]
    parts = []
    for scale, term in _terms(value) if depth < MAX_DEPTH else ():
        if (form := element_form(prover, term, lane, depth + 1)) is None:
            return None
        parts.append((scale, form))
    return scaled_sum(*parts) if parts else None


def source_element(value: Value, lane: Lane) -> tuple[Value, Lane]:
    """Follows an element back through the ops that only move, add, drop or stretch axes."""
    while True:
        value, axes = traced(value)
        lane = [lane[axes.index(a)] if n > 1 else {} for a, n in enumerate(value.shape)]
        if (op := value.made_by(BROADCAST)) is None:
            return value, lane
        value = op.operands[0]


def _terms(value: Value) -> list[tuple[int, Value]]:
    """The multiples of its operands that a value is the sum of, if it cannot wrap around."""
    op = value.op
    if op is None or op.kind not in (CAST, add, sub, mul):
        return []
    fact = op.kind.fact(op)
    if fact is None or not fact.fits(value.dtype):
        return []
    if op.kind is CAST:
        return [(1, op.operands[0])]
    a, b = op.operands
    if op.kind is not mul:
        return [(1, a), (1 if op.kind is add else -1, b)]
    return [(n, x) for factor, x in ((a, b), (b, a)) if (n := factor.fact.exact) is not None][:1]
