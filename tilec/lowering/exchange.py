"""Converts between layouts: for free, else by shuffles, else through shared memory."""

from __future__ import annotations

import numpy as np

from tilec.ir.builder import emit
from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import UNSIGNED, bool_, i32, u32
from tilec.isa.arithmetic import mul
from tilec.isa.conversion import bits, convert, pick, repack, spread
from tilec.isa.threads import SHUFFLE, WARP
from tilec.layout.distribution import Distribution
from tilec.lowering.staging import through_shared
from tilec.lowering.team import Team, digit, total
from tilec.numerics.casts import convert_any


def shuffle(data: Value, mode: str, lane: Value | int) -> Value:
    """Shuffles registers of any dtype."""
    dtype = data.dtype
    lane = constant(i32, lane) if isinstance(lane, int) else convert(lane, to=i32)
    if dtype is bool_:
        return convert_any(shuffle(convert_any(data, u32), mode, lane), dtype)
    if dtype.bits < 32 and (lane.shape or data.type.size * dtype.bits % 32):
        plain = UNSIGNED[dtype.bits]
        moved = shuffle(convert(bits(data, to=plain), to=u32), mode, lane)
        return bits(convert(moved, to=plain), to=dtype)
    words = repack(data, u32)
    if lane.shape:
        lane = pick(lane, np.arange(lane.type.size).repeat(dtype.bits // 32))
    return repack(emit(SHUFFLE, [words, lane], words.type, mode=mode), dtype)


def exchange(team: Team, data: Value, source: Distribution, target: Distribution) -> Value:
    """The registers of `target`, from those of `source`."""
    if source == target or data.number is not None:
        return data if source == target else pick(data, [0] * target.registers)
    shuffled = _by_shuffles(team, data, source, target)
    return through_shared(team, data, source, target) if shuffled is None else shuffled


def _by_shuffles(
    team: Team, data: Value, source: Distribution, target: Distribution
) -> Value | None:
    """Works where each register comes from one register of the same warp, whatever the thread."""
    if target.padded_shape != target.shape or team.is_replicated(source):
        return None
    threads = np.arange(team.threads)
    wanted = (
        target.thread_coordinates[threads % target.thread_count, None] + target.value_coordinates
    )
    holder = sum(
        (
            wanted[..., mode.axis] // mode.step % mode.extent * w
            for w, mode in source.thread_digits()
        ),
        np.zeros(wanted.shape[:2], np.int64),
    )
    within = wanted - source.thread_coordinates[holder]
    if (holder // WARP != threads[:, None] // WARP).any() or (within != within[0]).any():
        return None
    coordinates = team.coordinates(target)
    lane = total(
        mul(digit(coordinates[mode.axis or 0].value, mode.step, mode.extent), weight)
        for weight, mode in source.thread_digits()
    )
    chosen = pick(data, source.registers_at(within[0]))
    return shuffle(chosen, "idx", spread(lane, target.registers))
