"""Proves that a condition written by hand keeps to the lanes that a load found in its array."""

from __future__ import annotations

from collections.abc import Iterator

from tilec.analysis.linear import Form, Prover, Window, scaled_sum
from tilec.ir.facts import Fact
from tilec.ir.nodes import Value
from tilec.ir.types import Shape, Type, index
from tilec.isa.arithmetic import and_, le, lt, or_, xor
from tilec.ops.affine import MAX_DEPTH, Lane, element_form, source_element
from tilec.ops.creation import INSIDE


class Assumption:
    """What is known of the lanes of a tile of `shape` in which `condition` equals `truth`."""

    def __init__(self, prover: Prover, condition: Value, truth: bool, shape: Shape) -> None:
        self.prover = prover
        self.coordinates = [Value(Type(index)) for _ in shape]
        self.lane: list[Form] = []
        for coordinate, extent in zip(self.coordinates, shape, strict=True):
            coordinate.fact = Fact(0, extent - 1)
            self.lane.append({coordinate: 1} if extent > 1 else {})
        self.limits = list(self._limits(condition, truth, self.lane, 0))
        """Forms that are at most zero."""

    def implies(self, mask: Value) -> bool:
        """Whether a mask of present lanes holds in all of these lanes."""
        return bool(self.limits) and self._implies(mask, self.lane, 0)

    def _limits(self, condition: Value, truth: bool, lane: Lane, depth: int) -> Iterator[Form]:
        condition, lane = source_element(condition, lane)
        op = condition.op
        if op is None or depth > MAX_DEPTH // 2:
            return
        if op.kind is (and_ if truth else or_):
            for operand in op.operands:
                yield from self._limits(operand, truth, lane, depth + 1)
        elif op.kind is xor and op.operands[1].number == 1:
            yield from self._limits(op.operands[0], not truth, lane, depth + 1)
        elif op.kind in (lt, le) and op.operands[0].dtype.is_integer:
            low, high = (
                element_form(self.prover, x, lane) for x in op.operands[:: 1 if truth else -1]
            )
            if low is not None and high is not None:
                yield scaled_sum((1, low), (-1, high), ((op.kind is lt) == truth, {None: 1}))

    def _implies(self, mask: Value, lane: Lane, depth: int) -> bool:
        mask, lane = source_element(mask, lane)
        if (both := mask.made_by(and_)) is not None and depth <= MAX_DEPTH // 2:
            return all(self._implies(part, lane, depth + 1) for part in both.operands)
        if (op := mask.made_by(INSIDE)) is None:
            return False
        (origin, extent), edges = op.operands, op.attrs["edges"]
        position = scaled_sum((1, self.prover.form(origin)), (1, lane[op.attrs["axis"]]))
        beyond = scaled_sum((1, position), (1, {None: 1}), (-1, self.prover.form(extent)))
        return (not edges.end or self._follows(beyond)) and (
            not edges.start
            or self._follows(scaled_sum((-1, position)))
            or self.prover.starts_inside(Window(origin, extent, 1))
        )

    def _follows(self, goal: Form) -> bool:
        # Asking the launch about a limit on other lanes would only multiply the variants.
        gaps = [scaled_sum((1, goal), (-1, limit)) for limit in self.limits]
        gaps = [gap for gap in gaps if gap.keys().isdisjoint(self.coordinates)]
        return any(prover.never_positive(gap) for prover in (Prover(), self.prover) for gap in gaps)
