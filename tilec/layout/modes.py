"""Measuring and rearranging modes. These work alike on tuples, layouts and holders of layouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilec.layout.layout import (
    AnyLayout,
    Layout,
    LayoutHolder,
    as_layout,
    concatenate,
    pick,
    transform,
)
from tilec.layout.scalars import LayoutError, Scalar, add, as_constant, as_count, multiply, same
from tilec.layout.swizzle import ComposedLayout, Swizzle, slice_and_offset
from tilec.layout.tables import SMALL_TABLE, is_static, offsets
from tilec.layout.tuples import (
    Tree,
    as_coord,
    as_tree,
    has_none,
    keep,
    leaves,
    product,
    show,
    top_modes,
)

Path: TypeAlias = int | Sequence[int]
"""A mode, or the way down to a nested one."""


def _shape_of(value: Any) -> Tree:
    return value.shape if isinstance(value, AnyLayout) else as_tree(value)


def _rearranged(value: Any, change: Callable[[Tree], Tree]) -> Any:
    if isinstance(value, AnyLayout):
        return transform(value, lambda layout: Layout(change(layout.shape), change(layout.stride)))
    return change(as_tree(value))


def get(input: Any, mode: Path) -> Any:
    """The mode at the end of a path: `get(x, [1, 0])` is `x[1][0]`."""

    def descend(tree: Tree) -> Tree:
        for position in top_modes(as_tree(mode)):
            tree = pick(tree, position)
        return tree

    return _rearranged(input, descend)


def size(a: Any, mode: Path = ()) -> Scalar:
    """The number of coordinates."""
    return product([_shape_of(leaf) for leaf in leaves(get(_shape_of(a), mode))])


def rank(a: Any, mode: Path = ()) -> int:
    """The number of top-level modes."""
    return len(top_modes(get(_shape_of(a), mode)))


def depth(a: Any, mode: Path = ()) -> int:
    """How deeply the modes nest: 0 for an integer, 1 for a flat tuple."""
    shape = get(_shape_of(a), mode)
    return 1 + max(map(depth, shape), default=0) if isinstance(shape, tuple) else 0


def cosize(a: AnyLayout, mode: Path = ()) -> Scalar:
    """How many elements the offsets span. A run-time stride is taken to be non-negative."""
    target = get(a, mode)
    if isinstance(target, ComposedLayout):
        return _composed_cosize(target)
    if isinstance(target, LayoutHolder):
        return cosize(target.layout)
    layout = as_layout(target)
    if layout.has_basis:
        raise LayoutError(f"{layout} gives coordinates, so it has no cosize")
    if any(same(extent, 0) for extent, _ in layout.flat_modes):
        return 0
    span = 1
    for extent, stride in layout.flat_modes:
        span = add(span, multiply(extent - 1, abs(stride) if isinstance(stride, int) else stride))
    return span


def _composed_cosize(layout: ComposedLayout) -> Scalar:
    """One past the last offset, or a bound on that where no table can be made."""
    end = add(cosize(layout.outer), layout.offset)
    if layout.inner is None:
        return end
    if is_static(layout) and size(layout) <= SMALL_TABLE:
        return int(offsets(layout).max(initial=-1)) + 1
    if isinstance(layout.inner, Swizzle):
        period = layout.inner.period
        return (end + (period - 1)) // period * period
    return cosize(layout.inner)


def flatten(a: Any) -> Any:
    """Remove all nesting."""
    return _rearranged(a, lambda tree: tuple(leaves(tree)) if isinstance(tree, tuple) else tree)


def select(input: Any, mode: Path) -> Any:
    """The listed top-level modes, in the order given."""
    positions = top_modes(as_tree(mode))
    return _rearranged(input, lambda tree: tuple(pick(tree, place) for place in positions))


def group_modes(input: Any, begin: int, end: int | None = None) -> Any:
    """Nest the modes from `begin` up to `end` into one. Negative numbers count from the end."""
    count = rank(input)
    bounds = as_constant(begin, "a mode"), count if end is None else as_constant(end, "a mode")
    first, last = (bound + count if bound < 0 else bound for bound in bounds)
    if not 0 <= first < last <= count:
        raise LayoutError(f"cannot group modes {begin} to {end} of {show(_shape_of(input))}")

    def group(tree: Tree) -> Tree:
        modes = top_modes(tree)
        return (*modes[:first], modes[first:last], *modes[last:])

    return _rearranged(input, group)


def _extended(input: Any, elem: Any, up_to_rank: int | None, *, in_front: bool) -> Any:
    copies = 1 if up_to_rank is None else as_count(up_to_rank, "a rank") - rank(input)
    if copies < 0:
        raise LayoutError(f"{show(_shape_of(input))} already has more than {up_to_rank} modes")
    if copies == 0:
        return input

    def extend(modes: tuple[Any, ...], new: Any) -> tuple[Any, ...]:
        return (new,) * copies + modes if in_front else modes + (new,) * copies

    if isinstance(input, AnyLayout):
        mode = Layout(1, 0) if elem is None else as_layout(elem)
        return transform(input, lambda layout: concatenate(extend(tuple(layout), mode)))
    return extend(top_modes(as_tree(input)), as_tree(elem))


def append(input: Any, elem: Any = None, up_to_rank: int | None = None) -> Any:
    """Add `elem` as a last mode: once, or until there are `up_to_rank` modes."""
    return _extended(input, elem, up_to_rank, in_front=False)


def prepend(input: Any, elem: Any = None, up_to_rank: int | None = None) -> Any:
    """Add `elem` as a first mode: once, or until there are `up_to_rank` modes."""
    return _extended(input, elem, up_to_rank, in_front=True)


def slice_(src: Any, coord: Tree) -> Any:
    """The modes at which `coord` is None. A plain layout loses the offset; a holder keeps it."""
    if isinstance(src, LayoutHolder):
        return slice_and_offset(coord, src)[0]
    return _rearranged(src, lambda tree: keep(tree, as_coord(coord), where_none=True))


def dice(src: Any, dicer: Tree) -> Any:
    """The modes at which `dicer` is not None."""
    return _rearranged(src, lambda tree: keep(tree, as_coord(dicer), where_none=False))


def crd2idx(coord: Tree, layout: Any, stride: Tree = None) -> Any:
    """The offset of `coord` in a layout, or in a shape with `stride` (column-major by default)."""
    if has_none(as_coord(coord)):
        raise LayoutError(f"{show(coord)} is a slice, not a coordinate")
    if isinstance(layout, Layout | ComposedLayout) and stride is None:
        return layout(coord)
    return Layout(layout, stride)(coord)
