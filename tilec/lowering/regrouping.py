"""The strides of an array under another row-major shape, and what must hold for there to be any."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import bool_, index
from tilec.isa.arithmetic import and_, eq, le, mul, or_, select
from tilec.lowering.team import ZERO, all_of
from tilec.numerics.integer import floordiv, mod

ONE: Value = constant(index, 1)
_FALSE: Value = constant(bool_, False)


def product(factors: Iterable[Value]) -> Value:
    return reduce(mul, factors, ONE)


def _any_of(conditions: Iterable[Value]) -> Value:
    return reduce(or_, conditions, _FALSE)


def holds_exactly(extents: Sequence[Value], size: Value) -> Value:
    """Whether the extents' product is `size`. It divides, since a product could wrap round."""
    rest, tests = size, []
    for extent in extents:
        tests.append(eq(mod(rest, extent), 0))
        rest = floordiv(rest, extent)
    empty = and_(eq(size, 0), _any_of(eq(extent, 0) for extent in extents))
    natural = all_of(le(0, extent) for extent in extents)
    return and_(natural, or_(empty, all_of([*tests, eq(rest, 1)])))


def regrouped_strides(
    extents: Sequence[Value], strides: Sequence[Value], shape: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The strides for `shape`, and the conditions under which they reach the same elements.

    Wherever an old axis does not carry on from the one inside it, a new axis must begin.
    """
    old = [(n, stride) for n, stride in zip(extents, strides, strict=True) if n.number != 1]
    count, innermost = old.pop() if old else (ONE, ONE)
    onward = mul(innermost, count)
    # For each outer axis: the elements inside it, its stride, and whether it carries on.
    joints = []
    for extent, stride in reversed(old):
        stride = select(eq(extent, 1), onward, stride)
        joints.append((count, stride, eq(stride, onward)))
        count, onward = mul(count, extent), mul(stride, extent)

    new, starts = [ZERO] * len(shape), []
    inside, stride = ONE, innermost
    for axis in reversed([a for a, extent in enumerate(shape) if extent.number != 1]):
        if inside is not ONE:
            starts.append(inside)
            for elements, jump, _ in joints:
                stride = select(eq(elements, inside), jump, stride)
        new[axis] = stride
        inside, stride = mul(inside, shape[axis]), mul(stride, shape[axis])
    conditions = [
        _any_of([compact, eq(count, 0), *(eq(elements, start) for start in starts)])
        for elements, _, compact in joints
    ]
    return new, conditions
