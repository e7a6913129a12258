"""Integers that the host knows, but that a kernel takes as run-time values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import total_ordering
from typing import Any


@total_ordering
class DynamicInt:
    """The layout algebra sees only its `divisibility`. Host code may use it as an integer."""

    __slots__ = ("divisibility", "value")

    def __init__(self, value: int, divisibility: int = 1) -> None:
        self.value, self.divisibility = value, divisibility

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return "?" if self.divisibility == 1 else f"?{{div={self.divisibility}}}"

    def __eq__(self, other: object) -> bool:
        return self.value == (other.value if isinstance(other, DynamicInt) else other)

    def __lt__(self, other: Any) -> bool:
        return self.value < (other.value if isinstance(other, DynamicInt) else other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __neg__(self) -> DynamicInt:
        return DynamicInt(-self.value, self.divisibility)

    def __add__(self, other: Any) -> Any:
        return _apply(operator.add, self, other)

    def __sub__(self, other: Any) -> Any:
        return _apply(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _apply(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return _apply(operator.mul, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _apply(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _apply(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> Any:
        return _apply(operator.mod, self, other)

    def __rmod__(self, other: Any) -> Any:
        return _apply(operator.mod, other, self)

    __radd__, __rmul__ = __add__, __mul__


def known_factor(number: int | DynamicInt) -> int:
    """What divides the number at every launch."""
    return number.divisibility if isinstance(number, DynamicInt) else abs(number)


def _apply(operation: Callable[[int, int], int], a: Any, b: Any) -> Any:
    if not isinstance(a, int | DynamicInt) or not isinstance(b, int | DynamicInt):
        return NotImplemented
    x, y = known_factor(a), known_factor(b)
    value = operation(int(a), int(b))
    if operation is operator.mul:
        factor = x * y
    elif operation is operator.floordiv:
        factor = x // y if isinstance(b, int) and x % y == 0 else 1
    else:
        factor = math.gcd(x, y)
    return DynamicInt(value, factor) if factor else value
