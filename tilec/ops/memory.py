"""Loads and stores of tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from tilec.analysis.host import HOST_ONLY, host_expr
from tilec.ir.builder import emit, emit_statement
from tilec.ir.nodes import Effect, Op, Value
from tilec.ir.types import Shape, Type, bool_
from tilec.isa import memory
from tilec.isa.arithmetic import mul, select
from tilec.isa.conversion import pick, spread
from tilec.isa.threads import MAX_THREADS
from tilec.layout import Layout, size
from tilec.layout.distribution import Distribution
from tilec.lowering.access import FAR, Accesses, View, in_memory
from tilec.lowering.exchange import exchange
from tilec.lowering.marks import Cause, Mark
from tilec.lowering.protocol import Lowering, Marking, Priority, Reader, TileOp, Wish
from tilec.lowering.realignment import (
    SHIFTED,
    holds_words,
    is_plain_zero,
    is_scattered,
    load_realigned,
    store_peeled,
    store_shifted,
)
from tilec.lowering.regrouping import ONE
from tilec.lowering.team import TRUE, Team, all_of
from tilec.numerics.casts import convert_any
from tilec.numerics.integer import cdiv, clamp
from tilec.ops.atomics import ordered_load, ordered_store
from tilec.ops.creation import inside
from tilec.ops.hints import for_target
from tilec.ops.indexed import check_hints, window_indices
from tilec.ops.ordering import MemoryOrder, MemoryScope, access_ordering
from tilec.ops.promotion import category, kind_of, to_index, to_value
from tilec.ops.shapes import reshaped
from tilec.ops.tile import (
    Array,
    Operand,
    Tile,
    as_array,
    as_tuple,
    describe,
    static_axis,
    static_flag,
    static_shape,
)
from tilec.ops.views import permute_array
from tilec_runtime.errors import TileError
from tilec_runtime.plan import Expr


class PaddingMode(Enum):
    """What a load gives for lanes outside the array. By default they are zero, and absent."""

    UNDETERMINED = "undetermined"
    ZERO = "zero"
    NEG_ZERO = "neg_zero"
    NAN = "nan"
    POS_INF = "pos_inf"
    NEG_INF = "neg_inf"


_PADDING = {
    "zero": 0.0,
    "neg_zero": -0.0,
    "nan": math.nan,
    "pos_inf": math.inf,
    "neg_inf": -math.inf,
}


class TileAccess(TileOp):
    """Operands: the array's address, then each axis's origin, extent and stride."""

    pure = False
    writes = False

    def mixed_axes(self, op: Op) -> Sequence[int]:
        return ()

    def tile(self, op: Op) -> Value:
        return op.operands[-1] if self.writes else op.result

    def effects(self, op: Op) -> list[Effect]:
        return [Effect("global", name, self.writes) for name in op.attrs["array"]]

    def view(self, op: Op) -> View:
        return View.of(op, self.window_type(op), op.operands)

    def window_type(self, op: Op) -> Type:
        tile = self.tile(op)
        return Type(tile.dtype, op.attrs["flat"]) if "flat" in op.attrs else tile.type

    def pinned_threads(self, op: Op) -> int | None:
        return op.attrs["_threads"]  # type: ignore[no-any-return]

    def coalesced_layout(self, op: Op, threads: int) -> Distribution:
        view, transposed = self.view(op), "transposed" in op.attrs
        return view.layout_to_convert(threads) if transposed else view.coalesced_layout(threads)

    def wishes(self, op: Op, threads: int) -> list[Wish]:
        if op.attrs["layout"] is not None:
            return [Wish(Priority.USER, self.tile(op), op.attrs["layout"])]
        priority = Priority.STORE if self.writes else Priority.LOAD
        if "transposed" in op.attrs:  # another load may lie along the store's rows already
            priority = Priority.TRANSPOSED_LOAD
        return [Wish(priority, self.tile(op), self.coalesced_layout(op, threads))]

    def access_layout(self, op: Op, lowering: Lowering) -> Distribution:
        tile, threads = self.tile(op), lowering.team.threads
        layout = self.wishes(op, threads)[0].layout
        if op.attrs["layout"] is None and lowering.has_layout(tile):
            view, inferred = self.view(op), lowering.layout(tile)
            keeps = view.suits(inferred, threads, self.writes) and not is_scattered(view, inferred)
            layout = inferred if keeps else view.layout_to_convert(threads)
        return layout

    def lowered_view(self, op: Op, lowering: Lowering) -> View:
        operands = [lowering[x] for x in op.operands[: len(op.operands) - self.writes]]
        return View.of(op, self.window_type(op), operands)


class Load(TileAccess, Reader):
    """`unpadded` says that nothing uses the lanes beyond its rows' ends, and `transposed` that a
    store takes it from shared memory along another axis.
    """

    def accesses(self, op: Op, lowering: Lowering, layout: Distribution) -> Accesses:
        return self.lowered_view(op, lowering).accesses(lowering.team, layout)

    def zero_fills(self, op: Op) -> bool:
        return op.attrs["padding"] in (None, "zero")

    def fastest_axes(self, op: Op) -> Sequence[int]:
        return self.view(op).tile_order

    def mark(self, op: Op, marking: Marking) -> Sequence[Value]:
        if op.attrs["padding"] is None:
            view, marks = self.view(op), []
            for axis, (window, edges) in enumerate(zip(view.windows, view.edges, strict=True)):
                # A batch or row number is nearly always in range, so asking costs no variants.
                whole = not any(edges) or (window.size == 1 and marking.prover.inside(window))
                shape = tuple(n if a == axis else 1 for a, n in enumerate(op.result.shape))
                origin, extent = marking[window.origin], marking[window.extent]
                present = (
                    inside(origin, extent, shape, axis=axis, edges=edges) if not whole else None
                )
                marks.append(Mark(frozenset([axis]), present, (Cause((window,)),)))
            marking.marks[op.result] = marks
        return marking.copy(op)

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        layout = self.access_layout(op, lowering)
        view, arrays = self.lowered_view(op, lowering), op.attrs["array"]
        cache = "nc" if all(map(lowering.aliasing.is_constant, arrays)) else None
        padding, place = _PADDING[op.attrs["padding"] or "zero"], {"memory": arrays, "cache": cache}
        if holds_words(view, layout):
            wanted = None if "unpadded" in op.attrs else padding
            data = load_realigned(lowering.team, view, layout, wanted, **place)
        else:
            data = _load_proved(lowering.team, view, layout, padding, **place)
        return [exchange(lowering.team, data, layout, lowering.layout(op.result))]


def _load_proved(
    team: Team, view: View, layout: Distribution, padding: float, **place: Any
) -> Value:
    registers, address, enabled, attrs = view.accesses(team, layout)
    data = memory.load(in_memory(view.type.dtype), address, enabled, **place, **attrs)
    data = convert_any(data, view.type.dtype)
    if not is_plain_zero(padding):
        count = len(attrs["offsets"])
        loaded = pick(spread(enabled, count), np.arange(count).repeat(len(registers) // count))
        data = select(loaded, data, padding)
    return pick(data, np.argsort(registers))


class Store(TileAccess):
    """The last operand is the tile. With `step`, tiles overlap, as `store_shifted` describes.

    With `flat`, the window has that shape, in which the tile's last two axes are one.
    """

    writes = True

    def wishes(self, op: Op, threads: int) -> list[Wish]:
        wishes = super().wishes(op, threads)
        # It goes through shared memory, from whatever layout the tile has.
        return [] if op.attrs.get("realigned") == SHIFTED else wishes

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        team, tile, arrays = lowering.team, self.tile(op), op.attrs["array"]
        view = self.lowered_view(op, lowering)
        if op.attrs.get("realigned") == SHIFTED:
            held = lowering.has_layout(tile) or "flat" in op.attrs
            layout = lowering.layout(tile) if held else view.coalesced_layout(team.threads)
            data = lowering.fragment(tile, layout)
            store_shifted(team, view, layout, data, op.attrs.get("step"), memory=arrays)
        else:
            layout = self.access_layout(op, lowering)
            write = store_peeled if holds_words(view, layout) else store_fragment
            write(team, view, layout, lowering.fragment(tile, layout), arrays)
        return []


def store_fragment(
    team: Team,
    view: View,
    layout: Distribution,
    data: Value,
    arrays: tuple[str, ...],
    active: Value = TRUE,
) -> None:
    """Each thread stores the lanes that it owns, in the widest accesses that can be proved."""
    registers, address, enabled, attrs = view.accesses(team, layout)
    data = convert_any(pick(data, registers), in_memory(data.dtype))
    enabled = all_of([enabled, team.is_owner(layout), active])
    memory.store(data, address, enabled, memory=arrays, **attrs)


LOAD, STORE = Load("load"), Store("store")


def _in_order(array: object, order: object) -> Array:
    view = as_array(array)
    if isinstance(order, str):
        if order not in ("C", "F"):
            raise TileError(f'order is "C", "F" or a tuple of axes, not {describe(order)}')
        order = tuple(range(view.ndim))[:: 1 if order == "C" else -1]
    return permute_array(view, order)


def _access(
    array: Array, position: object, offset: object, shape: Shape, layout: object
) -> tuple[list[Value], dict[str, Any]]:
    """The operands and attributes that loads and stores share. `shape` has the array's rank."""
    if (position is None) == (offset is None):
        raise TileError("give either a tile index or offset=, the position of the first element")
    role = "index" if offset is None else "offset"
    origins = [to_index(x, f"an {role}") for x in as_tuple(position if offset is None else offset)]
    for what, count in ((role, len(origins)), (f"tile's shape {shape}", len(shape))):
        if count != array.ndim:
            raise TileError(f"{array} has {array.ndim} axes, but the {what} has {count}")
    if offset is None:
        origins = [
            first_element(origin, extent) for origin, extent in zip(origins, shape, strict=True)
        ]
    pinned, threads = (None, None) if layout is None else pinned_layout(layout, shape)
    operands = [array._address, *origins, *array._extents, *array._strides]
    attrs = {"array": array._names, "layout": pinned, "_threads": threads, "_order": array._order}
    return operands, attrs


