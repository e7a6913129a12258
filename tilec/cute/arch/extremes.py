"""The hardware's maximum and minimum, which pass over a NaN as C's `fmax` and `fmin` do."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilec.cute.values import elementwise
from tilec.ops.arithmetic import maximum, minimum


def fmax(a: Any, b: Any) -> Any:
    """The greater of two values, or the one that is not NaN."""
    return elementwise(partial(maximum, propagate_nan=False), a, b)


def fmin(a: Any, b: Any) -> Any:
    """The lesser of two values, or the one that is not NaN."""
    return elementwise(partial(minimum, propagate_nan=False), a, b)
