"""Complements and inverses, and the contiguous run that two layouts share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from tilec.layout.layout import (
    AnyLayout,
    Layout,
    LayoutHolder,
    Mode,
    as_layout,
    from_modes,
    innermost,
)
from tilec.layout.scalars import LayoutError, Scalar, ceil_quotient, is_multiple, multiply, same
from tilec.layout.simplify import merge_modes
from tilec.layout.swizzle import ComposedLayout, Swizzle
from tilec.layout.tuples import Tree, product


class _Placed(NamedTuple):
    """A mode, with the step that it makes in the layout's index."""

    extent: Scalar
    stride: Scalar
    index_step: Scalar


def _moving_modes(layout: Layout, action: str) -> list[_Placed]:
    """The modes that change the offset."""
    if as_layout(layout).has_basis:
        raise LayoutError(f"cannot {action} {layout}: it gives coordinates, not offsets")
    modes = []
    index_step = 1
    for extent, stride in layout.flat_modes:
        if not same(extent, 1) and not same(stride, 0):
            modes.append(_Placed(extent, stride, index_step))
        index_step = multiply(index_step, extent)
    return modes


def _contiguous_modes(modes: list[_Placed]) -> Iterator[_Placed]:
    """The modes that are known to count 0, 1, 2... together, fastest first."""
    unused = dict(enumerate(modes))
    covered = 1
    while found := [place for place, mode in unused.items() if same(mode.stride, covered)]:
        mode = unused.pop(found[0])
        yield mode
        covered = multiply(covered, mode.extent)


def _by_stride(layout: Layout, action: str) -> list[_Placed]:
    """The moving modes, smallest stride first, each known to start beyond the one before."""
    modes = _moving_modes(layout, action)
    if any(same(extent, 0) for extent, _ in layout.flat_modes):
        raise LayoutError(f"cannot {action} {layout}: it is empty")
    if any(isinstance(mode.stride, int) and mode.stride < 0 for mode in modes):
        raise LayoutError(f"cannot {action} {layout}: it has a negative stride")
    contiguous = list(_contiguous_modes(modes))
    if len(contiguous) == len(modes):
        return contiguous
    if len(modes) == 1:
        return modes
    unknown = f"cannot {action} {layout}: whether its modes overlap depends on run-time values"
    if not all(isinstance(mode.stride, int) for mode in modes):
        raise LayoutError(unknown)
    modes.sort(key=lambda mode: mode.stride)
    for mode, following in pairwise(modes):
        if not isinstance(mode.extent, int):
            raise LayoutError(unknown)
        if following.stride < mode.extent * mode.stride:
            raise LayoutError(f"cannot {action} {layout}: its modes overlap or interleave")
    return modes


class Gaps(NamedTuple):
    """How copies of a layout fit into the holes between its own offsets."""

    modes: list[Mode]
    period: Scalar
    """The distance at which the layout and those copies repeat."""
    exact: bool
    """Whether the copies leave no hole."""


def gaps(layout: Layout) -> Gaps:
    ordered = _by_stride(layout, "complement")
    if len(list(_contiguous_modes(ordered))) == len(ordered):
        return Gaps([], product([mode.extent for mode in ordered]), exact=True)
    modes: list[Mode] = []
    period, exact = 1, True
    for extent, stride, _ in ordered:
        modes.append((stride if period == 1 else stride // period, period))
        exact = exact and (period == 1 or stride % period == 0)
        period = multiply(extent, stride)
    return Gaps(merge_modes(modes), period, exact)


def complement(input: Layout, cotarget: Tree = None) -> Layout:
    """The increasing layout of the places at which copies of `input` start, up to `cotarget`.

    The last mode rounds up. With no `cotarget`, only the holes inside `input` are filled.
    """
    modes, period, _ = gaps(input)
    repeats = 1 if cotarget is None else ceil_quotient(product(cotarget), period)
    return from_modes(merge_modes([*modes, (repeats, period)]))


def right_inverse(input: Layout) -> Layout:
    """The layout R with `input(R(i)) == i`, for as long as `input` is known to be contiguous."""
    modes = _contiguous_modes(_moving_modes(input, "invert"))
    if same(product(input.shape), 0):
        return Layout(0, 0)
    return from_modes(merge_modes((mode.extent, mode.index_step) for mode in modes))


def left_inverse(input: Layout) -> Layout:
    """The layout L with `L(input(i)) == i`. Along a mode of stride 0, it gives coordinate 0."""
    ordered = _by_stride(input, "invert")
    if len(list(_contiguous_modes(ordered))) == len(ordered):
        return right_inverse(input)
    modes: list[Mode] = [(ordered[0].stride, 0)]
    for mode, following in pairwise(ordered):
        if following.stride % mode.stride:
            merged = from_modes(merge_modes(input.flat_modes))
            if len(merged.flat_modes) < len(input.flat_modes):
                return left_inverse(merged)
            raise LayoutError(
                f"cannot invert {input}: stride {mode.stride} does not divide {following.stride}"
            )
        modes.append((following.stride // mode.stride, mode.index_step))
    return from_modes(merge_modes([*modes, (ordered[-1].extent, ordered[-1].index_step)]))


def _unbroken_run(target: AnyLayout) -> int:
    """The length of the runs that survive whatever follows the innermost layout; 0 for any."""
    if not isinstance(target, LayoutHolder):
        return 0
    run = _unbroken_run(target.layout)
    if not isinstance(target, ComposedLayout) or target.inner is None:
        return run
    if not isinstance(target.inner, Swizzle):
        return 1
    if target.inner.bits == 0:
        return run
    run = math.gcd(run, 1 << target.inner.base)
    # A run that starts off the swizzle's grid is cut where it crosses that grid.
    shifted: Layout | ComposedLayout = target
    while isinstance(shifted, ComposedLayout):
        while not is_multiple(shifted.offset, run):
            run //= 2
        shifted = shifted.outer
    return run


def _static_inverse(target: AnyLayout) -> list[Mode]:
    modes = _contiguous_modes(_moving_modes(innermost(target), "vectorise"))
    static = takewhile(lambda mode: isinstance(mode.extent, int) and mode.extent > 0, modes)
    return merge_modes((mode.extent, mode.index_step) for mode in static)


def max_common_layout(a: AnyLayout, b: AnyLayout) -> Layout:
    """The indices, in order, of the longest vector that is contiguous in both layouts.

    Its size divides the contiguous run of each, so the same width serves every vector.
    """
    limit = math.gcd(_unbroken_run(a), _unbroken_run(b))
    common: list[Mode] = []
    for (extent, step), (other_extent, other_step) in zip(
        _static_inverse(a), _static_inverse(b), strict=False
    ):
        if not same(step, other_step):
            break
        shared = math.gcd(extent, other_extent, limit)
        common.append((shared, step))
        if shared != extent or shared != other_extent:
            break
        limit //= shared
    return from_modes(merge_modes(common))


def max_common_vector(a: AnyLayout, b: AnyLayout) -> int:
    """How many elements at a time are contiguous in both layouts. Alignment is not considered."""
    return int(product(max_common_layout(a, b).shape))
