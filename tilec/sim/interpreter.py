"""Executes Thread IR. The threads of a strand go in step, under a mask.

An ordinary kernel is one strand over many blocks. Where warps cooperate at their own pace, each
warpgroup of a cluster is a strand, and they take turns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tilec.ir.control import FOR, IF, Control
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Constant, Input, Op, Region, Value
from tilec.ir.numbers import Array, storage, stored
from tilec.isa.base import Instruction
from tilec.isa.copies import TENSOR_MAP
from tilec.isa.threads import WARPGROUP
from tilec.sim.barriers import BarrierStates
from tilec.sim.machine import Machine
from tilec.sim.memory import GlobalMemory, SharedMemory, shared_grain
from tilec.sim.pacing import needs_strands
from tilec.sim.products import Unfinished, merged
from tilec.sim.scheduler import Run, complete, together
from tilec.sim.strand import Batch
from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.plan import Launch

_BATCH_REGISTERS = 1 << 16
"""Of the widest value, over a whole batch: enough to amortise NumPy, and to stay in cache."""
_BATCH_SHARED_BYTES = 1 << 21
_PERSISTENT_CLUSTERS = 3
"""So few that even a small problem takes a persistent kernel round its loop."""


def simulate(
    kernel: KernelIR,
    launch: Launch,
    blocks: int,
    values: Sequence[Any],
    arrays: dict[str, ArrayInfo],
) -> None:
    """Runs one launch on host memory.

    `values` are those of the kernel's inputs: numbers, or a tensor map's address, extents and
    strides.
    """
    body, threads = kernel.body, launch.threads
    if launch.persistent:
        blocks = min(blocks, _PERSISTENT_CLUSTERS * launch.cluster)
    cooperative = launch.cluster > 1 or needs_strands(body)
    size = launch.cluster if cooperative else _batch_size(body, launch)
    memory, grain, time = GlobalMemory(arrays, body), shared_grain(body), 0
    with np.errstate(all="ignore"):
        known: dict[Value, Array] = {
            value: _input(value, given) for value, given in zip(kernel.inputs, values, strict=True)
        }
        for value in body.uses():
            if isinstance(value, Constant) and value not in known:
                known[value] = stored(value).reshape(1, 1, -1)
        for first in range(0, blocks, size):
            some = range(first, min(first + size, blocks))
            shared = SharedMemory(some, launch.shared_bytes, grain)
            batch = Batch(some, threads, cooperative, shared, memory, time)
            states = BarrierStates(batch)
            if cooperative:
                runs = [_block(body, known, states, rank, blocks) for rank in range(len(some))]
                complete(together(runs), batch.in_flight)
            else:
                machine = Machine(states, range(len(some)), range(threads), blocks)
                complete(_Interpreter(machine, dict(known)).region(body), batch.in_flight)
            time = batch.clocks.now
            memory.forget()


def _batch_size(body: Region, launch: Launch) -> int:
    widest = max((value.type.size for value in body.uses()), default=1)
    by_registers = _BATCH_REGISTERS // (widest * launch.threads)
    return max(min(by_registers, _BATCH_SHARED_BYTES // (launch.shared_bytes or 1)), 1)


def _input(value: Input, given: Any) -> Array:
    if value.dtype is TENSOR_MAP:
        address, extents, strides = given
        return np.array([[[address, *extents, *strides]]], np.int64)
    return np.full((1, 1, 1), given, storage(value.dtype))


def _block(
    body: Region, inputs: dict[Value, Array], states: BarrierStates, rank: int, launched: int
) -> Run[None]:
    threads = range(states.batch.threads)
    machines = [
        Machine(states, range(rank, rank + 1), threads[first : first + WARPGROUP], launched)
        for first in threads[::WARPGROUP]
    ]
    yield from together([_Interpreter(machine, dict(inputs)).region(body) for machine in machines])
    for machine in machines:
        machine.copies.exit()
    states.exit(rank)


class _Interpreter:
    def __init__(self, machine: Machine, values: dict[Value, Array]) -> None:
        self.machine, self.values = machine, values

    def region(self, region: Region, active: Array | None = None) -> Run[list[Array]]:
        machine, values = self.machine, self.values
        active = machine.active if active is None else active
        for op in region.ops:
            machine.active = active
            operands = [values[operand] for operand in op.operands]
            results: Sequence[Array]
            if isinstance(op.kind, Control):
                control = self.branch if op.kind is IF else self.loop
                results = yield from control(op, *operands)
            elif machine.products.started and Unfinished in map(type, operands):
                results = machine.products.use(machine, op, operands)
            else:
                results = cast(Instruction, op.kind).simulate(machine, op, *operands)
            values.update(zip(op.results, results, strict=True))
            if machine.waits:
                yield from self.pause()
        return [values[value] for value in region.yields]

    def pause(self) -> Run[None]:
        waits, self.machine.waits = self.machine.waits, []
        while waits:
            yield waits
            for wait in [wait for wait in waits if wait.is_over()]:
                wait.resume()
                waits.remove(wait)

    def branch(self, op: Op, condition: Array) -> Run[list[Array]]:
        taken, skipped = self.machine.active & condition, self.machine.active & ~condition
        if not skipped.any() or not taken.any():
            return (yield from self.region(op.regions[0 if taken.any() else 1]))
        # Either arm may wait for the other.
        arms = [self.region(op.regions[0], taken), self.region(op.regions[1], skipped)]
        then, otherwise = yield from together(arms)
        return [merged(condition, a, b) for a, b in zip(then, otherwise, strict=True)]

    def loop(self, op: Op, first: Array, *rest: Array) -> Run[list[Array]]:
        region, counted, entering = op.regions[0], op.kind is FOR, self.machine.active
        carried = list(rest[counted:])
        running = entering & (first < rest[0] if counted else first)
        while running.any():
            self.values.update(zip(region.params, [first] * counted + carried, strict=True))
            yielded = yield from self.region(region, running)
            if counted:
                first = first + 1
            again = first < rest[0] if counted else yielded.pop(0)
            if (entering & ~running).any():
                yielded = [merged(running, a, b) for a, b in zip(yielded, carried, strict=True)]
            carried, running = yielded, running & again
        return carried
