"""The addresses of an indexed access's lanes, one by one or as rows that can be realigned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import index
from tilec.isa.arithmetic import add, and_, mul, sub
from tilec.isa.conversion import pick
from tilec.layout.distribution import Distribution
from tilec.layout.tables import Table
from tilec.lowering.access import MAX_OFFSET, Edges, View
from tilec.lowering.protocol import Lowering
from tilec.lowering.team import TRUE, ZERO, Coordinate, Team, all_of
from tilec.numerics.casts import convert_any
from tilec.ops.lanes import Axis, Lanes
from tilec.ops.shapes import BROADCAST
from tilec_runtime.dataclass import dataclass


def locate(
    lanes: Lanes, lowering: Lowering, layout: Distribution, registers: Table
) -> tuple[Value, tuple[int, ...], Value]:
    """These registers' addresses, as a register part and a constant part, and which take part."""
    team, item = lowering.team, lanes.type.dtype.size
    coordinates = team.coordinates(layout, registers)

    def held(value: Value) -> Value:
        if not value.shape:
            return lowering[value]
        return lowering.fragment(value, layout.collapsed(value.shape))

    def for_each(row: Value, source: Value) -> Value:
        if not source.shape or not row.shape:
            return row
        places = layout.value_coordinates[registers] * (np.array(source.shape) > 1)
        return pick(row, layout.collapsed(source.shape).registers_at(places))

    address, offsets = lowering[lanes.address], np.zeros(len(registers), np.int64)
    tests = [team.valid(layout, range(len(layout.shape)), registers)]
    tests += [for_each(held(mask), mask) for mask in lanes.masks]
    # What varies least is added first, so that lanes share the sums.
    for axis in sorted(lanes.axes, key=lambda axis: axis.position.type.size):
        position, extent = convert_any(held(axis.position), index), lowering[axis.extent]
        pitch = mul(lowering[axis.stride], item)
        address = add(address, for_each(mul(position, pitch), axis.position))
        if axis.along is None:
            tests.append(for_each(axis.holds_in_registers(position, extent), axis.position))
            continue
        coordinate, (start, end) = coordinates[axis.along], axis.edges
        tests.append(
            coordinate.between(
                sub(0, position) if start else None, sub(extent, position) if end else None
            )
        )
        address, exact = add(address, mul(coordinate.base, pitch)), pitch.fact.exact
        if exact is not None and abs(exact) * layout.padded_shape[axis.along] < MAX_OFFSET:
            offsets += np.array(coordinate.offsets) * exact
        elif any(coordinate.offsets):
            address = add(address, mul(constant(index, coordinate.offsets), pitch))
    return address, tuple(offsets.tolist()), all_of(tests)


@dataclass(frozen=True)
class IndexedRows(View):
    """A window along the contiguous axis alone. Indices choose its rows, so they have no pitch."""

    starts: Lanes = field(kw_only=True)
    """The lanes, less the index that counts along the rows."""
    lowering: Lowering | None = None
    enabled: Value = TRUE

    @staticmethod
    def of_lanes(lanes: Lanes, order: Sequence[int]) -> IndexedRows | None:
        """If one index counts along a stride of 1, and no other index or mask changes that way."""
        shape, along = lanes.type.shape, order[0]
        counting = [axis for axis in lanes.axes if axis.along == along]
        if len(counting) != 1 or counting[0].stride.fact.exact != 1:
            return None
        others = [axis for axis in lanes.axes if axis.along != along]
        masks = list(map(_unstretched, lanes.masks))
        if any(x.shape and x.shape[along] > 1 for x in (*masks, *(a.position for a in others))):
            return None
        axes = [Axis(ZERO, constant(index, n), ZERO, None, Edges(False, False)) for n in shape]
        axes[along] = counting[0]
        origins, extents, strides, _, edges = zip(*axes, strict=True)
        place = lanes.address, [*origins], [*extents], [*strides], tuple(order), edges
        starts = replace(lanes, axes=others, masks=masks)
        return IndexedRows(lanes.type, *place, realigned=True, starts=starts)

    def lowered(self, lowering: Lowering) -> IndexedRows:
        origins, extents, strides = (
            [lowering[x] for x in values] for values in (self.origins, self.extents, self.strides)
        )
        return replace(
            self,
            address=lowering[self.address],
            origins=origins,
            extents=extents,
            strides=strides,
            lowering=lowering,
        )

    def at(self, layout: Distribution, registers: Table) -> View:
        assert self.lowering is not None
        address, offsets, enabled = locate(self.starts, self.lowering, layout, registers)
        address = add(address, constant(index, offsets)) if any(offsets) else address
        return replace(self, address=address, enabled=enabled)

    def inside(
        self, layout: Distribution, coordinates: Sequence[Coordinate], but: int | None = None
    ) -> Value:
        return and_(super().inside(layout, coordinates, but), self.enabled)

    def ownership(self, team: Team, layout: Distribution) -> dict[str, Any]:
        return {}


def _unstretched(mask: Value) -> Value:
    if mask.number is not None:
        return constant(mask.dtype, mask.number)
    return op.operands[0] if (op := mask.made_by(BROADCAST)) else mask
