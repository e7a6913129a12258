"""The simulated threads of a batch of blocks, and their memory."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

import numpy as np

from tilec.ir.nodes import Op
from tilec.ir.numbers import Array
from tilec.isa.memory import MAX_ACCESS_BYTES, Buffer
from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.errors import TileError
from tilec_runtime.overlap import byte_span

_POISON = 0xFF
"""Shared memory starts as this: NaN in every float type."""


class Machine:
    def __init__(
        self, blocks: range, threads: int, shared_bytes: int, arrays: dict[str, ArrayInfo]
    ) -> None:
        self.block_index = np.array(blocks, np.int32).reshape(-1, 1, 1)
        self.thread_index = np.arange(threads, dtype=np.int32).reshape(1, -1, 1)
        self.active: Array = np.ones((1, 1, 1), bool)
        """The threads that are executing."""
        self.arrays = arrays
        self.shared = np.full((len(blocks), shared_bytes), _POISON, np.uint8)

    def load(self, op: Op, addresses: Array, enabled: Array, width: int) -> Array:
        addresses, enabled = self._lanes(op, addresses, enabled)
        data = np.zeros(addresses.shape, f"V{width}")
        for lanes, memory, places in self._resolve(op, addresses, enabled, width):
            data[lanes] = memory[places]
        return data.view(np.uint8).reshape(*data.shape, width)

    def store(self, op: Op, addresses: Array, enabled: Array, data: Array) -> None:
        width = data.shape[-1]
        addresses, enabled, items = self._lanes(
            op, addresses, enabled, data.view(f"V{width}")[..., 0]
        )
        for lanes, memory, places in self._resolve(op, addresses, enabled, width):
            memory[places] = items[lanes]

    def converge(self, op: Op, threads: int) -> None:
        if self.active.shape[1] > 1:
            runs = self.active.reshape(len(self.active), -1, threads)
            if (runs.any(axis=2) != runs.all(axis=2)).any():
                raise TileError(
                    f"only some of {threads} threads reach this {op.kind.name}", op.span
                )

    def synchronize(self, op: Op, threads: int) -> None:
        self.converge(op, threads)

    def _lanes(self, op: Op, addresses: Array, enabled: Array, *more: Array) -> tuple[Array, ...]:
        if isinstance(op.attrs["memory"], Buffer):  # each block has its own
            enabled = np.broadcast_arrays(enabled, self.block_index)[0]
        return tuple(np.broadcast_arrays(addresses, enabled & self.active, *more))

    def _resolve(
        self, op: Op, addresses: Array, enabled: Array, width: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """For each memory that is reached: which lanes, its items, and their places in it."""
        self._refuse(
            op, addresses, enabled & (addresses % width != 0), f"not aligned to {width} bytes"
        )
        memory = op.attrs["memory"]
        if isinstance(memory, Buffer):
            inside = addresses % memory.pitch - memory.offset
            outside = (inside < 0) | (inside + width > memory.size) | (addresses < 0)
            outside |= addresses >= self.shared.shape[1]
            self._refuse(op, addresses, enabled & outside, "outside its shared buffer")
            starts = np.arange(len(self.shared)).reshape(-1, 1, 1) * self.shared.shape[1]
            yield (
                enabled,
                self.shared.ravel().view(f"V{width}"),
                (starts + addresses)[enabled] // width,
            )
            return
        reached = []
        for name in memory:
            if self.arrays[name].address:
                start, end = byte_span(self.arrays[name])
                lanes = enabled & (addresses >= start) & (addresses <= end - width)
                enabled = enabled & ~lanes
                start -= start % MAX_ACCESS_BYTES
                raw = (ctypes.c_char * (end - start)).from_address(start)
                items = np.frombuffer(raw, f"V{width}", (end - start) // width)
                reached.append((lanes, items, (addresses[lanes] - start) // width))
        self._refuse(op, addresses, enabled, f"outside '{' and '.join(memory)}'")
        yield from reached

    def _refuse(self, op: Op, addresses: Array, faulty: Array, problem: str) -> None:
        if faulty.any():
            block, thread, access = np.argwhere(faulty)[0]
            raise TileError(
                f"thread {thread} of block {self.block_index[block, 0, 0]} accesses address "
                f"{addresses[block, thread, access]:#x}, which is {problem}",
                op.span,
            )
