"""Runs of whole warps that work together, apart from the rest of their block."""

from __future__ import annotations

import math
from typing import Any
from weakref import WeakKeyDictionary

from tilec.cute.arch.barriers import barrier, sync_warp
from tilec.cute.arch.indices import warp_idx
from tilec.ir.builder import Builder, builder
from tilec.isa.threads import MAX_THREADS, WARP
from tilec.ops.arithmetic import mod
from tilec.ops.tile import KernelObject, Tile, static_int
from tilec.threads.steps import thread_number
from tilec_runtime.errors import TileError

_BARRIERS = range(8, 0, -1)
"""Taken from the top of those that every kernel has, so that users may count theirs from 1."""
_synchronized: WeakKeyDictionary[Builder, list[tuple[int, int]]] = WeakKeyDictionary()
"""For each kernel being built, the groups that have taken a barrier."""


class ThreadGroup(KernelObject):
    """`warps` warps in a row, from `first_warp` on."""

    def __init__(self, first_warp: object, warps: object) -> None:
        self.first_warp = static_int(first_warp, "first_warp")
        self.warps = static_int(warps, "a group's warps")
        self.size = self.warps * WARP
        most = math.prod(builder().block or [MAX_THREADS]) // WARP
        if self.first_warp < 0 or not 0 < self.warps <= most - self.first_warp:
            raise TileError(
                f"a block of {most} warps has no run of {self.warps} from warp {self.first_warp}"
            )

    def is_member(self) -> Any:
        """Whether this thread belongs. Whole warps ask, so that a branch on it stays uniform."""
        warp = warp_idx()
        return (warp >= self.first_warp) & (warp < self.first_warp + self.warps)

    def thread_idx(self) -> Any:
        """A member's place in the group."""
        thread: Any = Tile(thread_number())
        return mod(thread + -self.first_warp * WARP % self.size, self.size)

    def warp_idx(self) -> Any:
        """The place of a member's warp in the group, in a register that its lanes share."""
        return mod(warp_idx() + -self.first_warp % self.warps, self.warps)

    def sync(self) -> None:
        """Waits for all members, and orders their memory accesses."""
        if self.warps == 1:
            sync_warp()
            return
        taken, own = _synchronized.setdefault(builder(), []), (self.first_warp, self.warps)
        if own not in taken:
            taken.append(own)
        if len(taken) > len(_BARRIERS):
            raise TileError(f"at most {len(_BARRIERS)} groups of a kernel can have a barrier")
        barrier(barrier_id=_BARRIERS[taken.index(own)], number_of_threads=self.size)
