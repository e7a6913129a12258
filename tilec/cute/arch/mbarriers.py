"""Barriers in shared memory, which count arrivals and bytes, phase after phase."""

from __future__ import annotations

from typing import Any

from tilec.cute.pointer import MemoryPointer
from tilec.ir.nodes import Value
from tilec.isa import mbarrier
from tilec.isa.arithmetic import and_
from tilec.isa.mbarrier import MBARRIER_BYTES
from tilec.isa.memory import Buffer
from tilec.lowering.protocol import Lowering
from tilec.lowering.team import TRUE
from tilec.ops.promotion import to_index
from tilec.ops.tile import describe, static_int
from tilec.threads.steps import step
from tilec_runtime.errors import TileError

_MAX_COUNT = (1 << 20) - 1


def mbarrier_at(pointer: object) -> tuple[Buffer, Value]:
    if (
        not isinstance(pointer, MemoryPointer)
        or not isinstance(pointer.memory, Buffer)
        or pointer.dtype.size != MBARRIER_BYTES
    ):
        raise TileError(
            f"an mbarrier is a pointer to an i64 in shared memory, not {describe(pointer)}"
        )
    return pointer.memory, pointer.address


def checked_count(value: object, role: str, least: int) -> int:
    count = static_int(value, role)
    if not least <= count <= _MAX_COUNT:
        raise TileError(f"{role} must be from {least} to {_MAX_COUNT:,}, not {count:,}")
    return count


def mbarrier_init(mbar_ptr: object, cnt: object) -> None:
    """Makes an mbarrier, each phase of which takes `cnt` arrivals. One thread calls it."""
    (memory, address), count = mbarrier_at(mbar_ptr), checked_count(cnt, "an mbarrier's count", 1)
    step(
        "mbarrier_init",
        lambda lowering, own: mbarrier.init(own, count, TRUE, memory=memory),
        [address],
        shared=True,
    )


def mbarrier_init_fence() -> None:
    """Lets the next barrier publish this thread's new mbarriers to TMA and to the cluster."""
    step("mbarrier_init_fence", lambda lowering: mbarrier.fence_init())


def mbarrier_arrive_and_expect_tx(
    mbar_ptr: object, bytes: object, peer_cta_rank_in_cluster: Any = None
) -> None:
    """Arrives, and makes the phase also wait for `bytes` from TMA."""
    (memory, address), expected = mbarrier_at(mbar_ptr), checked_count(bytes, "a count of bytes", 0)
    peer = peer_cta_rank_in_cluster

    def recipe(lowering: Lowering, own: Value, rank: Value | None = None) -> None:
        mbarrier.arrive(own, TRUE, memory=memory, expect_bytes=expected, rank=rank)

    ranks = [] if peer is None else [to_index(peer, "a block's rank")]
    step("mbarrier_arrive", recipe, [address, *ranks], shared=True)


def mbarrier_arrive(mbar_ptr: object, peer_cta_rank_in_cluster: Any = None) -> None:
    """Arrives once for each calling thread, in this block or in another of its cluster."""
    mbarrier_arrive_and_expect_tx(mbar_ptr, 0, peer_cta_rank_in_cluster)


def mbarrier_wait(mbar_ptr: object, phase: Any) -> None:
    """Waits until the phase of this parity is over. On a new mbarrier, parity 1 already is."""
    memory, address = mbarrier_at(mbar_ptr)
    step(
        "mbarrier_wait",
        lambda lowering, own, parity: mbarrier.wait(own, and_(parity, 1), memory=memory),
        [address, to_index(phase, "a phase")],
        shared=True,
    )
