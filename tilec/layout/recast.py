"""Seeing the same bytes as elements of another width."""

from __future__ import annotations

import math
from typing import Any

from tilec.layout.layout import Layout, Mode, as_layout
from tilec.layout.scalars import LayoutError, as_count, is_multiple, multiply, same
from tilec.layout.swizzle import ComposedLayout, Swizzle
from tilec.layout.tuples import unflatten


def recast_layout(
    new_type_bits: Any = None,
    old_type_bits: Any = None,
    src_layout: Any = None,
    *,
    layout: Any = None,
    old_type: Any = None,
    new_type: Any = None,
) -> Any:
    """The layout of the same bytes in elements of another width.

    Call it as `(new_bits, old_bits, layout)` or as `(layout, old_type, new_type)`. It is an error
    if a new element would lie partly outside the layout.
    """
    new, source = new_type_bits, src_layout
    if isinstance(new, Layout | ComposedLayout):
        new, source = source, new
    new_bits = _bits(new if new_type is None else new_type)
    old_bits = _bits(old_type_bits if old_type is None else old_type)
    source = source if layout is None else layout
    unit = math.gcd(new_bits, old_bits)
    result = _rescaled(source, old_bits // unit, new_bits // unit)
    if result is None:
        raise LayoutError(
            f"cannot recast {source} from {old_bits}-bit to {new_bits}-bit elements: it is not "
            "known to be made of whole, contiguous elements of the new width"
        )
    return result


def _bits(element: Any) -> int:
    bits = as_count(getattr(element, "bits", element), "an element's width in bits")
    if bits == 0:
        raise LayoutError("an element cannot be 0 bits wide")
    return bits


def _rescaled(source: Any, pieces: int, group: int) -> Layout | ComposedLayout | None:
    """Cut each element into `pieces`, then join each `group` of those."""
    if isinstance(source, ComposedLayout):
        return _rescaled_composed(source, pieces, group)
    layout = as_layout(source)
    if pieces == group:
        return layout
    modes = None if layout.has_basis else _cut(list(layout.flat_modes), pieces)
    modes = modes and _join(modes, group)
    if not modes:
        return None
    return Layout(*(unflatten(column, layout.shape) for column in zip(*modes, strict=True)))


def _rescaled_composed(source: ComposedLayout, pieces: int, group: int) -> ComposedLayout | None:
    if pieces == group:
        return source
    outer = _rescaled(source.outer, pieces, group)
    if outer is None or isinstance(source.offset, tuple) or not is_multiple(source.offset, group):
        return None
    offset = multiply(source.offset if group == 1 else source.offset // group, pieces)
    inner = source.inner
    if inner is None or (isinstance(inner, Swizzle) and inner.bits == 0):
        return ComposedLayout(inner, offset, outer)
    if not isinstance(inner, Swizzle) or (pieces * group).bit_count() != 1:
        return None
    base = inner.base + pieces.bit_length() - group.bit_length()
    if base < 0:
        return None
    return ComposedLayout(Swizzle(inner.bits, base, inner.shift), offset, outer)


def _cut(modes: list[Mode], pieces: int) -> list[Mode] | None:
    if pieces == 1:
        return modes
    # The pieces extend the contiguous mode. Failing that, a mode of extent 1 can hold them.
    hosts = [
        place for place, (extent, stride) in enumerate(modes) if same(stride, 1) or same(extent, 1)
    ]
    if not hosts:
        return None
    host = min(hosts, key=lambda place: (not same(modes[place][1], 1), same(modes[place][0], 1)))
    return [
        (multiply(extent, pieces), 1) if place == host else (extent, multiply(stride, pieces))
        for place, (extent, stride) in enumerate(modes)
    ]


def _join(modes: list[Mode], group: int) -> list[Mode] | None:
    if group == 1:
        return modes
    # A new element may span several modes, each continuing the one before.
    joined: dict[int, Mode] = {}
    covered = 1
    while covered < group:
        found = [
            place
            for place, (extent, stride) in enumerate(modes)
            if same(stride, covered) and not same(extent, 1)
        ]
        if not found:
            return None
        extent, missing = modes[found[0]][0], group // covered
        taken = missing if is_multiple(extent, missing) else extent
        if not isinstance(taken, int) or missing % taken:
            return None
        joined[found[0]] = extent // taken, 1
        covered *= taken
    for place, (extent, stride) in enumerate(modes):
        if place not in joined:
            if not same(extent, 1) and not is_multiple(stride, group):
                return None
            joined[place] = extent, stride // group
    return [joined[place] for place in range(len(modes))]
