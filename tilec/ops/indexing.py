"""What gathers, scatters and atomics share: their operands, absent lanes, layouts and addresses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

import numpy as np

from tilec.analysis.linear import Prover, Window
from tilec.ir.builder import builder
from tilec.ir.control import if_else
from tilec.ir.nodes import Effect, Op, Value
from tilec.ir.remarks import remark
from tilec.ir.types import Shape
from tilec.isa.arithmetic import or_, xor
from tilec.isa.conversion import pick, register, spread
from tilec.isa.memory import MAX_ACCESS_BYTES
from tilec.layout.distribution import Distribution
from tilec.limits import MAX_THREAD_SHARE
from tilec.lowering.access import Accesses, Edges, View
from tilec.lowering.coalescing import is_wasteful
from tilec.lowering.code_size import check_share
from tilec.lowering.marks import Cause, Mark
from tilec.lowering.protocol import Lowering, Marking, Priority, TileOp, Wish
from tilec.lowering.realignment import holds_words
from tilec.lowering.team import ZERO
from tilec.ops.addressing import IndexedRows, locate
from tilec.ops.contiguity import Runs
from tilec.ops.lanes import Axis, Lanes, Vector
from tilec.ops.mark_merging import all_needed
from tilec.ops.shapes import broadcasted, marks_at_rank


class IndexedAccess(TileOp):
    """Operands: the array's address; each axis's position, extent and stride; masks; any data.

    The absence pass adds the masks of absent lanes, and records `_edges` and `vector`. Later
    passes may rewrite the indices into forms from which those could not be proved again. It also
    records `ragged`, if a longer vector would serve all but the threads at an edge. Tiling sets
    `realigned` where its `rows` are to move in whole words, and `unpadded` as for a load.
    """

    pure = False
    heeds_absence = True
    inputs = 0
    """How many tiles of data it takes to memory."""
    takes_ragged = False
    """Whether it is lowered by `widely`, or else realigned."""

    @property
    def writes(self) -> bool:
        return self.inputs > 0

    def data(self, op: Op) -> list[Value]:
        return op.operands[len(op.operands) - self.inputs :]

    def tile(self, op: Op) -> Value:
        return op.operands[-1] if self.writes else op.result

    def effects(self, op: Op) -> list[Effect]:
        return [Effect("global", name, self.writes) for name in op.attrs["array"]]

    def lanes(self, op: Op) -> Lanes:
        along, operands = op.attrs["along"], op.operands[: len(op.operands) - self.inputs]
        edges = op.attrs.get("_edges", (Edges(),) * len(along))
        parts = (operands[1 + part : 1 + 3 * len(along) : 3] for part in range(3))
        axes = [Axis(*fields) for fields in zip(*parts, along, edges, strict=True)]
        return Lanes(self.tile(op).type, operands[0], axes, operands[1 + 3 * len(along) :])

    def useful_divisors(self, op: Op) -> dict[Value, int]:
        lanes = self.lanes(op)
        for ragged in (False, True)[: 1 + self.takes_ragged]:
            if hopes := self._hopes(op, lanes, ragged):
                return hopes
        return {}

    def _hopes(self, op: Op, lanes: Lanes, ragged: bool) -> dict[Value, int]:
        for _, alike in groupby(lanes.vectors(op.attrs["_order"]), lambda vector: vector.length):
            tried = [(axis, Runs(length, hopeful=True)) for axis, length in alike]
            if possible := [r for axis, r in tried if not lanes.obstacle(axis, r, ragged)]:
                return {value: n for runs in possible for value, n in runs.hopes.items()}
        return {}

    def mark(self, op: Op, marking: Marking) -> Sequence[Value]:
        lanes, prover, shape = self.lanes(op), Prover(), self.tile(op).shape
        edges = tuple(Edges.unproved(axis.window(shape), prover) for axis in lanes.axes)
        axes = [axis._replace(edges=e) for axis, e in zip(lanes.axes, edges, strict=True)]
        lanes = replace(lanes, axes=axes)
        inherited = _inherited_marks(op, shape, marking) if self.heeds_absence else []
        absent = dict.fromkeys(
            mark.present
            for mark in inherited
            if mark.present is not None and not _out_of_bounds(mark, lanes, marking.prover)
        )
        # Tied to the data, a mask takes its layout, and needs no conversion.
        masks = [broadcasted(mask, shape) if self.writes else mask for mask in absent]
        masked = replace(lanes, masks=[*lanes.masks, *masks])
        order = op.attrs["_order"]
        originals = {marking[value]: value for value in lanes.operands}
        runs = partial(Runs, launch=marking.prover.launch, originals=originals)

        def longest(ragged: bool) -> Vector:
            possible = lanes.vectors(order)
            found = (v for v in possible if not masked.obstacle(v.axis, runs(v.length), ragged))
            return next(found, Vector(order[0]))

        vector = longest(ragged=False)
        ragged = longest(ragged=True) if self.takes_ragged else vector
        remark("indices", op.span, op=op, lanes=masked, runs=runs, vector=ragged)
        if op.results:
            own = [] if op.attrs.get("padded") else _own_marks(lanes, marking)
            marking.marks[op.result] = all_needed([*inherited, *own])
        operands = [marking[value] for value in lanes.operands] + masks
        operands += [marking[value] for value in self.data(op)]
        attrs = {**op.attrs, "_edges": edges, "vector": vector}
        if ragged.length > vector.length and (vector.length == 1 or vector.axis == ragged.axis):
            attrs |= {"vector": vector._replace(axis=ragged.axis), "ragged": ragged.length}
        return builder().emit(self, operands, [result.type for result in op.results], attrs)

    def fastest_axes(self, op: Op) -> Sequence[int]:
        return list(dict.fromkeys((op.attrs["vector"].axis, *op.attrs["_order"])))

    def coalesced_layout(self, op: Op, threads: int) -> Distribution:
        shape, order = self.tile(op).shape, self.fastest_axes(op)
        return Distribution.blocked(shape, order, op.attrs["vector"].length, threads)

    def usual_vector(self, op: Op) -> Vector:
        axis, length = op.attrs["vector"]
        return Vector(axis, op.attrs.get("ragged", length))

    def rows(self, op: Op) -> IndexedRows | None:
        """The access as rows that could be realigned, if it has them."""
        if not self.takes_ragged:
            return None
        return IndexedRows.of_lanes(self.lanes(op), self.fastest_axes(op))

    def realigned_rows(self, op: Op, lowering: Lowering, layout: Distribution) -> View | None:
        if "realigned" not in op.attrs or (rows := self.rows(op)) is None:
            return None
        if not self.writes and not holds_words(rows, layout):
            return None
        check_share(op, layout)
        width = MAX_ACCESS_BYTES
        remark("lanes", op.span, op=op, layout=layout, longest=width, width=width)
        return rows.lowered(lowering)

    def _best_layout(self, op: Op, threads: int) -> Distribution:
        if "realigned" in op.attrs and (rows := self.rows(op)):
            words = rows.coalesced_layout(threads)
            if words.registers <= MAX_THREAD_SHARE:  # with its padding
                return words
        if "ragged" not in op.attrs:
            return self.coalesced_layout(op, threads)
        shape, order = self.tile(op).shape, self.fastest_axes(op)
        return Distribution.blocked(shape, order, op.attrs["ragged"], threads)

    def _whole_tiles(self, op: Op) -> list[Value]:
        return [x for x in (*op.results, *op.operands[::-1]) if x.shape == self.tile(op).shape]

    def ties(self, op: Op) -> Sequence[Sequence[Value]]:
        return [self._whole_tiles(op)]

    def wishes(self, op: Op, threads: int) -> list[Wish]:
        layout = self._best_layout(op, threads)
        priority = Priority.STORE if self.writes and self._has_runs(op) else Priority.LOAD
        tiles = [value for value in (*op.results, *op.operands) if value.shape]
        # Indices that many lanes share are best loaded by each thread that needs them.
        return [
            Wish(
                priority if x.shape == layout.shape else Priority.STORE,
                x,
                layout.collapsed(x.shape),
            )
            for x in tiles
        ]

    def _has_runs(self, op: Op) -> bool:
        """Whether lanes are known to be neighbours in memory. If not, any layout will do."""
        along, length = self.usual_vector(op)
        axes = self.lanes(op).axes
        return length > 1 or any(a.along == along and a.stride.fact.exact == 1 for a in axes)

    def access_layout(self, op: Op, lowering: Lowering) -> Distribution:
        """The inferred layout, unless it wastes enough to be worth converting."""
        tile, threads, (axis, length) = self.tile(op), lowering.team.threads, self.usual_vector(op)
        # No vector of the widest elements is looked for, so they may well be neighbours.
        item = tile.dtype.size
        matters = tile.type.size > threads and (self._has_runs(op) or item == MAX_ACCESS_BYTES)
        if self.writes and "realigned" in op.attrs:  # it goes through shared memory from any layout
            matters = False
        for held in filter(lowering.has_layout, self._whole_tiles(op)):
            layout = lowering.layout(held)
            if not (matters and is_wasteful(layout, axis, length, item, self.writes)):
                return layout
        return self._best_layout(op, threads)

    def widely(
        self,
        op: Op,
        lowering: Lowering,
        layout: Distribution,
        issue: Callable[[Accesses], Sequence[Value]],
    ) -> Sequence[Value]:
        """Issues vectors, or the narrower accesses that are proved if an edge cuts one of them."""
        narrow, usual = self.accesses(op, lowering, layout), self.usual_vector(op)
        wide = self.accesses(replace(op, attrs=op.attrs | {"vector": usual}), lowering, layout)
        parts, count = wide.attrs["width"] // narrow.attrs["width"], len(narrow.attrs["offsets"])
        if parts == 1:
            return issue(narrow)
        enabled, firsts = spread(narrow.enabled, count), np.arange(0, count, parts)
        started = pick(enabled, firsts)
        cut = xor(started, pick(enabled, firsts + parts - 1))
        return if_else(
            reduce(or_, (register(cut, i) for i in range(len(firsts)))),
            lambda: issue(narrow),
            lambda: issue(wide._replace(enabled=started)),
            diverges=True,
        )

    def accesses(
        self, op: Op, lowering: Lowering, layout: Distribution, longest: int = MAX_ACCESS_BYTES
    ) -> Accesses:
        lanes, (along, length) = self.lanes(op), op.attrs["vector"]
        check_share(op, layout)
        item = lanes.type.dtype.size
        length = math.gcd(length, longest, layout.vector_length(along))
        remark("lanes", op.span, op=op, layout=layout, longest=longest, width=length * item)
        registers = layout.in_runs(along)
        address, offsets, enabled = locate(lanes, lowering, layout, registers[::length])
        return Accesses(registers, address, enabled, {"width": length * item, "offsets": offsets})


def _inherited_marks(op: Op, shape: Shape, marking: Marking) -> list[Mark]:
    """The marks of the operands, as if those had been broadcast."""
    return [
        replace(mark, stretched=True) if any(x.shape[a] != shape[a] for a in mark.axes) else mark
        for x in op.operands
        for mark in marks_at_rank(x, marking.marks.get(x, ()), len(shape))
    ]


def _out_of_bounds(mark: Mark, lanes: Lanes, prover: Prover) -> bool:
    """Whether the bounds test already switches off every lane that a mark makes absent."""
    return any(
        mark.axes == {axis.along}
        and mark.is_exactly(Cause((axis.window(lanes.type.shape),)), prover)
        for axis in lanes.axes
    )


def _own_marks(lanes: Lanes, marking: Marking) -> list[Mark]:
    """For the lanes that are out of bounds, or that the user's mask leaves out."""

    def varying(value: Value) -> frozenset[int]:
        return frozenset(axis for axis, extent in enumerate(value.shape) if extent > 1)

    shape, marks = lanes.type.shape, []
    for axis in lanes.axes:
        new = axis._replace(position=marking[axis.position], extent=marking[axis.extent])
        present = new.in_bounds(shape) if any(axis.edges) else None
        axes = varying(axis.position) if axis.along is None else frozenset([axis.along])
        if present is not None or axis.along is not None:
            marks.append(Mark(axes, present, (Cause((axis.window(shape),)),)))
    for mask in lanes.masks:
        # One element lies inside an extent of `mask` just where the mask holds.
        marks.append(Mark(varying(mask), marking[mask], (Cause((Window(ZERO, mask, 1),)),)))
    return marks
