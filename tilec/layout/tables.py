"""NumPy tables of a layout's offsets. NumPy is imported only when a table is first needed."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from tilec.layout.layout import Layout, Mode
from tilec.layout.scalars import LayoutError, split_basis
from tilec.layout.swizzle import ComposedLayout, Swizzle
from tilec.layout.tuples import leaves, product

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Table: TypeAlias = "NDArray[np.int64]"

SMALL_TABLE = 1 << 18
"""Up to this many entries, a table is cheap enough to cache and to build unasked."""
LARGEST_TABLE = 1 << 26
_LARGEST_OFFSET = 1 << 62


def is_static(value: Any) -> bool:
    """Whether a layout, shape or scalar holds no run-time value."""
    if isinstance(value, ComposedLayout):
        return is_static((value.inner, value.offset, value.outer))
    if isinstance(value, tuple | list):
        return all(map(is_static, value))
    if isinstance(value, Layout):
        return value.is_static
    return isinstance(split_basis(value)[1], int | Swizzle | None)


def offsets(layout: Layout | ComposedLayout) -> Table:
    """The read-only table of `layout(i)` for every index `i`.

    Basis strides give one row for each index, and a column for each leaf of the coordinate.
    """
    if not isinstance(layout, Layout | ComposedLayout):
        raise LayoutError(f"expected a layout, but got {layout!r}")
    if not is_static(layout):
        raise LayoutError(f"the offsets of {layout} are not known at compile time")
    entries = product(layout.shape)
    if entries > LARGEST_TABLE:
        raise LayoutError(f"{layout} has {entries} offsets, too many to list")
    return _cached_table(layout) if entries <= SMALL_TABLE else _table(layout)


def _table(layout: Layout | ComposedLayout) -> Table:
    import numpy as np

    values = _values(layout)
    count = product(layout.shape)
    columns = [np.broadcast_to(column, count) for column in leaves(values)]
    table: Table = np.stack(columns, axis=1) if isinstance(values, tuple) else columns[0]
    table.flags.writeable = False
    return table


_cached_table = lru_cache(maxsize=512)(_table)


def _values(layout: Layout | ComposedLayout) -> Any:
    """What `layout` gives at every index: an array, or a coordinate made of arrays."""
    import numpy as np

    if product(layout.shape) == 0:
        return np.zeros(0, np.int64)
    if _magnitude(layout) >= _LARGEST_OFFSET:
        raise LayoutError(f"the offsets of {layout} do not fit in 64 bits")
    if isinstance(layout, Layout) and not layout.has_basis:
        return _outer_sum(layout.flat_modes)
    return layout(np.arange(product(layout.shape), dtype=np.int64))


def _magnitude(layout: Layout | ComposedLayout) -> int:
    if isinstance(layout, Layout):
        return sum(extent * abs(split_basis(stride)[1]) for extent, stride in layout.flat_modes)
    inner = _magnitude(layout.inner) if isinstance(layout.inner, Layout | ComposedLayout) else 0
    return inner + _magnitude(layout.outer) + sum(map(abs, leaves(layout.offset)))


def _outer_sum(modes: tuple[Mode, ...]) -> Table:
    import numpy as np

    table: Table = np.zeros(1, np.int64)
    for extent, stride in modes:
        table = (np.arange(extent, dtype=np.int64)[:, None] * stride + table).ravel()
    return table


def fit_modes(table: Table) -> list[Mode] | None:
    """The modes of the layout that has these offsets, if there is one."""
    modes: list[Mode] = []
    rest = table
    while len(rest) > 1:
        stride = int(rest[1])
        breaks = (rest[1:] - rest[:-1] != stride).nonzero()[0]
        extent = int(breaks[0]) + 1 if len(breaks) else len(rest)
        if extent == 1 or len(rest) % extent:
            return None
        modes.append((extent, stride))
        rest = rest[::extent]
    return modes if (_outer_sum(tuple(modes)) == table).all() else None
