"""Casts for fp8 and tf32, the floats that only memory and tensor cores take."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.ir.nodes import Constant, Value
from tilec.ir.numbers import TF32_DROPPED_BITS, TF32_MASK, constant, saturate
from tilec.ir.types import DType, Type, f16, f32, tf32, u16, u32
from tilec.isa.arithmetic import add, and_, eq, select, shr
from tilec.isa.conversion import bits, pick, register, repack
from tilec.isa.fp8 import NARROW_PAIR, WIDEN_PAIR

_NAN = 0x7FFFFFFF


def _in_pairs(x: Value, convert_row: Callable[[Value], Value]) -> Value:
    """Extends a conversion of an even number of registers to any row, and to a scalar."""
    count = x.type.size
    row = convert_row(pick(x, [*range(count), *[count - 1] * (count % 2)]))
    return pick(row, range(count)) if x.shape else register(row)


def _retyped(x: Constant, dtype: DType) -> Constant:
    numbers = saturate(dtype, np.array(x.numbers)).tolist()
    return Constant(Type(dtype, x.shape), constant(dtype, numbers).numbers)


def to_storage(x: Value, dtype: DType) -> Value:
    """An f32 rounded to nearest even."""
    if isinstance(x, Constant):
        return _retyped(x, dtype)
    if dtype is tf32:  # sm_80's own instruction rounds ties away from zero
        pattern = bits(x, to=u32)
        odd = and_(shr(pattern, TF32_DROPPED_BITS), 1)
        rounded = add(add(pattern, odd), (1 << TF32_DROPPED_BITS - 1) - 1)
        return bits(and_(select(eq(x, x), rounded, _NAN), TF32_MASK), to=tf32)

    def narrow(row: Value) -> Value:
        low, high = (pick(row, range(first, row.type.size, 2)) for first in (0, 1))
        return repack(NARROW_PAIR[dtype](low, high), dtype)

    return _in_pairs(x, narrow)


def from_storage(x: Value) -> Value:
    """The same numbers in a type that has arithmetic."""
    if isinstance(x, Constant):
        return _retyped(x, f32)
    if x.dtype is tf32:  # one that was loaded may have low bits, which tensor cores ignore
        return bits(and_(bits(x, to=u32), TF32_MASK), to=f32)
    return _in_pairs(x, lambda row: repack(WIDEN_PAIR[x.dtype](repack(row, u16)), f16))
