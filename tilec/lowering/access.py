"""A tile's place in global memory: how wide its accesses may be, and their addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from tilec.analysis.linear import Prover, Window
from tilec.ir import facts
from tilec.ir.builder import builder
from tilec.ir.facts import Fact
from tilec.ir.nodes import Op, Value
from tilec.ir.numbers import constant
from tilec.ir.remarks import remark
from tilec.ir.types import DType, Type, bool_, index, u8
from tilec.isa.arithmetic import add, minimum, mul, sub
from tilec.isa.memory import MAX_ACCESS_BYTES
from tilec.isa.threads import WARP
from tilec.layout.distribution import Distribution, Mode
from tilec.layout.tables import Table
from tilec.lowering.team import Coordinate, Team, all_of, total
from tilec_runtime.dataclass import dataclass

SECTOR = 32
"""The bytes that global memory moves at the least."""
LINE = 128
"""The bytes of a cache line."""
FAR = 1 << 62
"""An element this far from an array's start is outside it, and a step from it cannot wrap round."""
MAX_OFFSET = 1 << 27
"""Along one axis. An instruction's own offset has 32 bits."""


def in_memory(dtype: DType) -> DType:
    return u8 if dtype is bool_ else dtype


class Edges(NamedTuple):
    """Which ends of an axis must be tested."""

    start: bool = True
    end: bool = True

    @staticmethod
    def unproved(window: Window, prover: Prover) -> Edges:
        return Edges(not prover.starts_inside(window), not prover.ends_inside(window))


class Term(NamedTuple):
    """A number of bytes that a vector's size must divide."""

    fact: Fact
    sources: list[Value]
    """The address, or else the values whose product counts the elements."""
    role: Literal["address", "stride", "origin", "extent"]


class Accesses(NamedTuple):
    """One thread's share of a load or store."""

    registers: Table
    """In the order that the accesses move them."""
    address: Value
    enabled: Value
    attrs: dict[str, Any]


