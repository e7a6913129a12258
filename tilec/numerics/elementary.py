"""Elementary functions. The common f32 ones are written out, since linking libdevice is slow."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tilec.ir.elementwise import Composite
from tilec.ir.nodes import Value
from tilec.ir.numbers import Array
from tilec.ir.types import f32, i32
from tilec.isa import arithmetic
from tilec.isa.arithmetic import ex2, ex2_ftz, fma, fma_saturated, mul, shl, sub
from tilec.isa.conversion import bits
from tilec.isa.library import library_function
from tilec.numerics.casts import in_f32

LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2**23
"""Added to a small f32, it leaves the nearest integer in the low bits."""


def _split(number: float) -> tuple[float, float]:
    """Two f32 values whose sum is much closer to `number` than one can be."""
    high = float(np.float32(number))
    return high, number - high


def _exp(x: Value) -> Value:
    """2^n * 2^f, where n is x*log2(e) rounded and held to -126..126, and f is what is left."""
    high, low = _split(LOG2_E)
    position = fma_saturated(x, LOG2_E / 252, 0.5)
    biased = fma(position, 252.0, _ROUNDER + 1)  # n + 127, which is the exponent field of 2^n
    fraction = fma(x, low, fma(x, high, sub(_ROUNDER + 127, biased)))
    return mul(ex2_ftz(fraction), bits(shl(bits(biased, to=i32), 23), to=f32))


def _function(
    name: str, reference: Callable[..., Array], inline: Callable[..., Value] | None = None
) -> Composite:
    linked = library_function(name, reference)

    def expand(*operands: Value) -> Value:
        return (inline if inline and operands[0].dtype is f32 else linked)(*operands)

    return Composite(name, in_f32(expand))


exp = _function("exp", np.exp, _exp)
exp2 = _function("exp2", np.exp2, ex2)
log = _function("log", np.log)
log2 = _function("log2", np.log2)
tanh = _function("tanh", np.tanh)
rsqrt = _function("rsqrt", lambda x: 1 / np.sqrt(x), arithmetic.rsqrt)
sin = _function("sin", np.sin)
cos = _function("cos", np.cos)
tan = _function("tan", np.tan)
sinh = _function("sinh", np.sinh)
cosh = _function("cosh", np.cosh)
power = _function("pow", np.power)
atan2 = _function("atan2", np.arctan2)
sqrt = Composite("fsqrt", in_f32(arithmetic.sqrt))
floor = Composite("ffloor", in_f32(arithmetic.floor))
ceil = Composite("fceil", in_f32(arithmetic.ceil))
