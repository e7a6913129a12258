"""Moves a tile between any two layouts through swizzled shared memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import UNSIGNED, bool_, index
from tilec.isa import memory
from tilec.isa.arithmetic import add, and_, eq, or_, shr, xor
from tilec.isa.conversion import bits, pick
from tilec.isa.memory import MAX_ACCESS_BYTES
from tilec.isa.threads import WARP
from tilec.layout import Swizzle
from tilec.layout.distribution import Distribution
from tilec.layout.tables import Table
from tilec.lowering.team import Team
from tilec.numerics.casts import convert_any

BANK_ROW_BITS = 7
BANK_ROW = 1 << BANK_ROW_BITS
"""The bytes that shared memory serves at once: 32 banks of 4."""
_PIECE_BITS = 16
"""A larger tile goes through in pieces, since some GPUs give a block only 99 KiB."""


def wavefronts(addresses: Sequence[int], width: int) -> int:
    """How many passes shared memory takes over one warp's accesses of `width` bytes."""
    lanes = BANK_ROW // max(width, 4)
    groups = (addresses[start : start + lanes] for start in range(0, len(addresses), lanes))
    return sum(
        max(Counter(word % 32 for word in {address // 4 for address in group}).values())
        for group in groups
    )


@dataclass(frozen=True)
class Side:
    """A register layout's view of a tile that lies compactly in shared memory."""

    layout: Distribution
    order: tuple[int, ...]
    """The axes, fastest first."""
    item: int

    @cached_property
    def pitches(self) -> list[int]:
        extents = [self.layout.shape[axis] for axis in self.order]
        axes = range(len(extents))
        return [self.item * math.prod(extents[: self.order.index(axis)]) for axis in axes]

    @cached_property
    def width(self) -> int:
        return math.gcd(self.layout.vector_length(self.order[0]) * self.item, MAX_ACCESS_BYTES)

    @cached_property
    def accesses(self) -> Table:
        """The registers that each access moves."""
        return self.layout.in_runs(self.order[0]).reshape(-1, self.width // self.item)

    @cached_property
    def thread_offsets(self) -> Table:
        return self._bytes_to(self.layout.thread_coordinates)

    @cached_property
    def access_offsets(self) -> Table:
        return self._bytes_to(self.layout.value_coordinates[self.accesses[:, 0]])

    def _bytes_to(self, coordinates: Table) -> Table:
        return coordinates @ np.array(self.pitches, np.int64)

    def cost(self, swizzle: Swizzle) -> int:
        first_warp = swizzle(self.thread_offsets[:WARP]).tolist()
        return len(self.accesses) * wavefronts(first_warp, self.width)

    def address(self, team: Team, swizzle: Swizzle) -> tuple[Value, tuple[int, ...]]:
        """Each access's place in the buffer, as a register part and a constant part."""
        thread = team.position(self.layout, self.pitches)
        return swizzled_sum(thread, self.thread_offsets, self.access_offsets, swizzle)


def _field(swizzle: Swizzle) -> int:
    return (1 << swizzle.bits) - 1 << swizzle.base


def swizzled(offset: Value, swizzle: Swizzle) -> Value:
    return xor(offset, and_(shr(offset, swizzle.shift), _field(swizzle)))


def swizzled_sum(
    thread: Value, threads: Table, constants: Table, swizzle: Swizzle
) -> tuple[Value, tuple[int, ...]]:
    """`swizzle(thread + c)` for each constant, as a register part and a constant part.

    `threads` lists the values that `thread` takes.
    """
    inner = constants % swizzle.period
    if np.bitwise_or.reduce(threads) & np.bitwise_or.reduce(inner):
        moving = swizzled(add(thread, constant(index, inner.tolist())), swizzle)
        return moving, tuple((constants - inner).tolist())
    # With no carries the sum is an XOR, and a swizzle distributes over that.
    constants, field = swizzle(constants), _field(swizzle)
    moving = xor(swizzled(thread, swizzle), constant(index, (constants & field).tolist()))
    return moving, tuple((constants & ~field).tolist())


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


@lru_cache(maxsize=256)
def _arrange(source: Distribution, target: Distribution, item: int) -> tuple[Side, Side, Swizzle]:
    """The order and swizzle under which writing and reading take the fewest passes."""
    if source.shape == target.shape:
        orders = [(order, order) for order in dict.fromkeys(_orders(source) + _orders(target))]
    else:
        a, b = (tuple(reversed(range(len(layout.shape)))) for layout in (source, target))
        orders = [(a, b)]
    choices = [
        (writer, reader, swizzle)
        for writer, reader in ((Side(source, a, item), Side(target, b, item)) for a, b in orders)
        for swizzle in _swizzles(max(writer.width, reader.width), math.prod(source.shape) * item)
    ]
    return min(choices, key=lambda choice: choice[0].cost(choice[2]) + choice[1].cost(choice[2]))


def through_shared(team: Team, data: Value, source: Distribution, target: Distribution) -> Value:
    """The registers of `target`. If the shapes differ, elements keep their row-major order."""
    dtype, plain = data.dtype, UNSIGNED[data.dtype.size * 8]
    data = convert_any(data, plain) if dtype is bool_ else bits(data, to=plain)
    writer, reader, swizzle = _arrange(source, target, dtype.size)
    size = math.prod(source.shape) * dtype.size
    size += -size % BANK_ROW if swizzle.bits else 0
    piece_bits = _PIECE_BITS - (team.teams - 1).bit_length() - team.has_partners
    pieces = -(-size >> piece_bits)
    buffer, base = team.scratch("exchange", min(size, 1 << piece_bits))

    def reach(side: Side, piece: int) -> tuple[Table, Value, Value, tuple[int, ...]]:
        """The registers, addresses, predicates and offsets of a side's accesses to one piece."""
        address, offsets = side.address(team, swizzle)
        enabled = team.valid(side.layout, side.order, side.accesses[:, 0])
        if pieces == 1:
            return side.accesses.ravel(), add(base, address), enabled, offsets
        first = side.access_offsets >> piece_bits
        last = side.access_offsets + side.thread_offsets.max() >> piece_bits
        (chosen,) = np.nonzero((first <= piece) & (piece <= last))
        whole = add(address, constant(index, offsets))
        enabled = pick(and_(enabled, eq(shr(whole, piece_bits), piece)), chosen)
        address = add(base, and_(pick(whole, chosen), (1 << piece_bits) - 1))
        return side.accesses[chosen].ravel(), address, enabled, (0,) * len(chosen)

    result: Value = constant(plain, 0, (target.registers,))
    for piece in range(pieces):
        registers, address, enabled, offsets = reach(writer, piece)
        enabled = and_(enabled, team.is_owner(source))
        memory.store(
            pick(data, registers),
            address,
            enabled,
            memory=buffer,
            width=writer.width,
            offsets=offsets,
        )
        registers, address, enabled, offsets = reach(reader, piece)
        read = memory.load(
            plain, address, enabled, memory=buffer, width=reader.width, offsets=offsets
        )
        places = np.full(target.registers, len(registers))
        places[registers] = np.arange(len(registers))
        result = or_(result, pick([read, constant(plain, 0)], places))
    return convert_any(result, dtype) if dtype is bool_ else bits(result, to=dtype)