@dataclass(frozen=True)
class View:
    """A tile-sized window on an array, as held in the operands of a load or store."""

    type: Type
    address: Value
    origins: list[Value]
    extents: list[Value]
    strides: list[Value]
    order: tuple[int, ...]
    """The axes by the size of their strides, smallest first."""
    edges: tuple[Edges, ...]
    realigned: bool = False
    """It moves in whole words whatever its alignment, as `realignment.py` describes."""

    @staticmethod
    def of(op: Op, type: Type, operands: list[Value]) -> View:
        rank = len(type.shape)
        parts = (operands[1 + i * rank : 1 + (i + 1) * rank] for i in range(3))
        edges = op.attrs.get("_edges", (Edges(),) * rank)
        realigned = "realigned" in op.attrs
        return View(type, operands[0], *parts, op.attrs["_order"], edges, realigned)  # type: ignore[call-arg,arg-type]

    @property
    def windows(self) -> list[Window]:
        return list(map(Window, self.origins, self.extents, self.type.shape))

    @cached_property
    def tile_order(self) -> list[int]:
        """The axes along which neighbouring threads should go, best first."""
        shape, strides = self.type.shape, self.strides
        return sorted(self.order, key=lambda a: shape[a] == 1 or strides[a].fact.exact == 0)

    @cached_property
    def contiguous_axis(self) -> int | None:
        shape, strides = self.type.shape, self.strides
        return next((a for a in self.order if strides[a].fact.exact == 1 and shape[a] > 1), None)

    def alignment_terms(self) -> list[Term]:
        item = Fact.of_numbers([self.type.dtype.size])
        terms = [Term(self.address.fact, [self.address], "address")]
        for axis, (window, stride) in enumerate(zip(self.windows, self.strides, strict=True)):
            factors = [stride]
            if axis == self.contiguous_axis or window.size == 1:
                factors.append(window.origin)
            fact = item
            for factor in factors:
                fact = facts.mul(factor.fact, fact)
            terms.append(
                Term(fact, factors, "origin" if axis == self.contiguous_axis else "stride")
            )
            # A vector is tested as a whole, so the array must not end inside one.
            if axis == self.contiguous_axis and self.edges[axis].end:
                terms.append(Term(facts.mul(window.extent.fact, item), [window.extent], "extent"))
        return terms

    @cached_property
    def vector(self) -> int:
        """How many elements one access is proved able to move."""
        if self.contiguous_axis is None:
            return 1
        proved = math.gcd(MAX_ACCESS_BYTES, *(term.fact.divisor for term in self.alignment_terms()))
        return math.gcd(proved // self.type.dtype.size or 1, self.type.shape[self.contiguous_axis])

    @property
    def run(self) -> int:
        """How many neighbouring elements a thread should hold."""
        return MAX_ACCESS_BYTES // self.type.dtype.size if self.realigned else self.vector

    def coalesced_layout(self, threads: int, stacked: bool = False) -> Distribution:
        vector = self.run if self.tile_order[:1] == [self.contiguous_axis] else 1
        return Distribution.blocked(self.type.shape, self.tile_order, vector, threads, stacked)

    def layout_to_convert(self, threads: int) -> Distribution:
        """A coalesced layout in which a thread can transpose a patch, to move it in vectors."""
        item = self.type.dtype.size
        # Short rows fill their sectors only if neighbouring threads take neighbouring rows.
        if self.type.shape[self.tile_order[0]] * item < SECTOR:
            return self.coalesced_layout(threads)
        # A swizzle can keep only one line's vectors in different banks.
        return self.coalesced_layout(threads, stacked=True).folded(LINE // (item * self.run))

    def suits(self, layout: Distribution, threads: int, writes: bool) -> bool:
        """Whether accessing in `layout` wastes too little to be worth converting."""
        if self.type.size <= threads:
            return True
        axis = self.tile_order[0]
        pitch = (self.strides[axis].fact.exact or 1) * self.type.dtype.size
        # L1 joins up a warp's loads of one sector, but each store goes to L2 as it is.
        run = layout.run_length(axis)
        if run * abs(pitch) > 2 * SECTOR:  # each thread's stores would go to a line of its own
            run = math.gcd(run, self.vector)
        held = replace(layout, values=(Mode(run, axis, 1),)) if writes else layout
        return held.warp_run(axis, WARP) >= min(SECTOR // abs(pitch), self.type.shape[axis])

    def at(self, layout: Distribution, registers: Table) -> View:
        """The view as these registers see it, which differs only where indices choose its rows."""
        return self

    @cached_property
    def pitches(self) -> list[Value]:
        """The strides in bytes."""
        return [mul(stride, self.type.dtype.size) for stride in self.strides]

    @property
    def corner(self) -> Value:
        """The address of the tile's first element."""
        return add(self.address, total(map(mul, self.origins, self.pitches)))

    def addresses(self, coordinates: Sequence[Coordinate]) -> tuple[Value, tuple[int, ...]]:
        """Where these elements are, as a register part and a constant part."""
        pairs = list(zip(coordinates, self.pitches, strict=True))
        address = add(self.corner, total(mul(c.base, pitch) for c, pitch in pairs))
        offsets = np.zeros(len(coordinates[0].offsets) if coordinates else 1, np.int64)
        for coordinate, pitch in pairs:
            if pitch.fact.exact is not None and (
                abs(pitch.fact.low) * max(coordinate.offsets) < MAX_OFFSET
            ):
                offsets += np.array(coordinate.offsets) * pitch.fact.low
            elif any(coordinate.offsets):
                address = add(address, mul(constant(index, coordinate.offsets), pitch))
        return address, tuple(offsets.tolist())

    def limits(self, axis: int, padded: bool) -> tuple[Value | None, Value | None]:
        """The coordinates between which lanes lie in the array and, if `padded`, in the tile."""
        window, edges = self.windows[axis], self.edges[axis]
        end = sub(window.extent, window.origin) if edges.end else None
        if padded:
            end = minimum(end or window.size, window.size)
        return sub(0, window.origin) if edges.start else None, end

    def inside(
        self, layout: Distribution, coordinates: Sequence[Coordinate], but: int | None = None
    ) -> Value:
        """Which of a layout's lanes are in bounds along every axis `but` one."""
        return all_of(
            coordinate.between(*self.limits(axis, layout.padded_shape[axis] > size))
            for axis, (coordinate, size) in enumerate(
                zip(coordinates, self.type.shape, strict=True)
            )
            if axis != but
        )

    def ownership(self, team: Team, layout: Distribution) -> dict[str, Any]:
        """The attribute by which accesses show that one thread reaches each byte."""
        if team.is_replicated(layout):
            return {}
        # Windows that start at multiples of their size either coincide or are disjoint.
        shifts = [w.origin if w.origin.fact.divisor % w.size else None for w in self.windows]
        return {"_owner": (layout, self.address, *shifts, *self.strides)}

    def accesses(self, team: Team, layout: Distribution) -> Accesses:
        """The widest that are proved to be aligned, and to be wholly in bounds or wholly out."""
        item, axis = self.type.dtype.size, self.contiguous_axis
        vector = 1 if axis is None else math.gcd(self.vector, layout.vector_length(axis))
        remark("window", builder().span, view=self, layout=layout, width=vector * item)
        registers = np.arange(layout.registers) if axis is None else layout.in_runs(axis)
        coordinates = team.coordinates(layout, registers[::vector])
        address, offsets = self.addresses(coordinates)
        attrs = {"width": vector * item, "offsets": offsets, **self.ownership(team, layout)}
        return Accesses(registers, address, self.inside(layout, coordinates), attrs)
