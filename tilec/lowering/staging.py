"""Moves a tile between any two layouts through swizzled shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from tilec.ir.builder import builder
from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.remarks import remark
from tilec.ir.types import UNSIGNED, DType, index
from tilec.isa import memory
from tilec.isa.arithmetic import add, and_, eq, mul, or_, shr
from tilec.isa.conversion import pick, repack, spread
from tilec.isa.memory import MAX_ACCESS_BYTES, Buffer
from tilec.isa.threads import WARP
from tilec.layout import Swizzle
from tilec.layout.distribution import Distribution
from tilec.layout.numbering import Renumbered, numberings
from tilec.layout.parts import Part
from tilec.layout.tables import Table
from tilec.lowering.access import in_memory
from tilec.lowering.banks import BANK_ROW, BANK_ROW_BITS, swizzled_sum, wavefronts
from tilec.lowering.team import Team, all_of, total
from tilec.numerics.casts import convert_any
from tilec_runtime.dataclass import dataclass

_PIECE_BITS = 16
"""A larger tile goes through in pieces, since some GPUs give a block only 99 KiB."""
_SLICES_EXPECTED = 3
"""A tile that is written for one slice is usually read for several."""


@dataclass(frozen=True)
class Side:
    """A register layout's view of a tile, or of a slice of one, that lies in shared memory."""

    part: Part
    order: tuple[int, ...]
    """The axes, fastest first."""
    item: int
    widest: int = MAX_ACCESS_BYTES
    leading: tuple[int, ...] = ()
    """The pitches of its first axes, if those are the other side's."""

    @property
    def layout(self) -> Distribution:
        return self.part.layout

    @cached_property
    def pitches(self) -> Table:
        extents = [self.part.shape[axis] for axis in self.order]
        inside = (math.prod(extents[: self.order.index(axis)]) for axis in range(len(extents)))
        pitches = self.item * np.fromiter(inside, np.int64)
        pitches[: len(self.leading)] = self.leading
        return pitches

    @cached_property
    def width(self) -> int:
        axis = self.order[0]
        starts, step = self.part.cuts[axis]
        run = math.gcd(self.layout.vector_length(axis), self.part.shape[axis], *starts[:2])
        return math.gcd((run if step == 1 else 1) * self.item, self.widest)

    @cached_property
    def accesses(self) -> Table:
        """The registers that each access moves."""
        runs = self.layout.in_runs(self.order[0]).reshape(-1, self.width // self.item)
        for axis in self.part.overhanging:
            places = self.layout.value_coordinates[runs[:, 0], axis] + self.part.origin[axis]
            last = places + self.layout.thread_coordinates[-1, axis]
            runs = runs[(last >= 0) & (places < self.part.shape[axis])]
        return runs

    def enabled(self, team: Team) -> Value:
        """Which accesses are neither padding nor outside the buffer."""
        firsts, tests = self.accesses[:, 0], []
        for axis in self.part.overhanging:
            low = constant(index, -self.part.cuts[axis].starts[0])
            coordinate = team.coordinates(self.layout, firsts)[axis]
            tests.append(coordinate.between(low, add(low, self.part.shape[axis])))
        return all_of([team.valid(self.layout, self.order, firsts), *tests])

    @cached_property
    def thread_offsets(self) -> Table:
        return self._bytes_to(self.layout.thread_coordinates) + self._thread_origin

    @cached_property
    def access_offsets(self) -> Table:
        places = self._bytes_to(self.layout.value_coordinates[self.accesses[:, 0]])
        return places + int(self.part.origin @ self.pitches) - self._thread_origin

    @cached_property
    def _thread_origin(self) -> int:
        """Threads start from the far end of a reversed axis, so that no address is negative."""
        return int(self.part.origin * (self.part.steps < 0) @ self.pitches)

    def _bytes_to(self, coordinates: Table) -> Table:
        return coordinates @ (self.part.steps * self.pitches)

    def cost(self, swizzle: Swizzle) -> float:
        """The first warp's passes. Its accesses all take as many, unless their sums carry."""
        lanes, offsets = self.thread_offsets[:WARP], self.access_offsets
        carries = np.bitwise_or.reduce(lanes) & np.bitwise_or.reduce(offsets)
        sample = offsets[:: len(offsets) // 3 | 1] if carries else offsets[:1]
        passes = [wavefronts(swizzle(lanes + offset).tolist(), self.width) for offset in sample]
        return len(offsets) * sum(passes) / len(passes)

    @property
    def least_cost(self) -> int:
        """With no bank conflicts."""
        lanes = min(len(self.thread_offsets), WARP)
        return len(self.accesses) * -(-lanes * max(self.width, 4) // BANK_ROW)

    def address(
        self, team: Team, swizzle: Swizzle, shifts: Sequence[Value] = ()
    ) -> tuple[Value, tuple[int, ...]]:
        """Each access's place in the buffer, as a register part and a constant part.

        `shifts` say how far past its first possible start the slice lies along each axis.
        """
        thread = team.position(self.layout, (self.part.steps * self.pitches).tolist())
        shift = total(map(mul, shifts, self.pitches.tolist()))
        thread = add(thread, add(shift, self._thread_origin))
        taken = np.append(self.thread_offsets, -(shift.fact.divisor & -shift.fact.divisor))
        return swizzled_sum(thread, taken, self.access_offsets, swizzle)


def _swizzles(width: int, size: int) -> Iterator[Swizzle]:
    yield Swizzle(0, 0, 0)
    for base in range(4, max(width.bit_length() - 1, 2) - 1, -1):
        for source in range(BANK_ROW_BITS, size.bit_length()):
            yield Swizzle(BANK_ROW_BITS - base, base, source - base)


def _orders(layout: Distribution) -> list[tuple[int, ...]]:
    """Row-major order, with each axis that has neighbours in a warp brought to the front."""
    axes = tuple(reversed(range(len(layout.shape))))
    fast = [axis for axis in axes if layout.warp_run(axis, WARP) > 1] or [axes[0]]
    return [(first, *(axis for axis in axes if axis != first)) for first in fast]


class Arrangement(NamedTuple):
    writers: tuple[Side, ...]
    reader: Side
    swizzle: Swizzle
    reads: int = 1

    @property
    def cost(self) -> float:
        return self.weighed(lambda side: side.cost(self.swizzle))

    def weighed(self, cost: Callable[[Side], float]) -> float:
        readers = self.reads if self.reader.part.is_whole else _SLICES_EXPECTED
        return sum(map(cost, self.writers)) + readers * cost(self.reader)

    @property
    def instructions(self) -> int:
        return sum(len(side.accesses) for side in (*self.writers, self.reader))


@lru_cache(maxsize=256)
def arrange(sources: tuple[Part, ...], target: Part, item: int, reads: int = 1) -> Arrangement:
    """The order and swizzle under which writing and reading take the fewest passes.

    Where shapes differ, elements keep their row-major order within the first axes that both have.
    """
    common = 0
    if sources[0].shape == target.shape:
        liked = (order for part in (*sources, target) for order in _orders(part.layout))
        orders = [(order, order) for order in dict.fromkeys(liked)]
    else:
        a, b = (tuple(reversed(range(len(part.shape)))) for part in (sources[0], target))
        orders = [(a, b)]
        pairs = enumerate(zip(sources[0].shape, target.shape, strict=False))
        common = next((axis for axis, (old, new) in pairs if old != new), 0)
    best, least = None, math.inf
    for a, b in orders:
        reader = Side(target, b, item)
        leading = tuple(reader.pitches[:common].tolist())
        writers = tuple(Side(part, a, item, leading=leading) for part in sources)
        width = max(side.width for side in (*writers, reader))
        for swizzle in _swizzles(width, math.prod(target.shape) * item):
            choice = Arrangement(writers, reader, swizzle, reads)
            if least <= choice.weighed(lambda side: side.least_cost):
                break
            if (cost := choice.cost) < least:
                best, least = choice, cost
    assert best is not None
    return best


@dataclass(frozen=True)
class Staged:
    """A buffer that holds a tile, or one piece of it after another."""

    team: Team
    dtype: DType
    buffer: Buffer
    base: Value
    order: tuple[int, ...]
    swizzle: Swizzle
    pieces: int

    @staticmethod
    def of(team: Team, dtype: DType, arrangement: Arrangement) -> Staged:
        _, reader, swizzle, _ = arrangement
        size = math.prod(reader.part.shape) * dtype.size
        size += -size % BANK_ROW if swizzle.bits else 0
        buffer, base = team.scratch("exchange", min(size, piece_bytes(team)))
        return Staged(team, dtype, buffer, base, reader.order, swizzle, -(-size // buffer.size))

    @property
    def _plain(self) -> DType:
        return in_memory(self.dtype)

    def _reach(
        self, side: Side, piece: int, shifts: Sequence[Value] = ()
    ) -> tuple[Table, Value, Value, tuple[int, ...]]:
        """The registers, addresses, predicates and offsets of a side's accesses to one piece."""
        address, offsets = side.address(self.team, self.swizzle, shifts)
        enabled = side.enabled(self.team)
        if self.pieces == 1:
            return side.accesses.ravel(), add(self.base, address), enabled, offsets
        piece_bits = piece_bytes(self.team).bit_length() - 1
        first = side.access_offsets + side.thread_offsets.min() >> piece_bits
        last = side.access_offsets + side.thread_offsets.max() >> piece_bits
        moves = any(shift.number is None for shift in shifts)
        (chosen,) = np.nonzero((first <= piece) & (piece <= last) | moves)
        if not chosen.size:
            return chosen, address, enabled, ()
        whole = spread(add(address, constant(index, offsets)), len(offsets))
        enabled = pick(and_(enabled, eq(shr(whole, piece_bits), piece)), chosen)
        address = add(self.base, and_(pick(whole, chosen), (1 << piece_bits) - 1))
        return side.accesses[chosen].ravel(), address, enabled, (0,) * len(chosen)

    def write(self, data: Value, side: Side, piece: int) -> None:
        data = convert_any(data, self._plain)
        registers, address, enabled, offsets = self._reach(side, piece)
        if offsets:
            enabled = and_(enabled, self.team.is_owner(side.layout))
            attrs = {"memory": self.buffer, "width": side.width, "offsets": offsets}
            memory.store(pick(data, registers), address, enabled, **attrs)

    def read(self, side: Side, piece: int, shifts: Sequence[Value]) -> Value:
        """Registers whose elements lie in other pieces get zero."""
        zero = constant(self._plain, 0)
        registers, address, enabled, offsets = self._reach(side, piece, shifts)
        if not offsets:
            return spread(zero, side.layout.registers)
        attrs = {"memory": self.buffer, "width": side.width, "offsets": offsets}
        read = memory.load(self._plain, address, enabled, **attrs)
        places = np.full(side.layout.registers, len(registers))
        places[registers] = np.arange(len(registers))
        return pick([read, zero], places)


def piece_bytes(team: Team) -> int:
    return 1 << _PIECE_BITS - (team.teams - 1).bit_length() - team.has_partners


def relay(
    team: Team,
    sources: Sequence[tuple[Value, Part]],
    target: Part,
    shifts: Sequence[Value] = (),
    between: tuple[Distribution, Distribution] | None = None,
) -> Value:
    """Writes the parts of a tile, and gives the registers of another part.

    `between` gives the tile's own layouts, if the parts have renumbered ones.
    """
    dtype = sources[0][0].dtype
    arrangement = arrange(tuple(part for _, part in sources), target, dtype.size)
    staged, reads = Staged.of(team, dtype, arrangement), []
    layouts = between or (sources[0][1].layout, target.layout)
    remark("relay", builder().span, dtype=dtype, layouts=layouts, buffer=staged.buffer)
    for piece in range(staged.pieces):
        for (data, _), writer in zip(sources, arrangement.writers, strict=True):
            staged.write(data, writer, piece)
        reads.append(staged.read(arrangement.reader, piece, shifts))
    return convert_any(reduce(_either, reads), dtype)


def _either(a: Value, b: Value) -> Value:
    """Of each pair of registers, the one whose bits are not all zero."""
    word = UNSIGNED[min(a.dtype.bits, 32)]
    return repack(or_(repack(a, word), repack(b, word)), a.dtype)


def through_shared(team: Team, data: Value, source: Distribution, target: Distribution) -> Value:
    """The registers of `target`. If the shapes differ, elements keep their row-major order."""
    writer, reader = _best_numbering(source, target, data.dtype.size)
    data = pick(data, np.argsort(writer.registers))
    written, wanted = Part.whole(writer.layout), Part.whole(reader.layout)
    read = relay(team, [(data, written)], wanted, between=(source, target))
    return pick(read, reader.registers)


@lru_cache(maxsize=256)
def _best_numbering(
    source: Distribution, target: Distribution, item: int
) -> tuple[Renumbered, Renumbered]:
    def cost(pair: tuple[Renumbered, Renumbered]) -> tuple[float, int]:
        best = arrange((Part.whole(pair[0].layout),), Part.whole(pair[1].layout), item)
        return best.cost, best.instructions

    row, vector = BANK_ROW // item, MAX_ACCESS_BYTES // item
    return min(numberings(source, target, row, vector), key=cost)
