"""Composition, which returns a layout only when it is the composed function.

Read an index of A as digits, one for each of its modes. A is linear in the digits, so
A(x + y) = A(x) + A(y) whenever adding x and y carries nothing. Each mode of B is cut into runs
that do not carry, and if all the runs together cannot carry either, the result is proved at a cost
that does not depend on the sizes. Carries can also cancel, which only a table shows.
"""

from __future__ import annotations

from functools import partial
from typing import Any, overload

from tilec.layout.layout import L, Layout, Mode, concatenate, from_modes, transform
from tilec.layout.modes import get
from tilec.layout.scalars import (
    Basis,
    LayoutError,
    Scalar,
    as_extent,
    multiply,
    same,
    scaled,
    split_basis,
)
from tilec.layout.simplify import by_mode, merge_modes
from tilec.layout.swizzle import ComposedLayout, Swizzle
from tilec.layout.tables import SMALL_TABLE, fit_modes, offsets
from tilec.layout.tuples import Tree, map_leaves, product, unflatten


class _Digits:
    """The modes of a left operand, and how much of each the right operand has used so far."""

    def __init__(self, layout: Layout) -> None:
        self.modes = merge_modes(layout.flat_modes) or list(layout.flat_modes[-1:]) or [(1, 0)]
        # The last digit never carries, so it has no entry. Nothing is known of a run-time extent,
        # so its digit can only be used once and whole, which counts as 1.
        self.room = [extent - 1 if isinstance(extent, int) else 1 for extent, _ in self.modes[:-1]]

    @property
    def may_carry(self) -> bool:
        return any(room < 0 for room in self.room)

    def walk(self, extent: Scalar, stride: Scalar) -> list[Mode] | None:
        """The modes that the indices `extent:stride` become, or None if that is not proved."""
        if same(stride, 0):
            return [(extent, 0)]
        if len(self.modes) == 1:
            return [(extent, scaled(self.modes[0][1], stride))]
        runs: list[Mode] = []
        while not same(extent, 1):
            if whole := self._whole_mode(extent, stride):
                return [*runs, whole]
            digits = self._split(stride)
            if digits is None or (step := self._image(digits)) is None:
                return None
            fits = [
                (self.modes[place][0] - 1) // digit + 1
                for place, digit in enumerate(digits[:-1])
                if digit
            ]
            if not fits:
                return [*runs, (extent, step)]
            if not isinstance(extent, int) or extent % (run := min(extent, *fits)):
                return None
            for place, digit in enumerate(digits[:-1]):
                self.room[place] -= (run - 1) * digit
            runs.append((run, step))
            extent, stride = extent // run, stride * run
        return runs

    def _whole_mode(self, extent: Scalar, stride: Scalar) -> Mode | None:
        """Recognise indices that run along exactly one mode, run-time values included."""
        start = 1
        for place, (length, step) in enumerate(self.modes[:-1]):
            if same(stride, start) and same(extent, length):
                self.room[place] -= length - 1 if isinstance(length, int) else 1
                return extent, step
            start = multiply(start, length)
        return (extent, self.modes[-1][1]) if same(stride, start) else None

    def _split(self, index: Scalar) -> list[int] | None:
        if not isinstance(index, int):
            return None
        digits = []
        for extent, _ in self.modes[:-1]:
            if index and (not isinstance(extent, int) or extent == 0):
                return None
            index, digit = divmod(index, extent) if index else (0, 0)
            digits.append(digit)
        return [*digits, index]

    def _image(self, digits: list[int]) -> Scalar | None:
        """The stride that these digits amount to. There is none along two axes at once."""
        terms = [
            split_basis(scaled(stride, digit))
            for digit, (_, stride) in zip(digits, self.modes, strict=True)
            if digit and not same(stride, 0)
        ]
        if not terms:
            return 0
        path, total = terms[0]
        for other_path, amount in terms[1:]:
            if other_path != path:
                return None
            total = total + amount
        for axis in reversed(path):
            total = Basis(axis, total)
        return total


def _assemble(rhs: Layout, parts: list[list[Mode]]) -> Layout:
    """Put each part in the place of a leaf of `rhs`."""
    layouts = [from_modes(part) for part in parts]
    return Layout(
        unflatten([layout.shape for layout in layouts], rhs.shape),
        unflatten([layout.stride for layout in layouts], rhs.shape),
    )


def _by_digits(lhs: Layout, rhs: Layout) -> Layout | None:
    # A basis stride indexes one mode of the left operand; a plain one has the empty path.
    targets: dict[tuple[int, ...], _Digits] = {}
    parts = []
    for extent, stride in rhs.flat_modes:
        path, step = split_basis(stride)
        if path not in targets:
            targets[path] = _Digits(get(lhs, path) if path else lhs)
        part = [(0, 0)] if same(extent, 0) else targets[path].walk(extent, step)
        if part is None:
            return None
        parts.append(merge_modes(part) if len(part) > 1 else part)
    return None if any(digits.may_carry for digits in targets.values()) else _assemble(rhs, parts)


def _by_table(lhs: Layout, rhs: Layout) -> Layout | None:
    def composed(indices: Layout) -> Any:
        return offsets(ComposedLayout(lhs, 0, indices))

    parts = []
    for mode in rhs.flat_modes:
        part = fit_modes(composed(Layout(*mode)))
        if part is None:
            return None
        parts.append(part)
    result = _assemble(rhs, parts)
    return result if (offsets(result) == composed(rhs)).all() else None


def compose_layouts(lhs: Layout, rhs: Layout) -> Layout:
    result = _by_digits(lhs, rhs)
    if result is not None:
        return result
    if any(same(extent, 0) for extent, _ in rhs.flat_modes):
        return Layout(rhs.shape, map_leaves(lambda _: 0, rhs.shape))
    if not (lhs.is_static and rhs.is_static):
        reason = "whether the result is a layout depends on run-time values"
    elif product(lhs.shape) == 0:
        reason = "the first is empty"
    elif lhs.has_basis or rhs.has_basis or product(rhs.shape) > SMALL_TABLE:
        reason = "the modes of the second do not line up with those of the first"
    elif (result := _by_table(lhs, rhs)) is not None:
        return result
    else:
        reason = "no layout gives the resulting offsets"
    raise LayoutError(f"cannot compose {lhs} with {rhs}: {reason}")


def as_tiler(tiler: Any) -> Tree:
    """Check a tiler, and turn each extent `n` in it into the layout `n:1`."""
    return map_leaves(
        lambda leaf: leaf if isinstance(leaf, Layout | None) else Layout(as_extent(leaf), 1), tiler
    )


def _compose(lhs: Layout, tiler: Tree) -> Layout:
    if isinstance(tiler, tuple):
        return concatenate(by_mode(lhs, tiler, _compose)[: len(tiler)])
    return lhs if tiler is None else compose_layouts(lhs, tiler)


@overload
def composition(lhs: Swizzle, rhs: Any) -> ComposedLayout: ...
@overload
def composition(lhs: L, rhs: Any) -> L: ...
def composition(lhs: Any, rhs: Any) -> Any:
    """The layout R with `R(i) == lhs(rhs(i))`, or a `LayoutError` if there is none.

    `rhs` is a layout, an extent, None (everything), or a tuple of those. A tuple applies mode by
    mode, and drops the modes that it does not reach.
    """
    if isinstance(lhs, Swizzle) or isinstance(rhs, ComposedLayout):
        return ComposedLayout(lhs, 0, rhs)
    return transform(lhs, partial(_compose, tiler=as_tiler(rhs)))
