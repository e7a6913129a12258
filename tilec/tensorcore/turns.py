"""A turn at the tensor cores, which goes round the consumer warpgroups."""

from __future__ import annotations

from collections.abc import Sequence

from tilec.ir.nodes import Op, Value
from tilec.ir.types import i32
from tilec.isa import memory
from tilec.isa.arithmetic import add, eq, mul
from tilec.isa.conversion import join, register
from tilec.isa.memory import Buffer, shared_address
from tilec.isa.threads import WARPGROUP, barrier, barrier_arrive
from tilec.isa.uniform import uniform
from tilec.lowering.protocol import Lowering, TileOp
from tilec.lowering.team import FIRST_FREE_BARRIER, TRUE, ZERO, Team
from tilec.numerics.integer import divide
from tilec.tensorcore.rings import RELEASE, WAIT, Ring, cursor_keys

_CURSOR_BYTES = 8


def warpgroups(team: Team) -> int:
    return team.threads * team.teams // WARPGROUP


def _group(team: Team, ahead: int) -> Value:
    return divide(add(team.warp_number(WARPGROUP), ahead), warpgroups(team))[1]


def _take(team: Team) -> None:
    barrier(add(_group(team, 0), FIRST_FREE_BARRIER), 2 * WARPGROUP)


def _pass(team: Team) -> None:
    barrier_arrive(add(_group(team, 1), FIRST_FREE_BARRIER), 2 * WARPGROUP)


def mailboxes(team: Team, rings: Sequence[Ring]) -> Buffer:
    return Buffer(
        "ring positions", warpgroups(team) * len(rings) * _CURSOR_BYTES, synchronized=True
    )


class Turn(TileOp):
    """Where teams run different blocks, the turn carries their place in the `_rings` with it."""

    pure = False
    essential = True

    def cursors(self, op: Op) -> list[object]:
        rings = op.attrs.get("_rings", ())
        return [
            key for ring in rings for kind in (WAIT, RELEASE) for key in cursor_keys(ring, kind)
        ]

    def mailbox(self, op: Op, group: Value) -> tuple[Value, dict[str, object]]:
        rings, buffer = op.attrs["_rings"], op.attrs["_mailboxes"]
        size = len(rings) * _CURSOR_BYTES
        attrs = {
            "memory": buffer,
            "width": _CURSOR_BYTES,
            "offsets": tuple(range(0, size, _CURSOR_BYTES)),
        }
        return add(shared_address(buffer, ZERO), mul(group, size)), attrs


class TakeTurn(Turn):
    """The operands are the tiles that the turn's products need, in their `_layouts`.

    Converting one may need a barrier, which a warpgroup waiting for its turn would never reach.
    """

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        for tile, layout in zip(op.operands, op.attrs.get("_layouts", ()), strict=True):
            lowering.fragment(tile, layout)
        _take(lowering.team)
        if rings := op.attrs.get("_rings"):
            address, attrs = self.mailbox(op, _group(lowering.team, 0))
            places = memory.load(i32, address, TRUE, **attrs)
            for kind in (WAIT, RELEASE):
                keys = (key for ring in rings for key in cursor_keys(ring, kind))
                lowering.cursors.update(
                    {key: uniform(register(places, i)) for i, key in enumerate(keys)}
                )
        return []


class PassTurn(Turn):
    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        if rings := op.attrs.get("_rings"):
            address, attrs = self.mailbox(op, _group(lowering.team, 1))
            places = join(
                [lowering.cursors[key] for ring in rings for key in cursor_keys(ring, WAIT)]
            )
            memory.store(places, address, eq(lowering.team.thread, 0), **attrs)
        _pass(lowering.team)
        return []


TAKE_TURN, PASS_TURN = TakeTurn("take_turn"), PassTurn("pass_turn")
