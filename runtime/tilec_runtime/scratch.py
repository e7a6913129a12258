"""Device memory that lasts for a few launches, and is reused in the order of their stream.

It comes from a pool of the driver's, which keeps threads and streams apart, and under capture gives
the graph its own memory. Asking the pool costs more than a launch, so a stream keeps what it had.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from tilec_runtime.allocation import allocate
from tilec_runtime.driver import Device, checked
from tilec_runtime.streams import LEGACY_STREAM

KEPT_SHARE = 64
"""The pool keeps up to this fraction of the GPU's memory when it is idle."""
KEEPING_STREAMS = 16
"""Half of that is divided among this many streams."""
LASTING_STREAMS = 4
"""The first to come never part with their memory, and so save the time of recording an event."""

_DOING = "preparing scratch memory"


class Pooled:
    """Memory for one run, aligned to 256."""

    def __init__(self, pool: _Pool, size: int, stream: int) -> None:
        self._pool, self._stream = pool, stream
        self.address = size and pool.allocate(size, stream)

    def give_back(self) -> None:
        """The work that is on the stream may still use it."""
        if self.address:
            self._pool.free(self.address, self._stream)


class Kept:
    """Memory for every run on one stream. The run that is making its launches holds `lock`."""

    def __init__(self, device: Device, stream: int, event: Any) -> None:
        self.address = self.size = 0
        self.lock = threading.Lock()
        self.event = event
        """Follows the last run, since the stream may be destroyed and cannot then be asked."""
        self.is_recorded = self.is_recent = False
        # The legacy stream lasts for ever, so it is like one of the first.
        self._record = (
            event is not None
            and stream != LEGACY_STREAM
            and functools.partial(device.cuda.cuEventRecord, event, device.stream_object(stream))
        )

    def give_back(self) -> None:
        if self._record:
            self.is_recorded, self.is_recent = not self._record()[0], True
        self.lock.release()


class Scratch:
    """One GPU's. No lock is waited for: a run that finds one held asks the pool."""

    def __init__(self, device: Device) -> None:
        self._device, self._pool = device, _Pool(device)
        self._largest = self._pool.kept_bytes // (2 * KEEPING_STREAMS)
        self._kept: dict[int | None, Kept] = {}
        """By the stream's id, as a handle is reused, and the per-thread one names many streams."""
        self._admitting = threading.Lock()

    def take(self, size: int, stream: int, is_captured: bool) -> Kept | Pooled:
        """Memory for the launches that this thread makes on `stream` before it gives it back."""
        # Asking for the id of a stream under capture would spoil the capture.
        if is_captured or not 0 < size <= self._largest:
            return Pooled(self._pool, size, stream)
        device, key = self._device, None
        if stream != LEGACY_STREAM:
            result = device.cuda.cuStreamGetId(device.stream_object(stream))
            key = checked(result, "asking about the stream")
        kept = self._kept.get(key) or self._admit(key, stream)
        if (
            kept
            and kept.lock.acquire(False)
            and (size <= kept.size or self._grow(kept, size, stream))
        ):
            return kept
        return Pooled(self._pool, size, stream)

    def _grow(self, kept: Kept, size: int, stream: int) -> bool:
        """Gives `kept` back unless it succeeds."""
        try:
            if self._device.is_current():  # or a default stream's handle means another stream
                outgrown, kept.address, kept.size = kept.address, 0, 0
                if outgrown:
                    self._pool.free(outgrown, stream)
                kept.address, kept.size = self._pool.allocate(size, stream), size
        finally:
            if not (has_grown := kept.size == size):
                kept.give_back()
        return has_grown

    def _admit(self, key: int | None, stream: int) -> Kept | None:
        device = self._device
        if not device.is_current() or not self._admitting.acquire(False):
            return None
        try:
            with device.outside_capture():
                if key in self._kept:
                    return self._kept[key]
                if len(self._kept) < LASTING_STREAMS:
                    kept = Kept(device, stream, None)
                elif len(self._kept) < KEEPING_STREAMS:
                    flags = int(device.cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
                    kept = Kept(device, stream, checked(device.cuda.cuEventCreate(flags), _DOING))
                elif idle := self._evict():
                    kept = Kept(device, stream, idle.event)
                    kept.address, kept.size = idle.address, idle.size
                else:
                    return None
                return self._kept.setdefault(key, kept)
        finally:
            self._admitting.release()

    def _evict(self) -> Kept | None:
        """Looks at each in turn, and takes one that is idle and has not run since its last turn.

        Its lock stays held, against a thread that has just found it.
        """
        key = next(iter(self._kept))
        kept = self._kept.pop(key)
        if not kept.is_recent and kept.lock.acquire(False):
            if kept.is_recorded and not self._device.cuda.cuEventQuery(kept.event)[0]:
                return kept
            kept.lock.release()
        kept.is_recent, self._kept[key] = False, kept
        return None


scratch_on = functools.cache(Scratch)


class _Pool:
    """Its own, since the settings of the default one belong to the application."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.kept_bytes = device.memory_bytes // KEPT_SHARE

    def allocate(self, size: int, stream: int) -> int:
        request = functools.partial(self._relaxed, self._device.cuda.cuMemAllocFromPoolAsync)
        where = self._handle, self._device.stream_object(stream)
        return allocate("scratch space", request, size, *where)

    def free(self, address: int, stream: int) -> None:
        free, where = self._device.cuda.cuMemFreeAsync, self._device.stream_object(stream)
        checked(self._relaxed(free, address, where), "freeing scratch space")

    def _relaxed(self, call: Callable[..., Any], *arguments: object) -> Any:
        """Or the call would fail, and spoil a capture that is under way on another stream.

        It is `Device.outside_capture` less the switch of context, for which a run has no time.
        """
        cuda = self._device.cuda
        exchange = cuda.cuThreadExchangeStreamCaptureMode
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = checked(exchange(relaxed), "changing the capture mode")
        try:
            return call(*arguments)
        finally:
            exchange(mode)

    @functools.cached_property
    def _handle(self) -> Any:
        cuda = self._device.cuda
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._device.ordinal
        threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with self._device.outside_capture():
            pool = checked(cuda.cuMemPoolCreate(properties), _DOING)
            kept = cuda.cuuint64_t(self.kept_bytes)
            checked(cuda.cuMemPoolSetAttribute(pool, threshold, kept), _DOING)
        return pool
