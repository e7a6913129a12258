"""How a block's warpgroups divide an SM's registers."""

from __future__ import annotations

from typing import NamedTuple

from tilec.isa.threads import WARPGROUP

_FILE_REGISTERS = 65536
_GRAIN = 8
_MOST_AT_LAUNCH = 248
_MOST_HANDED_OVER = 240


class Budget(NamedTuple):
    """Registers for each thread."""

    launch: int
    """Before any are handed over. ptxas holds each single instruction to this."""
    consumer: int
    producer: int


def even_share(threads: int) -> int:
    return min(_FILE_REGISTERS // threads // _GRAIN * _GRAIN, _MOST_AT_LAUNCH)


def register_budget(consumer_threads: int, only_tma: bool = True) -> Budget:
    """For consumers and one warpgroup of producers, who need few registers if they `only_tma`."""
    groups, launch = consumer_threads // WARPGROUP, even_share(consumer_threads + WARPGROUP)
    if groups == 1:
        return Budget(launch, launch, launch)
    producer = 72 if not only_tma else 24 if groups > 2 else 40
    consumer = (launch * (groups + 1) - producer) // groups // _GRAIN * _GRAIN
    return Budget(launch, min(consumer, _MOST_HANDED_OVER), producer)
