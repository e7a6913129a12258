"""What runs at compile time: unrolled loops, ranges, and Python's built-in functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any, TypeVar

from tilec.ir.types import bool_, f64, index
from tilec.limits import MAX_UNROLL
from tilec.ops import arithmetic, reductions
from tilec.ops.promotion import to_index
from tilec.ops.tile import Operand, Tile, describe, static_int
from tilec_runtime.errors import TileError

_F = TypeVar("_F")


@dataclass(frozen=True)
class Range:
    """Python's `range`, whose bounds may be run-time values."""

    start: Operand
    stop: Operand
    step: Operand


def make_range(*bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise TileError(f"range takes 1 to 3 arguments, not {len(bounds)}")
    for bound in bounds:
        to_index(bound, "a range's bound")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and step == 0:
        raise TileError("a range's step must not be zero")
    return Range(start, stop, step)


def static_iter(iterable: object) -> tuple[Any, ...]:
    """The items of a constant range or sequence. A `for` over them is unrolled."""
    if isinstance(iterable, Range):
        bounds = (iterable.start, iterable.stop, iterable.step)
        iterable = range(*(static_int(bound, "an unrolled range's bound") for bound in bounds))
    if not isinstance(iterable, Iterable):
        raise TileError(f"expected a range or a tuple, not {describe(iterable)}")
    items = tuple(islice(iterable, MAX_UNROLL + 1))
    if len(items) > MAX_UNROLL:
        raise TileError(
            f"more than {MAX_UNROLL} items cannot be unrolled; loop over a range instead"
        )
    return items


def function(helper: _F) -> _F:
    """Marks a helper of kernels. It is optional: any Python function that a kernel calls is inlined."""
    return helper


def _extreme(pairwise: Callable[..., Any], reduction: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*operands: Any, **keywords: Any) -> Any:
        if len(operands) == 1 and isinstance(operands[0], Tile):
            return reduction(*operands, **keywords)
        if set(keywords) - {"propagate_nan"}:
            raise TileError(f"a reduction takes one tile, as in {reduction.__name__}(x, axis=0)")
        operands = static_iter(operands[0]) if len(operands) == 1 else operands
        if not operands:
            raise TileError(f"{reduction.__name__} needs at least one value")
        return reduce(lambda a, b: pairwise(a, b, **keywords), operands)

    return choose


def _sum(x: Any, /, *more: Any, **keywords: Any) -> Any:
    if isinstance(x, Tile):
        return reductions.sum(x, *more, **keywords)
    return reduce(arithmetic.add, (*more, *keywords.values(), *static_iter(x)) or (0,))


def _converter(python: type, dtype: Any) -> Callable[..., Any]:
    return lambda x=0: arithmetic.python_cast(x, dtype) if isinstance(x, Tile) else python(x)


def _len(x: Any) -> Any:
    return x.shape[0] if getattr(x, "ndim", 0) else len(static_iter(x))


BUILTINS: dict[Any, Callable[..., Any]] = {
    abs: arithmetic.abs,
    all: lambda items: all(static_iter(items)),
    any: lambda items: any(static_iter(items)),
    bool: _converter(bool, bool_),
    divmod: arithmetic.divmod,
    enumerate: lambda items, start=0: tuple(enumerate(static_iter(items), start)),
    float: _converter(float, f64),
    int: _converter(int, index),
    isinstance: isinstance,
    len: _len,
    list: lambda items=(): static_iter(items),
    max: _extreme(arithmetic.maximum, reductions.max),
    min: _extreme(arithmetic.minimum, reductions.min),
    pow: arithmetic.pow,
    range: make_range,
    reversed: lambda items: static_iter(items)[::-1],
    round: round,
    sum: _sum,
    tuple: lambda items=(): static_iter(items),
    zip: lambda *rows, strict=False: tuple(zip(*map(static_iter, rows), strict=strict)),
}
"""What each of Python's built-in functions means in a kernel."""

BUILTIN_NAMES = {python.__name__: python for python in BUILTINS}