def pinned_layout(layout: object, shape: Shape) -> tuple[Distribution, int]:
    """A user's (thread, value) layout over a tile, and the threads that it takes."""
    if not isinstance(layout, Layout):
        raise TileError(f"layout must be one such as (128, 8):(8, 1), not {describe(layout)}")
    pinned, threads = Distribution.from_layout(layout, shape), size(layout[0])
    if threads > MAX_THREADS:
        raise TileError(f"layout {layout} needs {threads} threads, but a block has {MAX_THREADS}")
    return pinned, threads


def _hints(check_bounds: object, latency: object, allow_tma: object) -> dict[str, bool]:
    """The attributes for cuTile's hints."""
    check_hints(check_bounds, latency)
    allow_tma = for_target(allow_tma)
    return {} if allow_tma is None or static_flag(allow_tma, "allow_tma") else {"allow_tma": False}


def _streaming(streamed: object) -> dict[str, Expr]:
    if streamed is None:
        return {}
    if not isinstance(streamed, bool | Tile) or kind_of(streamed).dtype is not bool_:
        raise TileError(f"streamed must be True, False or a test, not {describe(streamed)}")
    if (test := host_expr(to_value(streamed, bool_))) is None:
        raise TileError(f"`streamed` {HOST_ONLY}")
    return {"_streamed": test}


