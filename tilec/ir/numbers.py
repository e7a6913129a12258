"""How NumPy holds each dtype, for constant folding and the simulator alike.

A float that NumPy lacks is held as its bits, so that compiling never needs `ml_dtypes`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tilec.ir.nodes import Constant, Number
from tilec.ir.types import DType, Shape, Type, bf16, f64

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@cache
def storage(dtype: DType) -> np.dtype[Any]:
    letter = "u" if dtype is bf16 else {"signed": "i"}.get(dtype.kind, dtype.kind[0])
    return np.dtype(f"{letter}{dtype.size}")


def decode(dtype: DType, stored: Array) -> Array:
    """Stored elements as numbers that NumPy can compute with."""
    if dtype is bf16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32) if dtype.is_float and dtype.bits < 32 else stored


def encode(dtype: DType, numbers: Array) -> Array:
    """Numbers as stored elements. Floats round once, to nearest even."""
    if dtype is not bf16:
        return numbers.astype(storage(dtype), copy=False)
    single = numbers.astype(np.float32, copy=False)
    if numbers.dtype == np.float64:
        single = round_to_odd(single, numbers - single)
    bits = single.view(np.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(single), 0x7FFF, rounded).astype(np.uint16)


def round_to_odd(rounded: Array, error: Array) -> Array:
    """Whichever neighbour of `rounded + error` is odd. It survives a second, coarser rounding."""
    bits = rounded.view(f"i{rounded.itemsize}")
    moves = ((error > 0) | (error < 0)) & (bits & 1 == 0)
    step = np.where(np.signbit(error) == np.signbit(rounded), moves, -moves.view(np.int8))
    result: Array = (bits + step).view(rounded.dtype)
    return result


def stored(value: Constant) -> Array:
    wide = np.float64 if value.dtype.is_float else storage(value.dtype)
    return encode(value.dtype, np.array(value.numbers, wide))


def constant(dtype: DType, numbers: Number | Sequence[Number], shape: Shape = ()) -> Constant:
    """A constant of one number, or of one number for each register. Integers wrap around."""
    if isinstance(numbers, int | float):
        numbers = [numbers]
    else:
        shape = (len(numbers),)
    exact: list[Number]
    if not dtype.is_float:
        low, high = dtype.limits
        exact = [(int(number) - low) % (high - low + 1) + low for number in numbers]
    elif dtype is f64:
        exact = [float(number) for number in numbers]
    else:
        with np.errstate(all="ignore"):
            exact = decode(dtype, encode(dtype, np.array(numbers, np.float64))).tolist()
    alike = len(set(map(repr, exact) if dtype.is_float else exact)) == 1
    return Constant(Type(dtype, shape), tuple(exact[:1] if alike else exact))
