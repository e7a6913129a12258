"""Gathers, scatters and atomics: accesses in which each lane has an index of its own."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from tilec.analysis.linear import Window
from tilec.ir.builder import emit, emit_statement
from tilec.ir.nodes import Op, Value
from tilec.ir.numbers import constant
from tilec.ir.types import (
    DType,
    Shape,
    Type,
    bf16,
    bool_,
    f16,
    f32,
    f64,
    i32,
    i64,
    index,
    u8,
    u32,
    u64,
)
from tilec.isa import atomics, memory
from tilec.isa.arithmetic import and_, select
from tilec.isa.conversion import pick
from tilec.layout.distribution import Distribution
from tilec.lowering.exchange import exchange
from tilec.lowering.protocol import Lowering, Reader
from tilec.lowering.regrouping import ONE
from tilec.lowering.staging import through_shared
from tilec.lowering.team import ZERO
from tilec.numerics.casts import cast, convert_any
from tilec.ops.contiguity import as_ramp
from tilec.ops.indexing import Axis, IndexedAccess, Lanes
from tilec.ops.promotion import as_tile, category, kind_of, to_value
from tilec.ops.shapes import broadcast_shape, broadcasted, reshaped
from tilec.ops.tile import Array, Operand, Tile, as_array, as_tuple, describe, static_flag
from tilec_runtime.errors import TileError

_ADDABLE = (i32, u32, i64, u64, f16, bf16, f32, f64)


class MemoryOrder(Enum):
    """Which of a block's other accesses an atomic orders: later ones, earlier ones or both."""

    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"


class MemoryScope(Enum):
    """For whom an operation is atomic and ordered."""

    BLOCK = "cta"
    DEVICE = "gpu"
    SYS = "sys"


def _in_memory(dtype: DType) -> DType:
    return u8 if dtype is bool_ else dtype


class Gather(IndexedAccess, Reader):
    """The lanes that it does not read are zero, and absent unless it is `padded`."""

    def zero_fills(self, op: Op) -> bool:
        return True

    def window(self, op: Op, axis: int) -> Window | None:
        counting = (each for each in self.lanes(op).axes if each.along == axis)
        return next((each.window(op.result.shape) for each in counting), None)

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        layout, arrays, dtype = self.access_layout(op, lowering), op.attrs["array"], op.result.dtype
        registers, address, enabled, attrs = self.accesses(op, lowering, layout)
        cache = "nc" if all(map(lowering.aliasing.is_constant, arrays)) else None
        data = memory.load(_in_memory(dtype), address, enabled, memory=arrays, cache=cache, **attrs)
        data = pick(convert_any(data, dtype), np.argsort(registers))
        return [exchange(lowering.team, data, layout, lowering.layout(op.result))]


class Scatter(IndexedAccess):
    writes = True

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        layout = self.access_layout(op, lowering)
        data = lowering.fragment(self.tile(op), layout)
        registers, address, enabled, attrs = self.accesses(op, lowering, layout)
        data = convert_any(pick(data, registers), _in_memory(data.dtype))
        enabled = and_(enabled, lowering.team.is_owner(layout))
        memory.store(data, address, enabled, memory=op.attrs["array"], may_collide=True, **attrs)
        return []


class AtomicAdd(IndexedAccess):
    """Relaxed additions, between the barriers and fences that make `order` cover the block."""

    writes = True
    result_is_optional = True

    def publishes(self, op: Op) -> bool:
        return MemoryOrder(op.attrs["order"]) is not MemoryOrder.RELAXED

    def coalesced_layout(self, op: Op, threads: int) -> Distribution:
        # Runs longer than one instruction takes would spread each of them over more sectors.
        tile = self.tile(op)
        length = min(op.attrs["vector"].length, atomics.widest_addition(tile.dtype, hopper=False))
        return Distribution.blocked(tile.shape, self.fastest_axes(op), length, threads)

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        team, layout = lowering.team, self.access_layout(op, lowering)
        order, scope = MemoryOrder(op.attrs["order"]), op.attrs["scope"]
        hopper = lowering.target.capability >= 90
        data, owner = lowering.fragment(self.tile(op), layout), team.is_owner(layout)
        longest = atomics.widest_addition(data.dtype, hopper)
        registers, address, enabled, attrs = self.accesses(op, lowering, layout, longest)
        if order in (MemoryOrder.RELEASE, MemoryOrder.ACQ_REL):
            team.synchronize()
            atomics.fence(owner, scope, acquires=False)
        old = atomics.atomic_add(
            pick(data, registers),
            address,
            and_(enabled, owner),
            returns=bool(op.results),
            hopper=hopper,
            memory=op.attrs["array"],
            scope=scope,
            **attrs,
        )
        if order in (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL):
            atomics.fence(owner, scope, acquires=True)
            team.synchronize()
        if old is None:
            return []
        share = through_shared if team.is_replicated(layout) else exchange
        return [share(team, pick(old, np.argsort(registers)), layout, lowering.layout(op.result))]


