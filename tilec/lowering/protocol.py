"""What a tile operation must say about itself, and what the passes offer it in return."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from tilec.analysis.aliasing import Aliasing
from tilec.analysis.host import LaunchFacts
from tilec.analysis.linear import Prover, Window
from tilec.ir.builder import builder
from tilec.ir.elementwise import Elementwise
from tilec.ir.nodes import Op, OpKind, Value
from tilec.ir.types import Type
from tilec.layout.distribution import Distribution
from tilec.lowering.access import Accesses, View
from tilec.lowering.marks import Clash, Mark
from tilec.lowering.shared_copy import SharedCopy
from tilec.lowering.team import Coordinate, Team
from tilec.target import Target


class Priority(IntEnum):
    IN_FLIGHT = 0
    """An asynchronous result cannot be converted before it lands, so it gives way to nothing."""
    USER = 1
    ACCUMULATOR = 2
    OPERAND = 3
    STORE = 4
    LOAD = 5
    TRANSPOSED_LOAD = 6
    DEFAULT = 7


class Wish(NamedTuple):
    """A layout that an op would like one of its values to have."""

    priority: Priority
    value: Value
    layout: Distribution


class Lowering(Protocol):
    """The pass that turns tiles into each thread's registers. It is given Tile IR values."""

    team: Team
    target: Target
    aliasing: Aliasing
    launch: LaunchFacts
    cluster: int
    """The blocks in a cluster."""
    cursors: dict[object, Value]
    """i32 counters that start at zero, and that control flow carries wherever ops use them."""
    users: dict[Value, list[Op]]
    """The ops that take each value as an operand."""
    copies: ChainMap[Value, SharedCopy]
    """The tiles of which shared memory has a copy."""

    def __getitem__(self, scalar: Value) -> Value: ...

    def layout(self, tile: Value) -> Distribution:
        """The layout that inference gave a tile."""

    def has_layout(self, tile: Value) -> bool:
        """False for a tile that is rebuilt in whatever layout each use needs."""

    def fragment(self, tile: Value, layout: Distribution) -> Value:
        """This thread's registers of a tile in any layout."""


class Marking(Protocol):
    """The pass that follows absent lanes. It is given the values of the IR that it reads."""

    prover: Prover

    def __getitem__(self, old: Value) -> Value: ...

    def copy(self, op: Op) -> list[Value]: ...

    marks: dict[Value, list[Mark]]
    crossed: dict[Op, Clash]
    """For each op so far that has handed marked lanes to per-thread code."""


Evaluator = Callable[[Value, Sequence[Coordinate]], Value]


TileAxis = tuple[Value, int]


def matching_axes(values: Sequence[Value]) -> list[list[TileAxis]]:
    """For tiles of one rank, the groups of axes that have the same position and extent."""
    groups: dict[tuple[int, int], list[TileAxis]] = {}
    for value in values:
        for axis, extent in enumerate(value.shape):
            groups.setdefault((axis, extent), []).append((value, axis))
    return [group for (_, extent), group in groups.items() if extent > 1]


