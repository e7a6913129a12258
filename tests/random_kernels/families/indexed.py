"""Gathers and scatters."""

import numpy as np

from .. import dtypes
from ..dtypes import INTEGERS, STORAGE, require
from ..model import UNCLEAR, Caveat, Tile, as_dtype, caveats_of, derived, oracle
from ..program import step, tupled
from .elementwise import condition, literal
from .memory import positions, storable, viewed


def lanes(array, indices, mask=None, *others):
    """The operands as one tile, which lanes touch memory, and how to find their places."""
    tiles = [as_dtype(index, "index") for index in indices]
    inside, places = array.locate([tile.data for tile in tiles])
    tiles += [tile for tile in (mask, *others) if tile is not None]
    whole = derived(inside, "bool", *(tile.without(Caveat.PRESENCE) for tile in tiles))
    return whole, inside & whole.present & (True if mask is None else mask.data), places


@oracle
def gather(array, indices, mask=None, padding_value=None):
    whole, active, places = lanes(array, indices, mask)
    data = np.zeros(active.shape, dtypes.held_as(array.dtype))
    if padding_value is not None:
        require(whole.present.all())  # what such a lane holds is not defined
        data[...] = array.stored(padding_value).data
    data[active] = array.buffer.read(places(active))
    caveats = caveats_of(whole, array.buffer) | Caveat.SCATTERED_ABSENCE
    if padding_value is not None:
        return Tile(data, array.dtype, whole.present, whole.mark, caveats)
    return Tile(data, array.dtype, active, UNCLEAR if whole.mark else object(), caveats)


@oracle
def scatter(array, indices, value, mask=None):
    value = array.stored(value)
    _, active, places = lanes(array, indices, mask, value)
    targets = places(active)
    require(len(np.unique(targets)) == len(targets))
    array.buffer.write(targets, np.broadcast_to(value.data, active.shape)[active], value)


def _along(text, shape, axis):
    return f"({text}).reshape({(shape[axis],) + (1,) * (len(shape) - axis - 1)})"


def distinct_indices(p, shape, disjoint=True):
    """Indices for a tile of `shape` that never repeat, and the extents of an array for them."""
    indices, extents, shape = [], [], shape or (1,)
    for axis, (position, count) in enumerate(positions(p, shape, disjoint)):
        n, kind = shape[axis], p.choice(["run", "run", "run", "reversed", "spaced", "table"])
        pitch = 2 * n if kind == "spaced" else n
        if kind == "table":
            table = p.array(p.dtype(["i32", "i64", "u32"]), [n], contents=p.permutation(n))
            ramp = f"load({table}, (0,), ({n},), padding_mode=PaddingMode.ZERO)"
        else:
            ramp = {"run": "", "reversed": f"{n - 1} - ", "spaced": "2 * "}[kind] + f"arange({n})"
        shift = p.choice([0, 0, 0, 1, 4, -1]) if n > 1 else 0
        text = f"{position} * {pitch} + {ramp}" + (f" + {p.integer(shift)}" if shift else "")
        indices.append(_along(text, shape, axis) + p.either(".astype(i32)", 0.3))
        extents.append(max(1, count * pitch + shift - p.choice([0, 0, 1, p.randrange(n)])))
    order = p.permutation(len(shape)) if p.chance(0.2) else range(len(shape))
    return [indices[a] for a in order], [extents[a] for a in order]


def data_indices(p, source):
    """Indices made of a tile's elements, some out of bounds, and the extents of an array."""
    extents = p.choices([1, 3, 8, 50, 300], k=p.choice([1, 1, 2]))
    if source.dtype in INTEGERS and p.chance(0.3):
        return [source], extents[:1]
    return [f"{source}.astype(i32) % {n + 1} - {p.randint(0, 1)}" for n in extents], extents


def some_mask(p, shape, probability=0.3):
    if not p.chance(probability):
        return ""
    return f", mask={condition(p, Tile(np.zeros(shape), STORAGE[0]))}"


@step(5, plain=True)
def gather_lanes(p):
    dtype = p.dtype()
    if p.chance(0.5):
        shape = p.shape() or (1,)
        indices, extents = distinct_indices(p, shape, disjoint=False)
    else:
        source = p.pick(lambda v: v.is_clear)
        shape, (indices, extents) = source.shape, data_indices(p, source)
        if p.chance(0.4):  # whole rows, as in an embedding
            n = p.choice([3, 8, 16, 20, 64, 131, 136])
            indices = [*(f"expand_dims({index}, -1)" for index in indices), f"arange({n})"]
            shape, extents = (*shape, n), [*extents, p.choice([n, n, n - 1, n + 8])]
    padding = p.either(f", padding_value={literal(p, dtype)}", 0.4 * (dtype not in STORAGE))
    p.let(f"gather({viewed(p, dtype, extents)}, {tupled(indices)}{some_mask(p, shape)}{padding})")


@step(4)
def scatter_lanes(p):
    value = p.pick(lambda v: v.is_clear)
    indices, extents = distinct_indices(p, value.shape)
    array = viewed(p, storable(p, value), extents, written=True)
    p.do(f"scatter({array}, {tupled(indices)}, {value}{some_mask(p, value.shape)})")
    if p.chance(0.3):
        p.let(f"gather({array}, {tupled(indices)})")
