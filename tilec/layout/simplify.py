"""Writing a layout with fewer modes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tilec.layout.layout import L, Layout, Mode, concatenate, from_modes, transform
from tilec.layout.scalars import LayoutError, as_stride, multiply, same, scaled
from tilec.layout.tuples import Tree, as_tree, leaves, map_leaves, match, show, unflatten


def by_mode(
    layout: Layout, guide: tuple[Any, ...], change: Callable[[Layout, Any], Layout]
) -> list[Layout]:
    """Change each top-level mode by its entry of `guide`. Modes beyond the guide stay."""
    if len(guide) > len(layout):
        raise LayoutError(f"{show(guide)} has more modes than {layout}")
    modes = list(layout)
    return [*map(change, modes, guide), *modes[len(guide) :]]


def merge_modes(modes: Iterable[Mode]) -> list[Mode]:
    """Drop extents of 1, and join each mode to the one before if it is known to continue it."""
    merged: list[Mode] = []
    for extent, stride in modes:
        if same(extent, 1):
            continue
        if merged and same(stride, scaled(merged[-1][1], merged[-1][0])):
            merged[-1] = multiply(merged[-1][0], extent), merged[-1][1]
        else:
            merged.append((extent, stride))
    return merged


def _coalesce(layout: Layout, profile: Tree) -> Layout:
    if isinstance(profile, tuple):
        return concatenate(by_mode(layout, profile, _coalesce))
    return from_modes(merge_modes(layout.flat_modes))


def coalesce(input: L, target_profile: Tree = None) -> L:
    """The same function of an index, in the fewest modes. A profile's nesting is kept."""
    return transform(input, lambda layout: _coalesce(layout, as_tree(target_profile)))


def filter_zeros(input: L, target_profile: Tree = None) -> L:
    """Give extent 1 to each mode whose stride is 0, or whose entry in `target_profile` is."""

    def shrink(layout: Layout) -> Layout:
        guide = layout.stride if target_profile is None else map_leaves(as_stride, target_profile)
        extents = [
            1 if same(stride, 0) else extent
            for stride, mode in match(guide, layout.shape)
            for extent in leaves(mode)
        ]
        return Layout(unflatten(extents, layout.shape), layout.stride)

    return transform(input, shrink)


def filter(input: L) -> L:
    """Drop the modes of stride 0, and coalesce the rest."""
    return coalesce(filter_zeros(input))