GATHER, SCATTER, ATOMIC_ADD = Gather("gather"), Scatter("scatter"), AtomicAdd("atomic_add")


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


def _lanes(array: Array, indices: object, mask: object, checked: object) -> tuple[Lanes, Shape]:
    """Also gives the shape of the indices. That of the lanes has at least one axis."""
    static_flag(checked, "check_bounds")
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


def _attributes(array: Array, lanes: Lanes) -> dict[str, Any]:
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


def _elements(operand: Operand, array: Array, shape: Shape, role: str) -> Value:
    dtype = kind_of(operand).dtype
    if category(dtype) > category(array.dtype):
        raise TileError(
            f"{array} holds {array.dtype}, so {role} of {dtype} would lose information; "
            f"convert with .astype({array.dtype}) if you mean that"
        )
    return broadcasted(_fitted(to_value(operand, array.dtype), shape, role), shape or (1,))


def gather(
    array: Array,
    indices: object,
    /,
    *,
    mask: Operand | None = None,
    padding_value: Operand | None = None,
    check_bounds: bool = True,
) -> Tile:
    """The elements at `indices`: an integer tile or scalar for each axis, broadcast together.

    Lanes that are out of bounds, or that `mask` leaves out, hold `padding_value`. Without one they
    are zero, and absent. Bounds are tested unless they are proved, whatever `check_bounds` says.
    """
    array = as_array(array)
    lanes, shape = _lanes(array, indices, mask, check_bounds)
    padded, whole = padding_value is not None or None, lanes.type.shape
    result = emit(GATHER, lanes.operands, lanes.type, **_attributes(array, lanes), padded=padded)
    if padding_value is not None:
        padding = _elements(padding_value, array, shape, "a padding_value")
        if padding != constant(array.dtype, 0, whole):
            tests = [*(axis.in_bounds(whole) for axis in lanes.axes), *lanes.masks]
            read = reduce(and_, (broadcasted(test, whole) for test in tests))
            result = select(read, result, padding)
    return Tile(reshaped(result, shape))


def scatter(
    array: Array,
    indices: object,
    value: Operand,
    /,
    *,
    mask: Operand | None = None,
    check_bounds: bool = True,
) -> None:
    """Writes `value` where `gather` would read it. Of lanes with equal indices, any one wins."""
    array = as_array(array)
    lanes, shape = _lanes(array, indices, mask, check_bounds)
    data = _elements(value, array, shape, "a value")
    emit_statement(SCATTER, [*lanes.operands, data], **_attributes(array, lanes))


def atomic_add(
    array: Array,
    indices: object,
    update: Operand,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope = MemoryScope.DEVICE,
) -> Tile:
    """Adds each lane of `update` where `gather` would read it, and gives what was there before."""
    array = as_array(array)
    if array.dtype not in _ADDABLE:
        listed = ", ".join(map(str, _ADDABLE))
        raise TileError(f"{array} holds {array.dtype}, but atomic_add takes only {listed}")
    if not isinstance(memory_order, MemoryOrder):
        raise TileError(f"memory_order is a MemoryOrder, not {describe(memory_order)}")
    if not isinstance(memory_scope, MemoryScope):
        raise TileError(f"memory_scope is a MemoryScope, not {describe(memory_scope)}")
    lanes, shape = _lanes(array, indices, None, check_bounds)
    operands = [*lanes.operands, _elements(update, array, shape, "an update")]
    attrs = {**_attributes(array, lanes), "order": memory_order.value, "scope": memory_scope.value}
    return Tile(reshaped(emit(ATOMIC_ADD, operands, lanes.type, **attrs), shape))
