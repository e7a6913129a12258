"""The leaves of shapes and strides: static integers, run-time values and basis strides.

A run-time value cannot be compared or tested. Every predicate here therefore means "known to be
true", and the arithmetic keeps a result static wherever it can.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilec_runtime.errors import TileError

Scalar: TypeAlias = Any
"""An `int`, or a run-time value: any object with `+ - * // %`."""

_OPERATORS = ("__add__", "__sub__", "__mul__", "__floordiv__", "__mod__")


class LayoutError(TileError):
    """A malformed layout, or an operation whose result is not a layout."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Basis:
    """A stride that moves `scale` steps along one axis of a coordinate.

    Where that axis is itself a tuple, `scale` is another `Basis`.
    """

    axis: int
    scale: Scalar = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "axis", as_count(self.axis, "an axis"))
        object.__setattr__(self, "scale", as_stride(self.scale))

    def __repr__(self) -> str:
        return f"{self.scale}@{self.axis}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Basis) and same(self, other)

    def __hash__(self) -> int:
        return hash(identity(self))

    def __mul__(self, factor: Scalar) -> Basis:
        return Basis(self.axis, multiply(self.scale, factor))

    __rmul__ = __mul__


def as_scalar(value: object, what: str, *, arrays: bool = False) -> Scalar:
    """Check for an integer or a run-time value. `arrays` admits NumPy's integer arrays."""
    kind = type(value)
    if kind is int:
        return value
    if isinstance(value, numbers.Integral) and kind is not bool:
        return int(value)
    if kind.__module__ == "numpy":
        if arrays and getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u"):
            return value
    elif not isinstance(value, numbers.Number) and all(hasattr(kind, op) for op in _OPERATORS):
        return value
    raise LayoutError(f"{what} must be an integer, not {value!r}")


def as_extent(value: object) -> Scalar:
    extent = as_scalar(value, "an extent")
    if isinstance(extent, int) and extent < 0:
        raise LayoutError(f"an extent cannot be negative, but one is {extent}")
    return extent


def as_stride(value: object) -> Scalar:
    return value if isinstance(value, Basis) else as_scalar(value, "a stride")


def as_constant(value: object, what: str) -> int:
    constant = as_scalar(value, what)
    if not isinstance(constant, int):
        raise LayoutError(f"{what} must be known at compile time")
    return constant


def as_count(value: object, what: str) -> int:
    count = as_constant(value, what)
    if count < 0:
        raise LayoutError(f"{what} cannot be negative, but is {count}")
    return count


def identity(value: Scalar) -> object:
    """A hashable stand-in, by which a run-time value equals only itself."""
    if isinstance(value, Basis):
        return "basis", value.axis, identity(value.scale)
    return value if isinstance(value, int) else ("run-time", id(value))


def same(a: Scalar, b: Scalar) -> bool:
    if isinstance(a, int):
        return isinstance(b, int) and a == b
    return identity(a) == identity(b)


def is_multiple(value: Scalar, divisor: int) -> bool:
    """A run-time value vouches for a factor of itself through an integer `divisibility`."""
    factor = value if isinstance(value, int) else getattr(value, "divisibility", 1)
    return isinstance(factor, int) and factor % divisor == 0


def add(a: Any, b: Any) -> Any:
    """Add two offsets, or two coordinates; the shorter coordinate is padded with zeros."""
    if same(a, 0):
        return b
    if same(b, 0):
        return a
    if isinstance(a, tuple) and isinstance(b, tuple):
        return (*map(add, a, b), *a[len(b) :], *b[len(a) :])
    if isinstance(a, tuple) or isinstance(b, tuple):
        raise LayoutError(f"cannot add {a} and {b}: one is a coordinate and the other an offset")
    return a + b


def multiply(a: Scalar, b: Scalar) -> Scalar:
    if same(a, 0) or same(b, 0):
        return 0
    if same(a, 1):
        return b
    return a if same(b, 1) else a * b


def quotient(a: Scalar, b: Scalar) -> Scalar:
    if same(b, 0):
        raise LayoutError(f"cannot divide {a} by an extent of 0")
    return a if same(b, 1) or same(a, 0) else a // b


def remainder(a: Scalar, b: Scalar) -> Scalar:
    if same(b, 0):
        raise LayoutError(f"cannot divide {a} by an extent of 0")
    return 0 if same(b, 1) or same(a, 0) else a % b


def ceil_quotient(a: Scalar, b: Scalar) -> Scalar:
    return quotient(add(a, b - 1), b)


def scaled(stride: Scalar, factor: Scalar) -> Scalar:
    return stride * factor if isinstance(stride, Basis) else multiply(stride, factor)


def displacement(stride: Scalar, steps: Scalar) -> Any:
    """Where `steps` strides lead: an offset or, for a basis stride, a coordinate."""
    if isinstance(stride, Basis):
        return (*[0] * stride.axis, displacement(stride.scale, steps))
    return multiply(steps, stride)


def split_basis(stride: Scalar) -> tuple[tuple[int, ...], Scalar]:
    """The path of axes that a stride moves along (empty for a plain stride), and how far."""
    path: tuple[int, ...] = ()
    while isinstance(stride, Basis):
        path, stride = (*path, stride.axis), stride.scale
    return path, stride
