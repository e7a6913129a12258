"""What warps and blocks with different jobs need: a leader, registers, and their cluster."""

from __future__ import annotations

from tilec.ir.types import bool_, index
from tilec.isa import threads
from tilec.ops.tile import Tile, static_int
from tilec.threads.steps import step
from tilec_runtime.errors import TileError

_REGISTER_COUNTS = range(24, 257, 8)


def elect_one() -> Tile:
    """True in one lane of the warp, and always in the same one. The whole warp calls it."""
    return Tile(step("elect_one", lambda lowering: [threads.elect()], [], [bool_])[0])


def _set_registers(reg_count: object, increase: bool) -> None:
    count = static_int(reg_count, "a count of registers")
    if count not in _REGISTER_COUNTS:
        raise TileError(f"a thread's registers are a multiple of 8 from 24 to 256, not {count}")
    step("setmaxnreg", lambda lowering: threads.set_registers(count, increase))


def warpgroup_reg_alloc(reg_count: object) -> None:
    """Raises each thread of this warpgroup to `reg_count` registers, once those are free."""
    _set_registers(reg_count, True)


def warpgroup_reg_dealloc(reg_count: object) -> None:
    """Lowers each thread of this warpgroup to `reg_count` registers."""
    _set_registers(reg_count, False)


def block_idx_in_cluster() -> Tile:
    """This block's rank in its cluster."""
    (rank,) = step(
        "block_idx_in_cluster",
        lambda lowering: [threads.cluster_rank(lowering.cluster)],
        results=[index],
        essential=False,
    )
    return Tile(rank)


def cluster_barrier() -> None:
    """Waits for every thread of the cluster. It publishes only new mbarriers, once fenced."""
    step("cluster_barrier", lambda lowering: threads.cluster_barrier())
