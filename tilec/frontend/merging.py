"""How a variable's values meet after a branch or round a loop.

A pattern is a value's outline. What is the same on every path stays in it as itself, and each
part that differs is a `Slot`, which the IR carries.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tilec.frontend.scopes import Undefined, constant_key
from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import Shape, Type, index
from tilec.ops.promotion import Kind, kind_of, promote, to_value
from tilec.ops.shapes import broadcasted
from tilec.ops.tile import Array, Tile, describe
from tilec_runtime.errors import TileError


@dataclass(frozen=True)
class Slot:
    kind: Kind
    shape: Shape

    def __str__(self) -> str:
        return str(Type(self.kind.dtype, self.shape))


class _Missing:
    """The value on a path from which the variable is never read."""


MISSING = _Missing()


def _slot(value: Any) -> Slot | None:
    if isinstance(value, Tile | int | float):
        return Slot(kind_of(value), getattr(value, "shape", ()))
    return value if isinstance(value, Slot) else None


def _parts(array: Array) -> tuple[Value, ...]:
    return array._address, *array._extents, *array._strides


def _like(original: tuple[Any, ...], items: Iterator[Any]) -> tuple[Any, ...]:
    return getattr(original, "_make", tuple)(items)  # type: ignore[no-any-return]


def opened(value: Any, numbers: bool) -> Any:
    """A pattern with a slot for each run-time part of a value and, if asked, each number."""
    if isinstance(value, tuple):
        return _like(value, (opened(item, numbers) for item in value))
    if isinstance(value, Array):
        return _ArraySlots(value)
    if isinstance(value, Tile) or (numbers and isinstance(value, int | float)):
        return _slot(value)
    return value


@dataclass(frozen=True, eq=False)
class _ArraySlots:
    """An array whose address, extents and strides are all carried."""

    like: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ArraySlots) and self.like._names == other.like._names

    def __hash__(self) -> int:
        return hash(self.like._names)


def joined(a: Any, b: Any) -> Any:
    """The pattern that covers two values or patterns. Raises TileError if none does."""
    if a is MISSING or b is MISSING:
        return opened(b if a is MISSING else a, numbers=False)
    if a is b or isinstance(a, Undefined):
        return a
    if isinstance(b, Undefined):
        return b
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return _like(a, map(joined, a, b))
    x, y = (v.like if isinstance(v, _ArraySlots) else v for v in (a, b))
    if isinstance(x, Array) and isinstance(y, Array) and (x.dtype, x.ndim) == (y.dtype, y.ndim):
        return _ArraySlots(replace(x, _names=tuple(dict.fromkeys(x._names + y._names))))
    if not isinstance(a, Tile) and not isinstance(b, Tile) and constant_key(a) == constant_key(b):
        return a
    p, q = _slot(a), _slot(b)
    # A literal, such as the 0 that a sum starts from, takes the other side's shape.
    if p and q and (p.shape == q.shape or any(s.kind.weak and not s.shape for s in (p, q))):
        return Slot(promote(p.kind, q.kind), p.shape or q.shape)
    one, other = (str(v) if isinstance(v, Slot) else describe(v) for v in (x, y))
    raise TileError(f"it is {one} on one path and {other} on another")


def settled(pattern: Any) -> Any:
    """A loop's pattern in which integers that are still weak, being counts, are `index`."""
    if isinstance(pattern, tuple):
        return _like(pattern, map(settled, pattern))
    if isinstance(pattern, Slot) and pattern.kind.weak and pattern.kind.dtype.is_integer:
        return Slot(Kind(index), pattern.shape)
    return pattern


def same_pattern(a: Any, b: Any) -> bool:
    return constant_key(a) == constant_key(b)


def to_slots(pattern: Any, value: Any) -> Iterator[Value]:
    """The IR values that fill a pattern's slots, for one path's value."""
    if isinstance(pattern, tuple):
        for position, part in enumerate(pattern):
            yield from to_slots(part, value if value is MISSING else value[position])
    elif isinstance(pattern, _ArraySlots):
        blank = [constant(index, 0)] * len(_parts(pattern.like))
        yield from blank if value is MISSING else _parts(value)
    elif isinstance(pattern, Slot):
        dtype = pattern.kind.dtype
        yield broadcasted(
            constant(dtype, 0) if value is MISSING else to_value(value, dtype), pattern.shape
        )


def from_slots(pattern: Any, values: Iterator[Value]) -> Any:
    if isinstance(pattern, tuple):
        return _like(pattern, (from_slots(part, values) for part in pattern))
    if isinstance(pattern, _ArraySlots):
        rank = pattern.like.ndim
        address, *rest = (next(values) for _ in range(1 + 2 * rank))
        extents, strides = tuple(rest[:rank]), tuple(rest[rank:])
        return replace(pattern.like, _address=address, _extents=extents, _strides=strides)
    return Tile(next(values), pattern.kind.weak) if isinstance(pattern, Slot) else pattern
