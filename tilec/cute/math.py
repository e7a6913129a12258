"""The tile language's mathematical functions, on a thread's values as well as on scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.cute.values import elementwise
from tilec.ir.types import f32
from tilec.ops import arithmetic, functions
from tilec.ops.promotion import kind_of


def _lifted(scalar: Callable[..., Any], fast: Callable[..., Any] | None = None) -> Any:
    def function(*operands: Any, fastmath: bool = False) -> Any:
        return elementwise(fast if fastmath and fast else scalar, *operands)

    function.__name__ = function.__qualname__ = scalar.__name__
    function.__doc__ = scalar.__doc__
    return function


def _fast_exp2(x: Any) -> Any:
    return functions.exp2(x, flush_to_zero=kind_of(x).dtype is f32)


abs = _lifted(arithmetic.abs)
atan2 = _lifted(functions.atan2)
ceil = _lifted(functions.ceil)
cos = _lifted(functions.cos)
erf = _lifted(functions.erf)
exp = _lifted(functions.exp)
exp2 = _lifted(functions.exp2, _fast_exp2)
floor = _lifted(functions.floor)
log = _lifted(functions.log)
log2 = _lifted(functions.log2)
maximum = _lifted(arithmetic.maximum)
minimum = _lifted(arithmetic.minimum)
rsqrt = _lifted(functions.rsqrt)
sin = _lifted(functions.sin)
sqrt = _lifted(functions.sqrt)
tan = _lifted(functions.tan)
tanh = _lifted(functions.tanh)
