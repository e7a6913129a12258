"""Loads and stores that move aligned 128-bit words, wherever their rows start and end.

A load reads the two words that each run of a thread straddles, and shifts the run out of them. Each
word holds at least one element of the array, so reading it cannot fault. A store does the reverse
with runs from shared memory, and writes what is left at each end of a row element by element.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tilec.ir.builder import builder
from tilec.ir.control import if_else
from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.remarks import remark
from tilec.ir.types import index, u32, with_extent
from tilec.isa import memory
from tilec.isa.arithmetic import (
    add,
    and_,
    eq,
    le,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    not_,
    or_,
    select,
    shr,
    sub,
)
from tilec.isa.conversion import convert, permute_bytes, pick, register, repack, spread
from tilec.isa.memory import MAX_ACCESS_BYTES
from tilec.layout.distribution import Distribution
from tilec.layout.parts import Part
from tilec.lowering.access import FAR, SECTOR, View, in_memory
from tilec.lowering.banks import swizzled
from tilec.lowering.coalescing import is_wasteful
from tilec.lowering.staging import Side, Staged, arrange
from tilec.lowering.team import TRUE, ZERO, Coordinate, Team, all_of, total
from tilec.numerics.casts import convert_any

WORD = MAX_ACCESS_BYTES
PEELED, SHIFTED = "peeled", "shifted"
"""Rows start on a word and only their ends are ragged, or else they may start anywhere."""
_REGISTERS = WORD // u32.size
_DEEPEST_SUM = 12
_READING = "each thread reads the aligned words round its elements, then shifts and masks them"
_PEELING = "a thread that holds a row's end stores it element by element"
_SHIFTING = "the tile is shifted in shared memory, and each row's ends are stored apart"


def holds_words(view: View, layout: Distribution) -> bool:
    """Whether an access is to be realigned, and each thread has whole words' worth of it."""
    return view.realigned and layout.run_length(view.tile_order[0]) % view.run == 0


def is_scattered(view: View, layout: Distribution) -> bool:
    """Whether a layout made for another axis leaves a realigned access narrow and spread out."""
    if not view.realigned or holds_words(view, layout):
        return False
    axis, item = view.tile_order[0], view.type.dtype.size
    across_rows = any(mode.axis not in (axis, None) for mode in layout.threads[:1])
    # As for a store, each instruction is judged alone.
    return across_rows and is_wasteful(layout, axis, view.vector, item, writes=True)


def is_plain_zero(padding: float) -> bool:
    return padding == 0 and math.copysign(1, padding) > 0


def load_realigned(
    team: Team, view: View, layout: Distribution, padding: float | None, **place: Any
) -> Value:
    """The registers of `layout`, which must hold words. With no `padding`, any bits will do."""
    remark("realigned", builder().span, view=view, width=WORD, how=_READING)
    axis, run, dtype = view.tile_order[0], view.run, view.type.dtype
    registers = layout.in_runs(axis)
    view = view.at(layout, registers[::run])
    coordinates = team.coordinates(layout, registers[::run])
    column, shift = coordinates[axis], misalignment(view, coordinates, WORD)
    address, offsets = view.addresses(coordinates)
    low, end = view.limits(axis, padded=True)
    assert end is not None
    rows = and_(view.inside(layout, coordinates, but=axis), lt(_from(low), end))

    def words(ahead: int) -> Value:
        # Counted from their far ends, since coordinates are never negative.
        ends = add(column.base, sub(run + ahead * run, in_elements(view, shift)))
        touching = Coordinate(ends, column.offsets).between(low and add(low, 1), add(end, run))
        attrs = {"width": WORD, "offsets": tuple(at + ahead * WORD for at in offsets), **place}
        attrs |= view.ownership(team, layout)
        return memory.load(u32, sub(address, shift), and_(rows, touching), loose=True, **attrs)

    data = words(0) if shift.number == 0 else _shifted(words(0), words(1), shift)
    data = convert_any(repack(data, in_memory(dtype)), dtype)
    if padding is None:
        return pick(data, np.argsort(registers))
    lanes = team.coordinates(layout, registers)
    inside = lanes[axis].between(*view.limits(axis, padded=False))
    if not is_plain_zero(padding):
        inside = and_(inside, view.inside(layout, lanes, but=axis))
    return pick(select(inside, data, padding), np.argsort(registers))


