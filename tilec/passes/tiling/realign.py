"""Chooses the accesses that move whole words although their alignment is not proved."""

from __future__ import annotations

import math
from dataclasses import replace

from tilec.analysis.host import LaunchFacts, host_expr
from tilec.analysis.linear import Prover
from tilec.ir.control import is_loop
from tilec.ir.nodes import Op, Region
from tilec.lowering.access import LINE, Edges, View
from tilec.lowering.protocol import Reader
from tilec.lowering.realignment import PEELED, SHIFTED, WORD, padded_to_words
from tilec.ops.indexing import IndexedAccess
from tilec.ops.memory import TileAccess
from tilec.ops.rows import REGROUP
from tilec.passes.tiling.axes import Dimension, can_retile, dimensions
from tilec.passes.tiling.split import PART

SHORTEST_ROW = LINE
"""In bytes. Most of a shorter row would be its two ends."""
SMALLEST_TILE = 4 * LINE
"""One word for each thread of a warp."""
_LARGEST_SHIFTED_TILE = 1 << 16
"""What shared memory takes in one piece."""
_NARROW_GATHER, _NARROW_SCATTER = 2, 4
"""In bytes. Where indices choose the rows, shifting beats accesses up to this wide."""
_CHOICES = "realigned", "transposed", "unpadded"


def realignment(view: View) -> str | None:
    """How an access could be widened, if it is worth it."""
    axis, item = view.contiguous_axis, view.type.dtype.size
    if axis is None or axis != view.tile_order[0] or view.vector * item == WORD:
        return None
    if not _is_long(view):
        return None
    starts = replace(view, edges=(Edges(end=False),) * len(view.edges)).alignment_terms()
    return SHIFTED if any(term.fact.divisor % WORD for term in starts) else PEELED


def _is_long(view: View) -> bool:
    item, row = view.type.dtype.size, view.type.shape[view.tile_order[0]]
    return row * item >= SHORTEST_ROW and view.type.size * item >= SMALLEST_TILE


def can_shift(view: View, growth: int = 1) -> bool:
    """Whether a store can go through shared memory, were its tile `growth` times as large."""
    size = math.prod(padded_to_words(view)) * view.type.dtype.size * growth
    return view.tile_order[0] == view.contiguous_axis and size <= _LARGEST_SHIFTED_TILE


def choose_realignment(body: Region, launch: LaunchFacts, clustered: bool, thrifty: bool) -> None:
    """Sets each access's `realigned`, a load's `transposed` and `unpadded`, and a store's `flat`.

    `thrifty` keeps stores out of shared memory.
    """
    views: dict[Op, View] = {}
    for op in body.walk():
        if not isinstance(op.kind, TileAccess | IndexedAccess):
            continue
        # An attempt that ran out of shared memory may have set them.
        op.attrs = {name: value for name, value in op.attrs.items() if name not in _CHOICES}
        view: View | None
        if isinstance(op.kind, TileAccess):
            view = views[op] = op.kind.view(op)
            way = _way_for_window(op, view, clustered)
        else:
            view = op.kind.rows(op)
            vector = op.kind.usual_vector(op).length
            way = _way_for_rows(op, view, vector, launch) if view else None
        if view and way and (op.results or way == PEELED or (can_shift(view) and not thrifty)):
            op.attrs, views[op] = op.attrs | {"realigned": way}, view
    if any("realigned" in op.attrs for op in views) and can_retile(body):
        _describe_loads(body, views, Prover(launch))
    for op in views:
        if not op.results and op.attrs.get("realigned") == SHIFTED:
            _absorb_regrouping(op)


def _absorb_regrouping(store: Op) -> None:
    """A shifted store's buffer can join short rows, so that they pass through shared memory once.

    Only flattening regroups, and it copies the kernel, so a later attempt never sees this.
    """
    if regroup := store.operands[-1].made_by(REGROUP):
        (rows,), flat = regroup.operands, regroup.result.shape
        if len(rows.shape) > len(flat):
            store.operands[-1], store.attrs = rows, store.attrs | {"flat": flat}


def _way_for_window(op: Op, view: View, clustered: bool) -> str | None:
    way = SHIFTED if "step" in op.attrs else realignment(view)
    # Two words for each run would double the registers, which are what limits a cluster.
    crowds = clustered and op.results and view.type.dtype.size >= 4 and view.type.size > PART
    return None if op.attrs["layout"] is not None or (crowds and way == SHIFTED) else way


def _way_for_rows(op: Op, view: View, vector: int, launch: LaunchFacts) -> str | None:
    axis, item = view.tile_order[0], view.type.dtype.size
    if vector * item > (_NARROW_GATHER if op.results else _NARROW_SCATTER) or not _is_long(view):
        return None
    extent = host_expr(view.extents[axis])
    is_short = extent is not None and launch.observe(("lt", extent, SHORTEST_ROW // item))
    return None if is_short else SHIFTED


def _describe_loads(body: Region, views: dict[Op, View], prover: Prover) -> None:
    known, loops = dimensions(body), list(filter(is_loop, body.walk()))
    carried = {param for loop in loops for region in loop.regions for param in region.params}
    changing = carried | {result for loop in loops for op in loop.walk() for result in op.results}

    def dimension(op: Op, axis: int) -> Dimension | None:
        return known.get((op.result if op.results else op.operands[-1], axis))

    def is_lanewise(op: Op, along: Dimension) -> bool:
        """A gather or scatter of rows treats the lanes of a row as a load or store does."""
        return op in views and dimension(op, views[op].tile_order[0]) is along and not along.square

    stores = {op: view for op, view in views.items() if not op.results}
    shifted = (op for op in stores if op.attrs.get("realigned") == SHIFTED)
    rows = {dimension(op, stores[op].tile_order[0]) for op in shifted} - {None}
    for op, view in (pair for pair in views.items() if pair[0].results):
        first, *slower = view.tile_order
        if any(dimension(op, axis) in rows for axis in slower):
            op.attrs = op.attrs | {"transposed": True}
        # Rows outside the array then hold zeros, which must be their padding.
        assert isinstance(op.kind, Reader)
        zeros = op.kind.zero_fills(op) or not any(any(view.edges[axis]) for axis in slower)
        if "realigned" in op.attrs and any(view.edges[first]) and zeros:
            along, own = known[op.result, first], view.windows[first]
            if not carried.isdisjoint(along.axes) and {own.origin, own.extent} & changing:
                continue  # a later iteration's store has another window under the same names
            if all(is_lanewise(mixer, along) for mixer in along.mixers) and all(
                prover.alike(own, window)
                for store, written in stores.items()
                for axis, window in enumerate(written.windows)
                if dimension(store, axis) is along
            ):
                op.attrs = op.attrs | {"unpadded": True}
