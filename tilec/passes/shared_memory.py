"""Places buffers in shared memory, and gives the rings as many stages as then fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilec.ir.control import Control
from tilec.ir.nodes import Region
from tilec.isa.memory import Buffer
from tilec.lowering.team import Team
from tilec.target import Target
from tilec.tensorcore.rings import MAX_STAGES, Ring
from tilec_runtime.errors import Span, TileError

_SMALL = 1024
_SMALL_BUFFERS_KEPT = 2
"""Reusing a buffer at once would cost a barrier. After two more, one has passed anyway."""
_SELF_FILLED_STAGES = 4
"""Beyond this, a ring without a producer does better to leave room for other blocks."""
_RESERVED = 1024
"""What the driver takes for each resident block."""


@dataclass
class _Life:
    role: int | None
    """None for a buffer that lasts as long as the block."""
    born: int
    dies: int
    span: Span | None


def allocate_shared_memory(
    roles: Sequence[Region],
    rings: Sequence[Ring],
    team: Team,
    hints: Mapping[str, int],
    target: Target,
) -> int:
    """Sets each buffer's place and stages, and returns the bytes that a block needs."""
    lives = _lives(roles, team)
    for ring in rings:
        ring.buffer.stages = hints.get("stages", 2) if ring.repeats else 1
    if _place(lives, team) > target.shared_bytes:
        raise _too_large(lives, rings, team, target)
    budget = (target.shared_bytes + _RESERVED) // hints.get("occupancy", 1) - _RESERVED
    growing = [ring for ring in rings if not (ring.repeats and "stages" in hints)]
    while growing:
        ring = min(growing, key=lambda ring: ring.buffer.stages)
        most = 2 if not ring.repeats else MAX_STAGES if ring.barriers else _SELF_FILLED_STAGES
        ring.buffer.stages += 1
        if ring.buffer.stages > most or _place(lives, team) > budget:
            ring.buffer.stages -= 1
            growing.remove(ring)
    return _place(lives, team)


def _lives(roles: Sequence[Region], team: Team) -> dict[Buffer, _Life]:
    lives: dict[Buffer, _Life] = {}
    for role, body in enumerate(roles):
        loops: list[tuple[int, int]] = []
        for time, op in enumerate(body.walk()):
            loops = [(start, end) for start, end in loops if end >= time]
            if isinstance(op.kind, Control) and op.kind.repeats:
                loops.append((time, time + sum(1 for _ in op.walk()) - 1))
            for buffer in (effect.target for effect in op.effects if effect.space == "shared"):
                lasting = buffer.synchronized and team.has_partners
                life = lives.setdefault(
                    buffer, _Life(None if lasting else role, time, time, op.span)
                )
                # What is written before a loop is needed until the loop's last iteration.
                life.dies = max(
                    [time, life.dies, *(end for start, end in loops if start > life.born)]
                )
    return lives


def _place(lives: dict[Buffer, _Life], team: Team) -> int:
    """First fit. Buffers of one role may share bytes if their lives do not overlap."""
    live: list[Buffer] = []
    for buffer in sorted(lives, key=lambda b: (0, -b.align) if lives[b].role is None else (1, 0)):
        life = lives[buffer]
        recent = [other for other in live if other.size <= _SMALL][-_SMALL_BUFFERS_KEPT:]
        live = [
            other
            for other in live
            if life.role is None
            or lives[other].role != life.role
            or lives[other].dies >= life.born
            or other in recent
        ] + [
            other
            for other in lives
            if lives[other].role == 0 and life.role == 1 and other not in live
        ]
        buffer.offset = 0
        for other in sorted(live, key=lambda other: other.offset):
            if other.offset < _end(buffer):
                buffer.offset = max(buffer.offset, _end(other) + -_end(other) % buffer.align)
        live.append(buffer)
    pitch = max(map(_end, lives), default=0)
    pitch += -pitch % (
        math.lcm(*(buffer.align for buffer in lives)) if team.teams > 1 else Buffer.align
    )
    for buffer in lives:
        buffer.pitch = pitch
    return pitch * team.teams


def _end(buffer: Buffer) -> int:
    return buffer.offset + buffer.size * buffer.stages


def _too_large(
    lives: dict[Buffer, _Life], rings: Sequence[Ring], team: Team, target: Target
) -> TileError:
    largest = sorted(lives, key=lambda buffer: -buffer.size * buffer.stages)[:5]
    users = "; ".join(
        f"{b.size * b.stages * team.teams:,} for "
        + (f"{b.stages} stages of " if b.stages > 1 else "")
        + b.purpose
        for b in largest
    )
    needed, advice, factor = _place(lives, team), "use smaller tiles", 1
    pieces = [piece for ring in rings for piece in ring.pieces]
    depth = min((piece.source.result.shape[piece.k_axis] for piece in pieces), default=1)
    while _place(lives, team) > target.shared_bytes and depth // factor > 1:
        factor *= 2
        for ring in rings:
            ring.buffer.size //= 2
    if _place(lives, team) <= target.shared_bytes:
        shapes = (
            tuple(
                n // factor if axis == piece.k_axis else n
                for axis, n in enumerate(piece.source.result.shape)
            )
            for piece in pieces
        )
        advice = f"tiles of shape {' and '.join(map(str, shapes))} would fit"
    return TileError(
        f"this needs {needed:,} bytes of shared memory, but {target.name} gives a block "
        f"{target.shared_bytes:,} ({users}); {advice}",
        lives[largest[0]].span,
    )
