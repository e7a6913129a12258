"""Casts that read their operands straight from the 32-bit words in which those were packed."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tilec.ir.nodes import Constant, Op, Value
from tilec.ir.numbers import constant, stored
from tilec.ir.types import DType, bf16, f16, f32, u32
from tilec.isa.arithmetic import add, and_, and_xor, shl, shr, sub, xor
from tilec.isa.conversion import PICK, REPACK, bits, convert, permute_bytes, pick, repack

_WORD_BITS = 32
_BOTH_HALVES = 0x10001
_WIDEST = {f16: 10, bf16: 8}
"""The fraction's bits, and for bf16 the exponent's lowest, which is clear in the base."""


class _Field(NamedTuple):
    """Some bits of one register of a row, of which those set in `flips` are to be inverted."""

    row: Value
    register: int
    offset: int = 0
    flips: int = 0


def _earlier(field: _Field, width: int) -> _Field | None:
    """The same bits in an operand of the instruction that made the row, if they lie in one."""
    op = field.row.op
    if op is None or not op.operands:
        return None
    source, position = op.operands[0], field.register
    if op.kind is PICK:
        position = op.attrs["registers"][position]
        for source in op.operands:
            if position < source.type.size:
                break
            position -= source.type.size
        return field._replace(row=source, register=position)
    if op.kind is REPACK and field.row.dtype.bits <= source.dtype.bits:
        word, part = divmod(position, source.dtype.bits // field.row.dtype.bits)
        return _Field(source, word, field.offset + part * field.row.dtype.bits, field.flips)
    integers = source.dtype.is_integer and field.row.dtype.is_integer
    if op.kind is bits or (op.kind is convert and integers):
        return field._replace(row=source)
    if integers and isinstance(other := op.operands[-1], Constant):
        moved = field._replace(row=source, register=position % source.type.size)
        number = int(other.numbers[position % len(other.numbers)])
        return _before_arithmetic(op, moved, width, number)
    return None


def _before_arithmetic(op: Op, field: _Field, width: int, number: int) -> _Field | None:
    ones = (1 << width) - 1
    within = number >> field.offset & ones
    if op.kind in (shl, shr):
        return field._replace(offset=field.offset + (number if op.kind is shr else -number))
    if op.kind is and_:
        return field if within == ones else None
    # Adding to a field's top bit only inverts it, as when a zero point of 8 leaves an int4.
    if op.kind is xor or (op.kind in (add, sub) and number % (1 << field.offset + width - 1) == 0):
        return field._replace(flips=field.flips ^ within)
    return None


def _fields(row: Value, width: int) -> list[_Field]:
    """The earliest place where the low `width` bits of each register can be found."""
    fields = []
    for position in range(row.type.size):
        field = _Field(row, position)
        while (earlier := _earlier(field, width)) is not None and (
            0 <= earlier.offset <= min(earlier.row.dtype.bits, _WORD_BITS) - width
            and not (earlier.row.dtype.is_float and earlier.row.dtype is not row.dtype)
        ):
            field = earlier
        fields.append(field)
    return fields


def _words(fields: Sequence[_Field]) -> Value:
    """A u32 row of the registers that hold these fields of integers."""
    rows = list(dict.fromkeys(field.row for field in fields))
    starts = dict(zip(rows, accumulate((row.type.size for row in rows), initial=0), strict=False))
    return pick(
        [convert(row, to=u32) for row in rows], (starts[f.row] + f.register for f in fields)
    )


def widened_bf16(x: Value) -> Value:
    """As f32. Either half of a word takes one instruction, where LLVM would first split them."""
    fields = _fields(x, bf16.bits)
    if not x.shape or any(field.row.dtype.is_float or field.flips for field in fields):
        return convert(x, to=f32)
    shifts = constant(u32, [bf16.bits - field.offset for field in fields])
    return bits(and_(shl(_words(fields), shifts), 0xFFFF0000), to=f32)


def small_integers_as(x: Value, dtype: DType) -> Value | None:
    """As a 16-bit float, two at a time, or None unless `x` is a row of small integers.

    Set into the fraction of a float whose last place is 1, an integer is added to that float.
    """
    if dtype not in _WIDEST or not x.dtype.is_integer or x.type.size % 2:
        return None
    signed, room = x.fact.low < 0, dtype.precision - 1
    width = max(x.fact.high, ~x.fact.low, 1).bit_length() + signed
    if width > _WIDEST[dtype]:
        return None
    top, base = 1 << width - 1, 1 << room
    exponent = int(stored(constant(dtype, base)).view("u2")[0])
    fields = _fields(x, width)
    pairs = _paired(fields)

    def floats(mask: int, flips: int) -> Value:
        patterns = [exponent | (field.flips ^ flips) & mask for field in fields]
        both = [low | high << 16 for low, high in zip(patterns[::2], patterns[1::2], strict=True)]
        return repack(and_xor(pairs, mask * _BOTH_HALVES, constant(u32, both)), dtype)

    if width <= room:
        bias = top if signed else 0
        return sub(floats(2 * top - 1, bias), base + bias)
    # The top bit lands in the exponent and doubles the base, so subtracting gives it its sign.
    centred = sub(floats(top - 1, 0), floats(top, 0 if signed else top))
    return centred if signed else add(centred, top)


def _paired(fields: Sequence[_Field]) -> Value:
    """Words whose halves start with two neighbouring fields, and go on with any bits."""
    halves = fields[::2], fields[1::2]
    low, high = (
        shr(_words(half), constant(u32, [field.offset % 8 for field in half])) for half in halves
    )

    def two_bytes(field: _Field, word: int) -> int:
        first = field.offset // 8
        return (4 * word + first) | (4 * word + min(first + 1, 3)) << 4

    selectors = [two_bytes(a, 0) | two_bytes(b, 1) << 8 for a, b in zip(*halves, strict=True)]
    return permute_bytes(low, high, constant(u32, selectors))
