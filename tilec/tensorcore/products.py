"""The Tile IR ops of a product whose engine is chosen, and of waiting for one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilec.ir.builder import builder, emit
from tilec.ir.nodes import Op, Value
from tilec.ir.types import Type, index
from tilec.isa import copies, wgmma
from tilec.isa.memory import Buffer, shared_address
from tilec.lowering.exchange import exchange
from tilec.lowering.protocol import Lowering, Priority, TileOp, Wish
from tilec.tensorcore.engines import Engine, Operand
from tilec.tensorcore.shared_tile import SWIZZLE_ALIGN, Located, SharedTile


class InShared(NamedTuple):
    """Says that a product's operand is the address of a tile in shared memory."""

    tile: SharedTile
    buffer: Buffer

    def __repr__(self) -> str:
        return str(self.tile)


class Product(TileOp):
    """`a @ b + c` on an `engine`. `shared` has an `InShared`, or None, for `a` and for `b`."""

    pure = False

    def ties(self, op: Op) -> Sequence[Sequence[Value]]:
        return [(op.operands[2], op.result)]

    def wishes(self, op: Op, threads: int) -> list[Wish]:
        engine = op.attrs["engine"]
        priority = Priority.IN_FLIGHT if engine.stays_in_flight else Priority.ACCUMULATOR
        wishes = [Wish(priority, op.result, engine.layout)]
        for side, operand in enumerate(op.operands[:2]):
            if operand.shape:
                wishes.append(Wish(Priority.OPERAND, operand, engine.operand_layout(side)))
        return wishes

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        engine = op.attrs["engine"]
        a, b = (
            _operand(lowering, engine, side, op.operands[side], shared)
            for side, shared in enumerate(op.attrs["shared"])
        )
        result = engine.multiply(
            lowering.team, a, b, lowering.fragment(op.operands[2], engine.layout)
        )
        return [exchange(lowering.team, result, engine.layout, lowering.layout(op.result))]


def _operand(
    lowering: Lowering, engine: Engine, side: int, value: Value, shared: InShared | None
) -> Operand:
    if shared is not None:
        return Located(shared.tile, shared.buffer, lowering[value])
    layout = engine.operand_layout(side)
    assert layout is not None
    return lowering.fragment(value, layout)


class Stage(TileOp):
    """Writes a tile to a buffer of its own, and gives the address."""

    pure = False

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        (tile, buffer), team = op.attrs["shared"], lowering.team
        layout = lowering.layout(op.operands[0])
        data = lowering.fragment(op.operands[0], layout)
        place = Located(tile, buffer, shared_address(buffer, team.number))
        if buffer.synchronized:
            team.synchronize()
        if op.attrs["asynchronous"]:
            place.write(team, data, layout)
            copies.fence_proxy_async()
        else:
            place.write_vectors(team, data, layout)
        if buffer.synchronized:
            team.synchronize()
        return [place.address]


class Await(TileOp):
    """Waits until at most `pending` products are in flight. The operands have then landed."""

    pure = False
    essential = True

    def ties(self, op: Op) -> Sequence[Sequence[Value]]:
        return list(zip(op.operands, op.results, strict=True))

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        return wgmma.wait(op.attrs["pending"], *(lowering[value] for value in op.operands))


PRODUCT, STAGE, AWAIT = Product("product"), Stage("stage"), Await("await")


def stage(
    value: Value, tile: SharedTile, asynchronous: bool, lasting: bool
) -> tuple[Value, InShared]:
    """A `lasting` tile brings its own barriers, so products that read it may stay in flight."""
    purpose = f"a {list(value.shape)} operand"
    shared = InShared(tile, Buffer(purpose, tile.size, SWIZZLE_ALIGN, synchronized=lasting))
    return emit(STAGE, [value], Type(index), shared=shared, asynchronous=asynchronous), shared


def await_products(values: Sequence[Value], pending: int) -> list[Value]:
    return builder().emit(AWAIT, values, [value.type for value in values], {"pending": pending})


def is_asynchronous(op: Op) -> bool:
    return op.kind is PRODUCT and op.attrs["engine"].stays_in_flight


def buffers_read(op: Op) -> list[Buffer]:
    return [shared.buffer for shared in op.attrs["shared"] if shared] if op.kind is PRODUCT else []
