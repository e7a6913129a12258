"""Commits and waits for asynchronous copies, and the fence that TMA and `wgmma` need."""

from __future__ import annotations

from tilec.isa import copies
from tilec.lowering.team import TRUE
from tilec.ops.tile import static_flag, static_int
from tilec.threads.steps import step
from tilec_runtime.errors import TileError


def pending_groups(value: object) -> int:
    count = static_int(value, "the number of groups to leave running")
    if count < 0:
        raise TileError(f"cannot leave {count} groups running")
    return count


def cp_async_commit_group() -> None:
    """Makes one group of this thread's `cp.async` copies since the last commit."""
    step("cp_async_commit_group", lambda lowering: copies.cp_async_commit())


def cp_async_wait_group(n: object) -> None:
    """Waits for all but this thread's latest `n` groups."""
    pending = pending_groups(n)
    step("cp_async_wait_group", lambda lowering: copies.cp_async_wait(pending))


def cp_async_bulk_commit_group() -> None:
    """Makes one group of this warp's TMA stores since the last commit."""
    step("cp_async_bulk_commit_group", lambda lowering: copies.bulk_commit(TRUE))


def cp_async_bulk_wait_group(group: object, *, read: object = False) -> None:
    """Waits for all but the latest `group` groups, or only until they have `read` their source.

    Only the lane that issued them waits, so the others need a `sync_warp` afterwards.
    """
    pending, only_read = pending_groups(group), static_flag(read, "read")
    step("cp_async_bulk_wait_group", lambda lowering: copies.bulk_wait(pending, only_read, TRUE))


def fence_proxy() -> None:
    """Makes this thread's writes to shared memory visible to later TMA stores and `wgmma`."""
    step("fence_proxy", lambda lowering: copies.fence_proxy_async())
