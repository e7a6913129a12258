"""One thread's loads and stores, joined into the widest accesses that the facts prove."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilec.ir.nodes import Value
from tilec.ir.types import DType, bool_, u8
from tilec.isa import memory
from tilec.isa.conversion import join, register
from tilec.isa.memory import MAX_ACCESS_BYTES, Buffer
from tilec.lowering.protocol import Lowering
from tilec.numerics.casts import convert_any
from tilec.threads.steps import step

Memory = Buffer | tuple[str, ...]
"""A shared buffer, or the names of the arrays in which an address may lie."""


class Place(NamedTuple):
    """An element at `address + offset`, in bytes, which is reached only if `enabled`."""

    address: Value
    offset: int
    enabled: Value


def runs(places: Sequence[Place], item: int, widest: int) -> Iterator[list[int]]:
    """The places' positions, in groups that one aligned access can move."""
    groups: dict[tuple[Value, Value], dict[int, int]] = {}
    for position, (address, offset, enabled) in enumerate(places):
        if groups.setdefault((address, enabled), {}).setdefault(offset, position) != position:
            yield [position]
    for (address, _), at in groups.items():
        for start in sorted(at):
            width = max(math.gcd(widest, address.fact.divisor, start), item)
            while width >= item and start in at:
                run = range(start, start + width, item)
                if all(offset in at for offset in run):
                    yield [at.pop(offset) for offset in run]
                width //= 2


def _operands(places: Sequence[Place]) -> list[Value]:
    return [*(place.address for place in places), *(place.enabled for place in places)]


def lowered(places: Sequence[Place], operands: Sequence[Value]) -> list[Place]:
    """The places in Thread IR, from a step whose operands start with theirs."""
    count = len(places)
    return [Place(operands[i], p.offset, operands[count + i]) for i, p in enumerate(places)]


def _step_options(places: Sequence[Place], where: Memory, effect: str) -> dict[str, Any]:
    firsts = {place.address: at for at, place in enumerate(places)}
    aligned = [(at, MAX_ACCESS_BYTES) for at in firsts.values()]
    return {"shared": True} if isinstance(where, Buffer) else {"aligned": aligned, effect: where}


def read(dtype: DType, where: Memory, places: Sequence[Place], widest: int) -> list[Value]:
    """The elements, with zero for those that are not enabled."""
    stored = u8 if dtype is bool_ else dtype

    def recipe(lowering: Lowering, *operands: Value) -> list[Value]:
        own, found = lowered(places, operands), {}
        for run in runs(own, dtype.size, widest):
            address, offset, enabled = own[run[0]]
            width = len(run) * dtype.size
            row = memory.load(
                stored, address, enabled, memory=where, width=width, offsets=(offset,)
            )
            found.update({at: register(convert_any(row, dtype), i) for i, at in enumerate(run)})
        return [found[at] for at in range(len(places))]

    options = _step_options(places, where, "reads")
    return step(
        "read", recipe, _operands(places), [dtype] * len(places), essential=False, **options
    )


def write(where: Memory, places: Sequence[Place], values: Sequence[Value], widest: int) -> None:
    dtype = values[0].dtype

    def recipe(lowering: Lowering, *operands: Value) -> None:
        own, data = lowered(places, operands), operands[2 * len(places) :]
        for run in runs(own, dtype.size, widest):
            address, offset, enabled = own[run[0]]
            row = convert_any(join([data[at] for at in run]), u8 if dtype is bool_ else dtype)
            width = len(run) * dtype.size
            memory.store(row, address, enabled, memory=where, width=width, offsets=(offset,))

    step("write", recipe, [*_operands(places), *values], **_step_options(places, where, "writes"))
