"""Nested tuples of scalars: shapes, strides and coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

from tilec.layout.scalars import (
    LayoutError,
    Scalar,
    as_extent,
    as_scalar,
    ceil_quotient,
    multiply,
    quotient,
    remainder,
    same,
)

Tree: TypeAlias = Any
"""A leaf, or a tuple of trees."""


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Apply `function` to each leaf. Lists become tuples, so this also normalises input."""
    if isinstance(tree, tuple | list):
        return tuple([map_leaves(function, mode) for mode in tree])
    return function(tree)


def as_tree(tree: Tree) -> Tree:
    return map_leaves(lambda leaf: leaf, tree)


def as_shape(shape: Tree) -> Tree:
    return map_leaves(as_extent, shape)


def as_coord(coord: Tree) -> Tree:
    """Check a coordinate, in which None stands for a whole mode."""
    return map_leaves(
        lambda leaf: None if leaf is None else as_scalar(leaf, "a coordinate", arrays=True), coord
    )


def leaves(tree: Tree) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for mode in tree for leaf in leaves(mode)]
    return [tree]


def unflatten(values: Iterable[Any], profile: Tree) -> Tree:
    """Nest `values` as `profile` is nested."""
    supply = iter(values)
    return map_leaves(lambda _: next(supply), profile)


def top_modes(tree: Tree) -> tuple[Tree, ...]:
    return tree if isinstance(tree, tuple) else (tree,)


def has_none(tree: Tree) -> bool:
    return any(leaf is None for leaf in leaves(tree))


def show(tree: Tree) -> str:
    return f"({','.join(map(show, tree))})" if isinstance(tree, tuple) else str(tree)


def congruent(a: Tree, b: Tree) -> bool:
    """Whether two trees are nested alike."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(congruent, a, b))
    return not isinstance(a, tuple) and not isinstance(b, tuple)


def match(profile: Tree, tree: Tree) -> list[tuple[Any, Tree]]:
    """Pair each leaf of `profile` with the part of `tree` that it stands for."""

    def pairs(part: Tree, whole: Tree) -> list[tuple[Any, Tree]]:
        if not isinstance(part, tuple):
            return [(part, whole)]
        if len(part) != len(top_modes(whole)):
            raise LayoutError(f"{show(profile)} does not match the modes of {show(tree)}")
        return [pair for both in zip(part, top_modes(whole), strict=True) for pair in pairs(*both)]

    return pairs(profile, tree)


def keep(tree: Tree, coord: Tree, *, where_none: bool) -> Tree:
    """The modes of `tree` at which `coord` is None, or else those at which it is not."""
    kept = tuple(mode for leaf, mode in match(coord, tree) if (leaf is None) == where_none)
    return kept[0] if kept and not isinstance(coord, tuple) else kept


def product(shape: Tree) -> Scalar:
    """The number of coordinates in a shape."""
    return reduce(multiply, leaves(as_shape(shape)), 1)


def product_each(shape: Tree) -> Tree:
    """The size of each top-level mode."""
    shape = as_shape(shape)
    return tuple(map(product, shape)) if isinstance(shape, tuple) else shape


def split_index(index: Scalar, extents: list[Scalar]) -> list[Scalar]:
    """The digits of `index`, first extent fastest.

    The last extent other than 1 takes whatever overflows. That is what lets a tile hang over an
    edge, and it does not change when the extents are coalesced.
    """
    digits: list[Scalar] = [0] * len(extents)
    moving = [place for place, extent in enumerate(extents) if not same(extent, 1)]
    for place in moving[:-1]:
        digits[place], index = remainder(index, extents[place]), quotient(index, extents[place])
    if extents:
        digits[moving[-1] if moving else -1] = index
    return digits


def flat_coord(coord: Tree, shape: Tree) -> list[Scalar]:
    """One component for each leaf of `shape`. None counts as 0."""
    return [
        digit
        for index, mode in match(coord, shape)
        for digit in split_index(0 if index is None else index, leaves(mode))
    ]


def idx2crd(idx: Tree, shape: Tree) -> Tree:
    """The coordinate, nested as `shape` is, of an index or of a coarser coordinate."""
    idx, shape = as_coord(idx), as_shape(shape)
    if has_none(idx):
        raise LayoutError(f"{show(idx)} is a slice, not an index")
    return unflatten(flat_coord(idx, shape), shape)


def _divide(shape: Tree, divisor: Tree, divide: Callable[[Scalar, Scalar], Scalar]) -> Tree:
    if not isinstance(shape, tuple):
        return divide(shape, product(divisor))
    if isinstance(divisor, tuple):
        if len(divisor) > len(shape):
            raise LayoutError(f"{show(divisor)} has more modes than {show(shape)}")
        divided = [_divide(mode, by, divide) for mode, by in zip(shape, divisor, strict=False)]
        return (*divided, *shape[len(divisor) :])
    divided = []
    for mode in shape:
        divided.append(_divide(mode, divisor, divide))
        if not same(divisor, 1):
            divisor = divide(divisor, product(mode))
    return tuple(divided)


def ceil_div(input: Tree, tiler: Tree) -> Tree:
    """Divide, rounding up: mode by mode for a tuple, from the left for one divisor."""
    return _divide(as_shape(input), as_shape(tiler), ceil_quotient)


def shape_div(lhs: Tree, rhs: Tree) -> Tree:
    """Like `ceil_div`, but of two static extents that meet, one must divide the other."""

    def divide(a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, int) and isinstance(b, int) and remainder(a, b) and b % a:
            raise LayoutError(
                f"cannot divide {show(lhs)} by {show(rhs)}: neither of {a} and {b} "
                "divides the other"
            )
        return ceil_quotient(a, b)

    return _divide(as_shape(lhs), as_shape(rhs), divide)