def store_peeled(
    team: Team, view: View, layout: Distribution, data: Value, arrays: tuple[str, ...]
) -> None:
    """For rows that start on a word. Only a thread that holds a row's end takes the branch."""
    remark("realigned", builder().span, view=view, width=WORD, how=_PEELING)
    axis, run, data = view.tile_order[0], view.run, convert_any(data, in_memory(data.dtype))
    registers = layout.in_runs(axis)
    coordinates = team.coordinates(layout, registers[::run])
    address, offsets = view.addresses(coordinates)
    low, end = view.limits(axis, padded=True)
    assert end is not None
    rows = and_(view.inside(layout, coordinates, but=axis), team.is_owner(layout))
    if end.fact.low < -FAR:  # or the subtraction could wrap round
        end = maximum(end, 0)
    whole = spread(coordinates[axis].between(low, sub(end, run - 1)), len(offsets))
    place = {"memory": arrays, **(view.ownership(team, layout) or own_bytes(view))}
    wide = {"width": WORD, "offsets": offsets}
    memory.store(pick(data, registers), address, and_(rows, whole), **wide, **place)

    def store_ends() -> None:
        order, address, enabled, attrs = view.accesses(team, layout)
        count = len(attrs["offsets"])
        left = pick(not_(whole), np.arange(count) * len(offsets) // count)
        enabled = all_of([enabled, left, team.is_owner(layout)])
        memory.store(pick(data, order), address, enabled, **attrs | place)

    ragged = spread(and_(not_(whole), coordinates[axis].between(low, end)), len(offsets))
    holds_end = reduce(or_, (register(ragged, i) for i in range(len(offsets))))
    if_else(holds_end, store_ends, diverges=True)


def store_shifted(
    team: Team,
    view: View,
    layout: Distribution,
    data: Value,
    step: int | None = None,
    **place: Any,
) -> None:
    """For rows that may start anywhere, from any layout. If that has one axis more than the view,
    its last two together make a row. `place` has the stores' `memory` and other attributes.

    Writing part of a sector costs a read of it from memory. So tiles may be made to overlap, `step`
    apart, and each then writes from its first boundary between sectors to that of the next tile.
    """
    remark("realigned", builder().span, view=view, width=WORD, how=_SHIFTING)
    axis, run, data = view.tile_order[0], view.run, convert_any(data, in_memory(data.dtype))
    box = padded_to_words(view)
    words = replace(view.coalesced_layout(team.threads), shape=box)
    ends = Distribution.blocked(with_extent(box, axis, 2 * run), view.tile_order, 1, team.threads)
    registers = words.in_runs(axis)
    view, at_ends = view.at(words, registers[::run]), view.at(ends, np.arange(ends.registers))
    own, following = Part.whole(words), Part.whole(words).starting_at(axis, run)
    written = Part.whole(layout)
    if len(layout.shape) == len(box):
        fills = layout.padded_shape[axis] >= box[axis]
        written = Part.whole(replace(layout, shape=box) if fills else layout)._replace(shape=box)
    arrangement = arrange((written,), own, data.dtype.size, reads=2)
    staged, side = Staged.of(team, data.dtype, arrangement), arrangement.reader
    staged.write(data, arrangement.writers[0], 0)
    place |= own_bytes(view)

    coordinates = team.coordinates(words, registers[::run])
    ahead = misalignment(view, coordinates, WORD, ahead=True)
    first, last = _share(view, coordinates, step)
    starts = add(coordinates[axis].base, in_elements(view, ahead))
    if step is not None and last.shape:
        starts = spread(starts, last.type.size)
    whole = Coordinate(starts, coordinates[axis].offsets).between(first, sub(last, run - 1))
    enabled = all_of([whole, view.inside(words, coordinates, but=axis), team.is_owner(words)])
    near, far = (
        repack(pick(staged.read(replace(side, part=part), 0, ()), registers), u32)
        for part in (own, following)
    )
    address, offsets = view.addresses(coordinates)
    wide = {"width": WORD, "offsets": offsets}
    memory.store(_shifted(near, far, ahead), add(address, ahead), enabled, **wide, **place)

    needed = lt(team.thread, ends.thread_count)
    if step is not None:
        window = view.windows[axis]
        near_end = lt(sub(window.extent, window.origin), window.size)
        needed = and_(needed, or_(eq(window.origin, 0), near_end))
    if_else(needed, partial(_store_ends, staged, side, at_ends, ends, step, place), diverges=True)


def padded_to_words(view: View) -> tuple[int, ...]:
    """The shape that a shifted store takes in shared memory."""
    axis, run = view.tile_order[0], WORD // view.type.dtype.size
    return tuple(n + -n % run if a == axis else n for a, n in enumerate(view.type.shape))


def _store_ends(
    staged: Staged,
    side: Side,
    view: View,
    layout: Distribution,
    step: int | None,
    place: dict[str, Any],
) -> None:
    """`layout` has two runs for each row: before its first whole word, and after its last."""
    team, axis, run, item = staged.team, view.tile_order[0], view.run, staged.dtype.size
    coordinates = team.coordinates(layout)
    ahead = in_elements(view, misalignment(view, coordinates, WORD, ahead=True))
    first, last = _share(view, coordinates, step)
    first, lane = _from(first), coordinates[axis].value
    head_end = add(first, and_(sub(ahead, first), run - 1))
    tail = sub(last, and_(sub(last, ahead), run - 1))
    in_head = lt(lane, run)
    column = add(select(in_head, first, tail), and_(lane, run - 1))
    left = select(in_head, lt(column, head_end), le(head_end, column))
    rows = and_(view.inside(layout, coordinates, but=axis), team.is_owner(layout))
    enabled = all_of([left, lt(column, last), rows])
    zeros = (0,) * layout.registers
    column = minimum(maximum(column, 0), view.type.shape[axis])
    coordinates[axis] = Coordinate(column, zeros)
    within = total(mul(c.value, int(p)) for c, p in zip(coordinates, side.pitches, strict=True))
    source = add(staged.base, swizzled(within, staged.swizzle))
    data = memory.load(
        staged.dtype, source, enabled, memory=staged.buffer, width=item, offsets=zeros
    )
    address, offsets = view.addresses(coordinates)
    memory.store(data, address, enabled, width=item, offsets=offsets, **place)


def _share(
    view: View, coordinates: Sequence[Coordinate], step: int | None
) -> tuple[Value | None, Value]:
    """The columns between which this tile writes the rows of these lanes."""
    axis = view.tile_order[0]
    low, end = view.limits(axis, padded=True)
    assert end is not None
    end = maximum(end, 0)
    if step is None:
        return low and minimum(low, view.type.shape[axis]), end
    boundary = in_elements(view, misalignment(view, coordinates, SECTOR, ahead=True))
    return select(eq(view.origins[axis], 0), 0, boundary), minimum(end, add(boundary, step))


def _from(low: Value | None) -> Value:
    return ZERO if low is None else maximum(low, 0)


def own_bytes(view: View) -> dict[str, Any]:
    """Tells the barrier pass that the parts of one store never write the same byte."""
    return {"_owner": (object(), view.address, *view.origins, *view.extents, *view.strides)}


def in_elements(view: View, count: Value) -> Value:
    return shr(count, view.type.dtype.size.bit_length() - 1)


def misalignment(
    view: View, coordinates: Sequence[Coordinate], boundary: int, ahead: bool = False
) -> Value:
    """The bytes by which each lane's row starts past a boundary or, if `ahead`, short of one."""
    terms = [remainder(view.corner, boundary)]
    for axis, (coordinate, pitch) in enumerate(zip(coordinates, view.pitches, strict=True)):
        if axis != view.tile_order[0]:
            # Rows that are a whole period apart then share their arithmetic.
            period = boundary // math.gcd(boundary, pitch.fact.divisor)
            row = add(coordinate.base, constant(index, [at % period for at in coordinate.offsets]))
            terms.append(mul(row, remainder(pitch, boundary)))
    past = total(terms)
    return and_(sub(0, past) if ahead else past, boundary - 1)


def remainder(value: Value, modulus: int) -> Value:
    known = known_remainder(value, modulus)
    return and_(value, modulus - 1) if known is None else constant(index, known)


def known_remainder(value: Value, modulus: int, depth: int = 0) -> int | None:
    """By a power of two, which wrap-around does not disturb. A halo's is often known."""
    if value.fact.divisor % modulus == 0 or value.fact.exact is not None:
        return (value.fact.exact or 0) % modulus
    op = value.op
    if op is None or op.kind not in (add, sub, mul) or depth > _DEEPEST_SUM:
        return None
    a, b = op.operands
    if op.kind is mul:
        a, b = (b, a) if a.fact.exact is not None else (a, b)
        if b.fact.exact is None:
            return None
        rest = known_remainder(a, modulus // math.gcd(modulus, b.fact.low), depth + 1)
        return None if rest is None else rest * b.fact.low % modulus
    x = known_remainder(a, modulus, depth + 1)
    y = None if x is None else known_remainder(b, modulus, depth + 1)
    return None if x is None or y is None else (x + y if op.kind is add else x - y) % modulus


def _shifted(first: Value, second: Value, shift: Value) -> Value:
    """Of each pair of words, the 16 bytes that start `shift` bytes into the first."""
    count = first.type.size // _REGISTERS
    own = np.arange(first.type.size).reshape(count, -1)
    data, table = [first, second], np.hstack([own, own + own.size])
    splits = shift.fact.divisor % u32.size != 0

    def for_each(value: Value, width: int) -> Value:
        return pick(value, np.arange(count).repeat(width)) if value.shape else value

    for registers in (2, 1):
        width = _REGISTERS + splits + (registers - 1)
        near, far = (pick(data, table[:, at : at + width].ravel()) for at in (0, registers))
        skips = ne(and_(shift, registers * u32.size), 0)
        if shift.fact.divisor % (2 * registers * u32.size) == 0:
            skips = not_(TRUE)
        data = [select(for_each(skips, width), far, near)]
        table = np.arange(count * width).reshape(count, -1)
    if not splits:
        return data[0]
    selector = add(mul(convert(and_(shift, u32.size - 1), to=u32), 0x1111), 0x3210)
    low, high = (pick(data, table[:, at : at + _REGISTERS].ravel()) for at in (0, 1))
    return permute_bytes(low, high, for_each(selector, _REGISTERS))
