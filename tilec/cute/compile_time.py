"""CuTe DSL's spellings for what happens while a kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tilec.ops.builtins import Range, static_iter, static_number
from tilec_runtime.errors import TileError

_F = TypeVar("_F", bound=Callable[..., Any])


def jit(function: _F) -> _F:
    """Marks a function that is plain Python on the host, and is inlined when a kernel calls it."""
    if not hasattr(function, "__code__"):
        raise TileError(f"cute.jit takes a plain Python function, not a {type(function).__name__}")
    vars(function)["_inlined"] = True
    return function


def is_jit(function: object) -> bool:
    return hasattr(function, "_inlined")


def range_constexpr(*bounds: Any) -> tuple[int, ...]:
    """A `range` whose loop is unrolled."""
    if not 1 <= len(bounds) <= 3:
        raise TileError(f"range_constexpr takes 1 to 3 arguments, not {len(bounds)}")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return static_iter(Range(start, stop, step))


def const_expr(value: Any) -> Any:
    """The value itself, which must be known at compile time."""
    return static_number(value, "the argument of const_expr")
