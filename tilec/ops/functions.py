"""Mathematical functions. Integers become f32, and narrow floats are computed in f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.ir.elementwise import Elementwise
from tilec.ir.types import f32
from tilec.numerics import elementary
from tilec.ops.arithmetic import apply, are_numbers, as_real, in_double
from tilec.ops.promotion import Kind, kind_of
from tilec.ops.tile import Operand, static_flag
from tilec_runtime.errors import TileError


def _evaluate(rule: Elementwise, host: Callable[..., Any], *operands: Operand) -> Any:
    if are_numbers(*operands):  # literals keep full precision
        return in_double(host, *operands)
    return apply(rule, operands, as_real)


def _unary(name: str, host: Callable[..., Any], meaning: str) -> Callable[[Operand], Any]:
    def function(x: Operand, /) -> Any:
        if name in ("floor", "ceil") and not kind_of(x).dtype.is_float:
            return x
        return _evaluate(getattr(elementary, name), host, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, elementwise."
    return function


exp = _unary("exp", np.exp, "e to the power `x`")
log = _unary("log", np.log, "The natural logarithm")
log2 = _unary("log2", np.log2, "The logarithm to base 2")
sqrt = _unary("sqrt", np.sqrt, "The square root, correctly rounded")
rsqrt = _unary("rsqrt", lambda x: 1 / np.sqrt(x), "The reciprocal of the square root")
sin = _unary("sin", np.sin, "The sine")
cos = _unary("cos", np.cos, "The cosine")
tan = _unary("tan", np.tan, "The tangent")
sinh = _unary("sinh", np.sinh, "The hyperbolic sine")
cosh = _unary("cosh", np.cosh, "The hyperbolic cosine")
tanh = _unary("tanh", np.tanh, "The hyperbolic tangent")
erf = _unary("erf", np.vectorize(math.erf), "The error function")
gelu = _unary(
    "gelu", lambda x: x / 2 * math.erfc(-x / math.sqrt(2)), "`x / 2 * (1 + erf(x / sqrt(2)))`"
)
floor = _unary("floor", np.floor, "The greatest whole number not above `x`")
ceil = _unary("ceil", np.ceil, "The least whole number not below `x`")


def exp2(x: Operand, /, *, flush_to_zero: bool = False) -> Any:
    """2 to the power `x`, elementwise.

    With `flush_to_zero`, which is for f32, it is one instruction and denormal results become 0.
    """
    if not static_flag(flush_to_zero, "flush_to_zero"):
        return _evaluate(elementary.exp2, np.exp2, x)
    kind = as_real(kind_of(x))
    if kind.dtype is not f32 and not kind.weak:
        raise TileError(f"flush_to_zero is for f32, not {kind.dtype}; convert with .astype(f32)")
    return apply(elementary.exp2_flushing, (x,), lambda _: Kind(f32))


def atan2(x1: Operand, x2: Operand, /) -> Any:
    """The angle of the point (`x2`, `x1`), elementwise."""
    return _evaluate(elementary.atan2, np.arctan2, x1, x2)
