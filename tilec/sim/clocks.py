"""Vector clocks: which earlier accesses each warp is ordered after.

An access is stamped with an actor and a time. Actors are threads, numbered through the whole batch
of blocks, and units such as the copies that one mbarrier counts. A thread publishes only its own
accesses and what its warp has learnt, but what one lane learns, its whole warp does.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tilec.ir.numbers import Array
from tilec.isa.threads import WARP

NEVER = np.iinfo(np.int32).max
"""The time of an asynchronous access that nothing has waited for yet."""

_UNITS = 256
"""Any further units share these clocks, which can hide a race but never invent one."""
_ORDERED, _FENCED = 0, 1


class Clocks:
    """For `threads` threads, of which each run of `reach` can synchronise.

    With `proxies`, there is only one such run. It has units, and a second clock for the accesses
    that a proxy fence has also passed.
    """

    def __init__(self, threads: int, reach: int, proxies: bool) -> None:
        self.start = self.now = 0
        self._reach = reach
        self.actors = reach + _UNITS * proxies
        self._known = np.zeros((1 + proxies, threads // WARP, self.actors), np.int32)
        self._fences = np.zeros(threads, np.int32)
        self._units: dict[Hashable, int] = {}

    def tick(self) -> int:
        self.now += 1
        return self.now

    def unit(self, key: Hashable) -> int:
        return self._units.setdefault(key, self._reach + len(self._units) % _UNITS)

    def blank(self) -> Array:
        return np.zeros_like(self._known[:, 0])

    def release(self, threads: Array) -> Array:
        """A clock that stands for all that these threads have done and learnt."""
        clock: Array = self._known[:, np.unique(threads // WARP)].max(axis=1)
        self._add_own(clock[:, None], threads[None])
        return clock

    def acquire(self, threads: Array, clock: Array) -> None:
        warps = np.unique(threads // WARP)
        self._known[:, warps] = np.maximum(self._known[:, warps], clock[:, None])

    def meet(self, groups: Array) -> None:
        """Each row of threads, which are whole warps, releases to itself."""
        warps = groups[:, ::WARP] // WARP
        clocks = self._known[:, warps].max(axis=2)
        self._add_own(clocks, groups)
        self._known[:, warps] = clocks[:, :, None]

    def _add_own(self, clocks: Array, groups: Array) -> None:
        own = np.arange(len(groups))[:, None], groups % self.actors
        clocks[_ORDERED][own] = self.now
        if len(clocks) > _FENCED:
            clocks[_FENCED][own] = np.maximum(clocks[_FENCED][own], self._fences[groups])

    def stamp(self, actor: int, time: int) -> Array:
        """A clock that stands for one actor's accesses up to a time."""
        clock = self.blank()
        clock[_ORDERED, actor] = time
        return clock

    def learn(self, threads: Array, actors: Array | int, times: Array | int) -> None:
        cells = threads // WARP * self.actors + actors % self.actors
        np.maximum.at(self._known[_ORDERED].reshape(-1), cells, times)

    def fence(self, threads: Array) -> None:
        self._fences[threads] = self.now
        warps = np.unique(threads // WARP)
        self._known[_FENCED, warps] = self._known[_ORDERED, warps]

    def after(self, threads: Array, actors: Array, times: Array) -> Array:
        """Whether each thread is ordered after an access, or is out of its reach altogether."""
        result: Array = self._known[_ORDERED, threads // WARP, actors % self.actors] >= times
        result |= (actors == threads) & (times != NEVER)
        result |= actors // self.actors != threads // self.actors
        return result

    def fenced_after(self, threads: Array, actors: Array, times: Array) -> Array:
        """Whether a proxy fence lies on the way from an access to each thread."""
        result: Array = self._known[_FENCED, threads // WARP, actors] >= times
        result |= (actors == threads) & (self._fences[threads] >= times)
        return result
