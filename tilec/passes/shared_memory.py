"""Places buffers in shared memory. Those whose lives do not overlap may share bytes."""

from __future__ import annotations

import math

from tilec.ir.nodes import Region
from tilec.isa.memory import Buffer
from tilec.target import Target
from tilec_runtime.errors import Span, TileError

_SMALL = 1024
_SMALL_BUFFERS_KEPT = 2
"""Reusing a buffer at once would cost a barrier. After two more, one has passed anyway."""


def allocate_shared_memory(body: Region, teams: int, target: Target) -> int:
    """Sets each buffer's place, and returns the bytes that a block needs."""
    lives: dict[Buffer, list[int]] = {}
    spans: dict[Buffer, Span | None] = {}
    for time, op in enumerate(body.walk()):
        for effect in op.effects:
            if effect.space == "shared":
                lives.setdefault(effect.target, [time, time])[1] = time
                spans.setdefault(effect.target, op.span)
    live: list[Buffer] = []
    for buffer, (born, _) in lives.items():
        recent = [other for other in live if other.size <= _SMALL][-_SMALL_BUFFERS_KEPT:]
        live = [other for other in live if lives[other][1] >= born or other in recent]
        buffer.offset = 0
        for other in sorted(live, key=lambda other: other.offset):
            if other.offset < buffer.offset + buffer.size:
                end = other.offset + other.size
                buffer.offset = max(buffer.offset, end + -end % buffer.align)
        live.append(buffer)
        if (buffer.offset + buffer.size) * teams > target.shared_bytes:
            users = ", ".join(f"{other.size * teams:,} for {other.purpose}" for other in live)
            raise TileError(
                f"this needs more shared memory than the {target.shared_bytes:,} bytes that "
                f"{target.name} gives a block ({users}); use smaller tiles",
                spans[buffer],
            )
    pitch = max((buffer.offset + buffer.size for buffer in lives), default=0)
    pitch += -pitch % math.lcm(*(buffer.align for buffer in lives))
    for buffer in lives:
        buffer.pitch = pitch
    return pitch * teams
