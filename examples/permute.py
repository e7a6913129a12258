"""Permutes the axes of an array, by copying between two views with different strides."""

from itertools import pairwise

import numpy as np

import tilec

TILE_BYTES, LARGEST_TILE = 32768, 16384
"""The most bytes, and elements, that one block should hold."""
SIDE, RUN = 256, 1024
"""The bytes along each side of a square tile, and those that a narrow one gives y at a stretch."""
NARROW = 256
"""The elements in the longest row of y that a tile takes whole, unless rows lie end to end."""


@tilec.kernel
def copy_tiles(x, y, SHAPE: tilec.Constant[tuple]):
    place = (*divmod(tilec.bid(2), tilec.num_tiles(x, 1, SHAPE)), tilec.bid(1), tilec.bid(0))
    tilec.store(y, place, tilec.load(x, place, SHAPE))


def _even_share(extent, most, item):
    """The fewest 16-byte words that cover `extent` in as few tiles as `most` elements would."""
    word = 16 // item
    words = tilec.cdiv(extent, word)
    return min(tilec.cdiv(words, tilec.cdiv(words, max(most // word, 1))) * word, extent)


def _tile(inner, height, width, axes, item):
    """One that is as wide as y goes on into y's next axis, since a run's ends cost a sector."""
    last, room, side = len(axes) - 1, min(TILE_BYTES // item, LARGEST_TILE), SIDE // item
    if axes[last] == last:
        columns = min(width, 4 * RUN // item)
        return 1, min(1 << (8 * RUN // (item * columns)).bit_length(), height), columns
    if axes[last - 1] == last and width <= 2 * NARROW:
        fits = height * width <= room
        return 1, height if fits else _even_share(height, room // (2 * width), item), width
    if width > NARROW and 2 * height < min(side, room // side):
        return 1, height, 2 * side
    if width > NARROW:
        return 1, _even_share(height, min(side, room // side), item), side
    rows = _even_share(height, side // 4, item)
    return min(max(RUN // (width * item), 1), room // (rows * width), inner), rows, width


def _arranged(array, order):
    array = array.transpose(order) if isinstance(array, np.ndarray) else array.permute(order)
    return array[(None,) * (4 - array.ndim)]


def permute(x, y, axes):
    """Makes axis `i` of `y` hold axis `axes[i]` of `x`. Both are row-major, in NumPy or torch."""
    if x.ndim > 4 or sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"{axes} must name each axis of x once, and x has at most four")
    if tuple(y.shape) != tuple(x.shape[a] for a in axes):
        raise ValueError(f"x of shape {tuple(x.shape)} by {axes} is not of shape {tuple(y.shape)}")
    if not (y.flags.c_contiguous if isinstance(y, np.ndarray) else y.is_contiguous()):
        raise ValueError("y must be contiguous")
    if 0 in x.shape:
        return

    # Axes that stay neighbours are one axis.
    starts = [a for i, a in enumerate(axes) if i == 0 or axes[i - 1] != a - 1]
    edges = [*sorted(starts), x.ndim]
    x = x.reshape([int(np.prod(x.shape[a:b])) for a, b in pairwise(edges)])
    axes = [edges.index(a) for a in starts]
    y = y.reshape([x.shape[a] for a in axes])

    # Last goes the axis that is contiguous in y, and before it the one that is contiguous in x.
    *others, last = range(y.ndim)
    order = [*sorted(others, key=lambda a: axes[a] == last), last]
    x, y = _arranged(x, [axes[a] for a in order]), _arranged(y, order)
    outer, inner, height, width = y.shape
    slabs, rows, columns = _tile(inner, height, width, axes, x.itemsize)
    grid = tilec.cdiv(width, columns), tilec.cdiv(height, rows), outer * tilec.cdiv(inner, slabs)
    copy_tiles[grid](x, y, (1, slabs, rows, columns))


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((5, 131, 3, 67), np.float32)
    y = np.empty((67, 5, 3, 131), np.float32)
    permute(x, y, (3, 0, 2, 1))
    np.testing.assert_array_equal(y, x.transpose(3, 0, 2, 1))
    print("permute matches NumPy")
