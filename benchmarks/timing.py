"""Measures the device time of calls that compete with each other."""

import functools
import random
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping

import torch

ROUNDS = 40
_FLUSH_BYTES = 256 << 20
_FIRST_HEAD_START = 200_000
_LONGEST_HEAD_START = 200_000_000
"""In GPU clock cycles."""


def median_seconds(calls: Mapping[Hashable, Callable], rounds: int = ROUNDS) -> dict:
    """Each call's median device time, starting from a cold L2 cache.

    A round runs every call once, in a new order, so that none always follows the same neighbour.
    """
    names, order = list(calls), random.Random(0)
    for call in calls.values():
        call()
    torch.cuda.synchronize()
    spans = {name: [] for name in names}
    for _ in range(rounds):
        for name in order.sample(names, len(names)):
            spans[name].append(_enqueue_between_events(calls[name]))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in events) / 1e3
        for name, events in spans.items()
    }


def tuned(launch: Callable, configurations: Iterable[tuple]) -> Callable:
    """`launch` with the fastest of these arguments, which are tried at the first call."""

    @functools.cache
    def fastest() -> tuple:
        calls = {each: functools.partial(launch, *each) for each in configurations}
        seconds = median_seconds(calls, rounds=7)
        return min(seconds, key=seconds.get)

    return lambda: launch(*fastest())


def _enqueue_between_events(call: Callable) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    """Keeps the GPU busy until the whole call is queued, so that no host time is measured."""
    head_start = _FIRST_HEAD_START
    while head_start <= _LONGEST_HEAD_START:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(head_start)
        _flush_buffer().zero_()
        start.record()
        call()
        end.record()
        if not start.query():
            return start, end
        head_start *= 4
    raise RuntimeError("the call waits for the GPU, so its device time cannot be measured")


@functools.cache
def _flush_buffer() -> torch.Tensor:
    return torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