def first_element(position: Value, extent: int) -> Value:
    # A wild index must stay out of bounds, not wrap round into them.
    reach = FAR // extent
    return mul(clamp(position, -reach, reach), extent)


def _at_least_one_axis(
    array: Array, position: object, offset: object, shape: Shape
) -> tuple[Array, object, object]:
    if array.ndim or [as_tuple(x) for x in (position, offset) if x is not None] != [()]:
        return array, position, offset
    if any(extent > 1 for extent in shape):
        raise TileError(f"{array} has no axes, so its tile is a scalar, not one of shape {shape}")
    return replace(array, _extents=(ONE,), _strides=(ONE,), _order=(0,)), 0, None


def padding_value(mode: object, array: Array) -> Operand | None:
    """What the lanes outside an array hold, unless they are absent."""
    if not isinstance(mode, PaddingMode):
        raise TileError(f"padding_mode is a PaddingMode, not {describe(mode)}")
    if mode in (PaddingMode.UNDETERMINED, PaddingMode.ZERO):
        return False if mode is PaddingMode.ZERO else None
    if not array.dtype.is_float:
        raise TileError(f"{mode} needs floats, but {array} holds {array.dtype}")
    return _PADDING[mode.value]


def load(
    array: Array,
    /,
    index: object = None,
    shape: object = None,
    *,
    offset: object = None,
    order: object = "C",
    padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
    layout: Layout | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    streamed: bool | Tile | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> Tile:
    """The tile of `shape` at position `index` among such tiles, or from the element at `offset`.

    `order` permutes the array's axes first. Shape `()` loads one element. `layout` fixes which
    thread holds which elements. `allow_tma=False` keeps TMA away. `streamed` tells TMA whether so
    few blocks load each tile that L2 need not keep it. `latency` and `check_bounds` have no effect:
    bounds are tested unless they are proved. With a `memory_order` of `RELAXED` or `ACQUIRE`, each
    element is read atomically, once for the block.
    """
    if shape is None:
        raise TileError("load needs the tile's shape, as in load(x, (bid(0),), (1024,))")
    tile_shape = static_shape(shape)
    view, index, offset = _at_least_one_axis(_in_order(array, order), index, offset, tile_shape)
    fill = padding_value(padding_mode, view)
    padding = None if fill is None else padding_mode.value
    full_shape = tile_shape or (1,) * view.ndim
    operands, attrs = _access(view, index, offset, full_shape, layout)
    attrs |= _hints(check_bounds, latency, allow_tma) | _streaming(streamed)
    if ordering := access_ordering(memory_order, memory_scope, layout, writes=False):
        indices = window_indices(operands[1 : 1 + view.ndim], full_shape)
        return Tile(reshaped(ordered_load(view, indices, fill, ordering), tile_shape))
    loaded = emit(LOAD, operands, Type(view.dtype, full_shape), **attrs, padding=padding)
    return Tile(reshaped(loaded, tile_shape))


def store(
    array: Array,
    /,
    index: object = None,
    tile: Operand | None = None,
    *,
    offset: object = None,
    order: object = "C",
    layout: Layout | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> None:
    """Writes `tile` where `load` would read it, leaving out the lanes outside the array.

    With a `memory_order` of `RELAXED` or `RELEASE`, each element is written atomically.
    """
    if tile is None:
        raise TileError("store needs a tile, as in store(y, (bid(0),), tile)")
    shape = tile.shape if isinstance(tile, Tile) else ()
    view, index, offset = _at_least_one_axis(_in_order(array, order), index, offset, shape)
    dtype = kind_of(tile).dtype
    if category(dtype) > category(view.dtype):
        raise TileError(
            f"{view} holds {view.dtype}, and storing {dtype} there would lose information; "
            f"convert with .astype({view.dtype}) if you mean that"
        )
    value = to_value(tile, view.dtype)
    value = reshaped(value, value.shape or (1,) * view.ndim)
    operands, attrs = _access(view, index, offset, value.shape, layout)
    attrs |= _hints(check_bounds, latency, allow_tma)
    if ordering := access_ordering(memory_order, memory_scope, layout, writes=True):
        indices = window_indices(operands[1 : 1 + view.ndim], value.shape)
        ordered_store(view, indices, value, ordering)
    else:
        emit_statement(STORE, [*operands, value], **attrs)


def num_tiles(array: Array, /, axis: int, shape: object, order: object = "C") -> Tile:
    """How many tiles of `shape` it takes to cover an axis of the array."""
    view, tile_shape = _in_order(array, order), static_shape(shape)
    if len(tile_shape) != view.ndim:
        raise TileError(f"{view} has {view.ndim} axes, but the shape {tile_shape} does not")
    axis = static_axis(axis, view.ndim)
    return Tile(cdiv(view._extents[axis], tile_shape[axis]))
