"""Conversions to and from 8-bit floats. The hardware makes them two at a time."""

from __future__ import annotations

import numpy as np

from tilec.ir.nodes import Op
from tilec.ir.numbers import Array, decode, encode, saturate
from tilec.ir.types import FP8, DType, u16, u32
from tilec.isa.base import Writer
from tilec.isa.lanewise import Lanewise


class Fp8Conversion(Lanewise):
    capability = 89


def _pair_type(dtype: DType) -> str:
    return f"{dtype.name.removeprefix('f8')}x2"


def _narrowing(dtype: DType) -> Lanewise:
    def form(out: Writer, op: Op, low: str, high: str) -> str:
        template = f"cvt.rn.satfinite.{_pair_type(dtype)}.f32 $0, $1, $2;"
        return out.asm(template, ["i16"], f"float {high}", f"float {low}", pure=True)[0]

    def compute(*halves: Array) -> Array:
        low, high = (encode(dtype, saturate(dtype, half)).astype(np.uint16) for half in halves)
        return low | high << 8

    return Fp8Conversion(f"cast_to_{dtype}", form, compute, returns=u16)


def _widening(dtype: DType) -> Lanewise:
    def form(out: Writer, op: Op, pair: str) -> str:
        template = f"cvt.rn.f16x2.{_pair_type(dtype)} $0, $1;"
        return out.asm(template, ["i32"], f"i16 {pair}", pure=True)[0]

    def compute(pairs: Array) -> Array:
        numbers = decode(dtype, np.ascontiguousarray(pairs).view(np.uint8))
        return numbers.astype(np.float16).view(np.uint32)

    return Fp8Conversion(f"cast_from_{dtype}", form, compute, returns=u32)


NARROW_PAIR = {dtype: _narrowing(dtype) for dtype in FP8}
"""From two f32 to a u16 that holds both, the first in its low byte. Infinities saturate too."""
WIDEN_PAIR = {dtype: _widening(dtype) for dtype in FP8}
"""From such a u16 to a u32 that holds two f16."""
