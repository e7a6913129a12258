"""Takes turns among strands of threads, and decides when asynchronous work finishes."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias, TypeVar

from tilec.ir.nodes import Op
from tilec.sim.races import cite
from tilec_runtime.errors import TileError

_LISTED_WAITS = 16
_dice: ContextVar[random.Random | None] = ContextVar("dice", default=None)


@contextmanager
def shuffled(seed: int) -> Iterator[None]:
    """Makes simulated warps take turns, and asynchronous work finish, in a seeded random order.

    Otherwise each strand runs until it must wait, and work finishes only when all of them do.
    """
    token = _dice.set(random.Random(seed))
    try:
        yield
    finally:
        _dice.reset(token)


class Wait(NamedTuple):
    """What some threads are stopped for."""

    op: Op
    is_over: Callable[[], bool]
    resume: Callable[[], None]
    describe: Callable[[], str]
    spins: bool = False
    """It ends once other blocks have had a turn."""


T = TypeVar("T")
Run: TypeAlias = Generator[Sequence[Wait], None, T]
"""Running code. It yields what it waits for, and may be resumed once any of that is over."""


def _can_go_on(waits: Sequence[Wait]) -> bool:
    return not waits or any(wait.is_over() for wait in waits)


def together(runs: Sequence[Run[T]]) -> Run[list[T]]:
    """Runs several side by side, and gives their results."""
    dice = _dice.get()
    waiting: dict[int, Sequence[Wait]] = dict.fromkeys(range(len(runs)), ())
    results: dict[int, T] = {}
    while waiting:
        order = dice.sample(list(waiting), len(waiting)) if dice else waiting
        chosen = next((number for number in order if _can_go_on(waiting[number])), None)
        if chosen is not None:
            try:
                waiting[chosen] = next(runs[chosen])
            except StopIteration as stop:
                results[chosen] = stop.value
                del waiting[chosen]
        if waiting and (chosen is None or dice) and all(waiting.values()):
            yield [wait for waits in waiting.values() for wait in waits]
    return [results[number] for number in range(len(runs))]


def until_stuck(run: Run[object], in_flight: list[Callable[[], None]]) -> Iterator[Sequence[Wait]]:
    """Runs to the end, and yields whenever only other blocks can help.

    Each item that is added to `in_flight` finishes some asynchronous work.
    """
    dice = _dice.get()
    for waits in run:
        while in_flight and (not _can_go_on(waits) or (dice and dice.random() < 0.3)):
            in_flight.pop(dice.randrange(len(in_flight)) if dice else 0)()
        if not _can_go_on(waits):
            if not any(wait.spins for wait in waits):
                raise deadlock(waits)
            yield waits


def deadlock(waits: Sequence[Wait]) -> TileError:
    lines = [f"\n  {wait.describe()}, in the {cite(wait.op)}" for wait in waits[:_LISTED_WAITS]]
    more = f"\n  and {len(waits) - len(lines)} more" * (len(waits) > len(lines))
    return TileError(f"deadlock: no warp can go on{''.join(lines)}{more}", waits[0].op.span)