class TileOp(OpKind):
    """An operation on whole tiles, other than an elementwise one."""

    rebuildable = False
    """Whether `evaluate` can compute any element from the coordinates and the operands'."""
    heeds_absence = False
    per_thread = False
    """Its scalars may differ from thread to thread."""
    communicates = False
    """Threads must combine their values to give its result."""
    cuts = False
    """It slices or joins tiles, which is free only if no thread needs another's elements."""
    result_is_optional = False
    """The op loses its result if nothing uses that, and is then cheaper."""

    def view(self, op: Op) -> View | None:
        """The window on an array that the op reads or writes."""
        return None

    def useful_divisors(self, op: Op) -> dict[Value, int]:
        """For an op with no view: the scalars whose divisibility would widen its accesses."""
        return {}

    def publishes(self, op: Op) -> bool:
        """Whether the op orders the block's other accesses against those of other blocks."""
        return False

    def pinned_threads(self, op: Op) -> int | None:
        """How many threads a layout that the user gave needs."""
        return None

    def mixed_axes(self, op: Op) -> Sequence[int] | None:
        """The axes along which a lane depends on others, so that only the rest may be resized.

        With None, the op could tell if blocks were merged or split, and so they are not.
        """
        return None

    def axis_ties(self, op: Op) -> Sequence[Sequence[TileAxis]]:
        """Groups of axes whose lanes correspond one to one. An axis in none counts as mixed."""
        return matching_axes([*op.operands, *op.results])

    def stackable_operands(self, op: Op) -> Sequence[int]:
        """The positions of the operands that `emit_stacked` takes with a new first axis."""
        return [position for position, operand in enumerate(op.operands) if operand.shape]

    def emit_stacked(self, op: Op, operands: list[Value], types: list[Type]) -> Sequence[Value]:
        """Emit the op for several blocks at once, each of which has a lane of the first axis."""
        attrs = dict(op.attrs)
        if "axis" in attrs:
            attrs["axis"] += 1
        if "axes" in attrs:
            attrs["axes"] = tuple(axis + 1 for axis in attrs["axes"])
        return builder().emit(self, operands, types, attrs)

    def ties(self, op: Op) -> Sequence[Sequence[Value]]:
        """Groups of the op's values that should share a layout."""
        return ()

    def wishes(self, op: Op, threads: int) -> Sequence[Wish]:
        return ()

    def cursors(self, op: Op) -> Sequence[object]:
        """The keys of `Lowering.cursors` that the op uses."""
        return ()

    def result_layout(self, op: Op, operand: Distribution) -> Distribution | None:
        """The layout in which the result needs no conversion."""
        return None

    def operand_layout(self, op: Op, result: Distribution) -> Distribution | None:
        """The layout in which the operand needs no conversion."""
        return None

    def linked_operands(self, op: Op) -> Sequence[Value]:
        """The operands whose layouts imply the result's, and follow from it."""
        return op.operands[:1]

    def implied_layouts(
        self, op: Op, value: Value, layout: Distribution
    ) -> Iterator[tuple[Value, Distribution | None]]:
        """What a layout of the result, or of a linked operand, implies on the other side."""
        if value is op.result:
            yield op.operands[0], self.operand_layout(op, layout)
        else:
            yield op.result, self.result_layout(op, layout)

    def evaluate(self, op: Op, coordinates: Sequence[Coordinate], at: Evaluator) -> Value:
        raise NotImplementedError

    def mark(self, op: Op, marking: Marking) -> Sequence[Value]:
        """Emit the op again, heeding its operands' marks and recording those of its results."""
        return marking.copy(op)

    def prepare(self, op: Op, lowering: Lowering) -> None:
        """Emit, ahead of a loop, the work that needs only a first operand from outside it."""

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        """Emit thread code. Each result is in the layout that inference gave it."""
        raise NotImplementedError


class Reader(TileOp):
    """An op that reads one tile from the arrays named in its `array`. It can fill a ring."""

    def zero_fills(self, op: Op) -> bool:
        """Whether the lanes that it does not read are zero."""
        raise NotImplementedError

    def window(self, op: Op, axis: int) -> Window | None:
        """The window along an axis of the tile, outside of which it reads nothing."""
        view = self.view(op)
        return None if view is None else view.windows[axis]

    def fastest_axes(self, op: Op) -> Sequence[int]:
        """The tile's axes, starting with the one along which neighbours are nearest in memory."""
        raise NotImplementedError

    def coalesced_layout(self, op: Op, threads: int) -> Distribution:
        raise NotImplementedError

    def accesses(self, op: Op, lowering: Lowering, layout: Distribution) -> Accesses:
        """The accesses that read the tile in `layout`."""
        raise NotImplementedError


def view_of(op: Op) -> View | None:
    return op.kind.view(op) if isinstance(op.kind, TileOp) else None


def is_per_thread(op: Op) -> bool:
    return isinstance(op.kind, TileOp) and op.kind.per_thread


def is_rebuildable(op: Op) -> bool:
    """Whether each element follows from its coordinates and from elements of the operands."""
    kind = op.kind
    return isinstance(kind, Elementwise) or (isinstance(kind, TileOp) and kind.rebuildable)


def communicates(op: Op) -> bool:
    return isinstance(op.kind, TileOp) and op.kind.communicates


def cuts_tiles(op: Op) -> bool:
    return isinstance(op.kind, TileOp) and op.kind.cuts


def publishes(op: Op) -> bool:
    return isinstance(op.kind, TileOp) and op.kind.publishes(op)
