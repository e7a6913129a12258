"""Gathers and scatters: accesses in which each lane has an index of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tilec.analysis.linear import Window
from tilec.ir.builder import emit, emit_statement
from tilec.ir.nodes import Op, Value
from tilec.ir.numbers import constant
from tilec.ir.types import (
    Shape,
    Type,
    bool_,
    index,
)
from tilec.isa import memory
from tilec.isa.arithmetic import and_, select
from tilec.isa.conversion import pick, repack
from tilec.lowering.access import Accesses, in_memory
from tilec.lowering.exchange import exchange
from tilec.lowering.protocol import Lowering, Reader
from tilec.lowering.realignment import load_realigned, store_shifted
from tilec.lowering.regrouping import ONE
from tilec.lowering.team import ZERO
from tilec.numerics.casts import cast, convert_any
from tilec.ops.arithmetic import add
from tilec.ops.contiguity import as_ramp
from tilec.ops.creation import arange
from tilec.ops.hints import for_target
from tilec.ops.indexing import IndexedAccess
from tilec.ops.lanes import Axis, Lanes, Vector
from tilec.ops.promotion import as_tile, category, kind_of, to_value
from tilec.ops.shapes import broadcast_shape, broadcasted, reshaped
from tilec.ops.tile import (
    Array,
    Operand,
    Tile,
    as_array,
    as_tuple,
    describe,
    static_flag,
    static_int,
)
from tilec_runtime.errors import TileError


class Gather(IndexedAccess, Reader):
    """The lanes that it does not read are zero, and absent unless it is `padded`."""

    takes_ragged = True

    def mixed_axes(self, op: Op) -> Sequence[int]:
        return range(len(op.result.shape))

    def stackable_operands(self, op: Op) -> Sequence[int]:
        along = op.attrs["along"]
        positions = [1 + 3 * axis for axis, ramp in enumerate(along) if ramp is None]
        return [*positions, *range(1 + 3 * len(along), len(op.operands))]

    def emit_stacked(self, op: Op, operands: list[Value], types: list[Type]) -> Sequence[Value]:
        ones, (axis, length) = (1,) * len(op.result.shape), op.attrs["vector"]
        operands = [reshaped(x, x.shape + ones) if len(x.shape) == 1 else x for x in operands]
        order = [a + 1 for a in op.attrs["_order"]]
        alone = op.result.type.size == 1
        attrs = {
            "along": tuple(a if a is None else a + 1 for a in op.attrs["along"]),
            "_order": (0, *order) if alone else (*order, 0),
            "vector": Vector(0 if alone else axis + 1, length),
        }
        return [emit(self, operands, types[0], **op.attrs | attrs)]

    def zero_fills(self, op: Op) -> bool:
        return True

    def window(self, op: Op, axis: int) -> Window | None:
        counting = (each for each in self.lanes(op).axes if each.along == axis)
        return next((each.window(op.result.shape) for each in counting), None)

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        layout, arrays, dtype = self.access_layout(op, lowering), op.attrs["array"], op.result.dtype
        cache = "nc" if all(map(lowering.aliasing.is_constant, arrays)) else None
        if rows := self.realigned_rows(op, lowering, layout):
            padding = None if "unpadded" in op.attrs else 0.0
            data = load_realigned(lowering.team, rows, layout, padding, memory=arrays, cache=cache)
            return [exchange(lowering.team, data, layout, lowering.layout(op.result))]
        along, length = self.usual_vector(op)
        # Unpacking inside a branch would wait there for the data.
        word = memory.word_type(math.gcd(length, layout.vector_length(along)) * dtype.size)

        def read(accesses: Accesses) -> list[Value]:
            _, address, enabled, attrs = accesses
            return [memory.load(word, address, enabled, memory=arrays, cache=cache, **attrs)]

        data = repack(self.widely(op, lowering, layout, read)[0], in_memory(dtype))
        data = pick(convert_any(data, dtype), np.argsort(layout.in_runs(along)))
        return [exchange(lowering.team, data, layout, lowering.layout(op.result))]


class Scatter(IndexedAccess):
    inputs = 1
    takes_ragged = True

    def mixed_axes(self, op: Op) -> Sequence[int]:
        return range(len(self.tile(op).shape))

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        layout = self.access_layout(op, lowering)
        data = lowering.fragment(self.tile(op), layout)
        place = {"memory": op.attrs["array"], "may_collide": True}
        if rows := self.realigned_rows(op, lowering, layout):
            store_shifted(lowering.team, rows, layout, data, **place)
            return []
        data, owner = convert_any(data, in_memory(data.dtype)), lowering.team.is_owner(layout)

        def write(accesses: Accesses) -> list[Value]:
            registers, address, enabled, attrs = accesses
            enabled = and_(enabled, owner)
            memory.store(pick(data, registers), address, enabled, **attrs | place)
            return []

        return self.widely(op, lowering, layout, write)


GATHER, SCATTER = Gather("gather"), Scatter("scatter")


def _with_rank(value: Value, rank: int) -> Value:
    return reshaped(value, (1,) * (rank - len(value.shape)) + value.shape)


def _axis(position: Value, extent: Value, stride: Value, rank: int) -> Axis:
    """An index that only counts up along one axis becomes its origin, as in a load."""
    # Bounds are tested as an `index`, so they must be proved of what a large u64 wraps round to.
    tile = _with_rank(position if position.fact.fits(index) else cast(position, index), rank)
    for along in (None, *(axis for axis, n in enumerate(tile.shape) if n > 1)):
        ramp = as_ramp(tile, along)
        if ramp is not None and ramp[1] == (along is not None):
            return Axis(ramp[0], extent, stride, along)
    return Axis(tile, extent, stride, None)


def _fitted(value: Value, shape: Shape, role: str) -> Value:
    if broadcast_shape(value.shape, shape) != shape:
        raise TileError(
            f"{role} has shape {value.shape}, which does not broadcast to the indices' {shape}"
        )
    return _with_rank(value, len(shape) or 1)


def lanes_of(array: Array, indices: object, mask: object) -> tuple[Lanes, Shape]:
    """Also gives the shape of the indices. That of the lanes has at least one axis."""
    given = as_tuple(indices)
    if len(given) != array.ndim:
        raise TileError(f"{array} has {array.ndim} axes, but the indices have {len(given)}")
    for each in given:
        if not isinstance(each, Tile | int) or not kind_of(each).dtype.is_integer:
            raise TileError(f"an index must be an integer or a tile of them, not {describe(each)}")
    positions = [as_tile(each)._value for each in given] or [ZERO]
    shape = broadcast_shape(*(position.shape for position in positions))
    columns = zip(positions, array._extents or [ONE], array._strides or [ONE], strict=True)
    axes = [_axis(*column, len(shape) or 1) for column in columns]
    if mask is not None and kind_of(mask).dtype is not bool_:
        raise TileError(f"mask must hold bools, not {describe(mask)}")
    masks = [] if mask is None else [_fitted(as_tile(mask)._value, shape, "mask")]
    return Lanes(Type(array.dtype, shape or (1,)), array._address, axes, masks), shape


def lane_attributes(array: Array, lanes: Lanes) -> dict[str, Any]:
    shape = lanes.type.shape
    backwards = range(len(shape))[::-1]
    # Neighbouring threads go along the axes of the tile that move least far in the array.
    moving = [
        a
        for axis in (lanes.axes[position] for position in array._order)
        for a in backwards
        if a == axis.along or (axis.position.shape and axis.position.shape[a] > 1)
    ]
    order = sorted(dict.fromkeys([*moving, *backwards]), key=lambda a: shape[a] == 1)
    along = tuple(axis.along for axis in lanes.axes)
    return {"array": array._names, "along": along, "_order": tuple(order)}


def elements_for(operand: Operand, array: Array, shape: Shape, role: str) -> Value:
    dtype = kind_of(operand).dtype
    if category(dtype) > category(array.dtype):
        raise TileError(
            f"{array} holds {array.dtype}, so {role} of {dtype} would lose information; "
            f"convert with .astype({array.dtype}) if you mean that"
        )
    return broadcasted(_fitted(to_value(operand, array.dtype), shape, role), shape or (1,))


def with_padding(result: Value, lanes: Lanes, padding: Value) -> Value:
    """Puts `padding` in place of the zeros of the lanes that are out of bounds or masked."""
    shape = lanes.type.shape
    if padding == constant(padding.dtype, 0, shape):
        return result
    tests = [*(axis.in_bounds(shape) for axis in lanes.axes), *lanes.masks]
    return select(reduce(and_, (broadcasted(test, shape) for test in tests)), result, padding)


def window_indices(origins: Sequence[Value], shape: Shape) -> tuple[Tile, ...]:
    """The indices of the tile of `shape` whose first element is at `origins`."""
    return tuple(
        along_axis(add(Tile(origin), arange(extent)), axis, len(shape))
        for axis, (origin, extent) in enumerate(zip(origins, shape, strict=True))
    )


def along_axis(row: Tile, axis: int, rank: int) -> Tile:
    """A tile of one axis, as one of `rank` axes that varies only along `axis`."""
    return Tile(reshaped(row._value, tuple(row.shape[0] if a == axis else 1 for a in range(rank))))


def check_hints(check_bounds: object, latency: object = None) -> None:
    """Neither changes the code: bounds are always heeded, and the compiler schedules accesses."""
    static_flag(check_bounds, "check_bounds")
    if (latency := for_target(latency)) is not None:
        static_int(latency, "latency")


def gather(
    array: Array,
    indices: object,
    /,
    *,
    mask: Operand | None = None,
    padding_value: Operand | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    """The elements at `indices`: an integer tile or scalar for each axis, broadcast together.

    Lanes that are out of bounds, or that `mask` leaves out, hold `padding_value`. Without one they
    are zero, and absent. Bounds are tested unless they are proved, whatever `check_bounds` says.
    `latency` has no effect.
    """
    array = as_array(array)
    check_hints(check_bounds, latency)
    lanes, shape = lanes_of(array, indices, mask)
    padded = padding_value is not None or None
    result = emit(
        GATHER, lanes.operands, lanes.type, **lane_attributes(array, lanes), padded=padded
    )
    if padding_value is not None:
        result = with_padding(
            result, lanes, elements_for(padding_value, array, shape, "a padding_value")
        )
    return Tile(reshaped(result, shape))


def scatter(
    array: Array,
    indices: object,
    value: Operand,
    /,
    *,
    mask: Operand | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> None:
    """Writes `value` where `gather` would read it. Of lanes with equal indices, any one wins."""
    array = as_array(array)
    check_hints(check_bounds, latency)
    lanes, shape = lanes_of(array, indices, mask)
    data = elements_for(value, array, shape, "a value")
    emit_statement(SCATTER, [*lanes.operands, data], **lane_attributes(array, lanes))
