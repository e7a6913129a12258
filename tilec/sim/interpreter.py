"""Executes Thread IR. All threads of a batch of blocks go in step, under a mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from tilec.ir.control import FOR, IF, Control
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Constant, Op, Region, Value
from tilec.ir.numbers import Array, storage, stored
from tilec.isa.base import Instruction
from tilec.sim.machine import Machine
from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.plan import Launch

_BATCH_REGISTERS = 1 << 16
"""Of the widest value, over a whole batch: enough to amortise NumPy, and to stay in cache."""


def simulate(
    kernel: KernelIR,
    launch: Launch,
    blocks: int,
    values: Sequence[float],
    arrays: dict[str, ArrayInfo],
) -> None:
    """Runs one launch on host memory. `values` are those of the kernel's inputs."""
    inputs: dict[Value, Array] = {
        value: np.full((1, 1, 1), number, storage(value.dtype))
        for value, number in zip(kernel.inputs, values, strict=True)
    }
    widest = max((value.type.size for value in kernel.body.uses()), default=1)
    batch = max(_BATCH_REGISTERS // (widest * launch.threads), 1)
    with np.errstate(all="ignore"):
        for value in kernel.body.uses():
            if isinstance(value, Constant):
                inputs[value] = stored(value).reshape(1, 1, -1)
        for first in range(0, blocks, batch):
            some = range(first, min(first + batch, blocks))
            machine = Machine(some, launch.threads, launch.shared_bytes, arrays)
            _Interpreter(machine, dict(inputs)).region(kernel.body)


class _Interpreter:
    def __init__(self, machine: Machine, values: dict[Value, Array]) -> None:
        self.machine, self.values = machine, values

    def region(self, region: Region, active: Array | None = None) -> list[Array]:
        machine, values = self.machine, self.values
        outer = machine.active
        machine.active = outer if active is None else active
        for op in region.ops:
            operands = [values[operand] for operand in op.operands]
            results: Sequence[Array]
            if isinstance(op.kind, Control):
                results = self.branch(op, *operands) if op.kind is IF else self.loop(op, *operands)
            else:
                results = cast(Instruction, op.kind).simulate(machine, op, *operands)
            values.update(zip(op.results, results, strict=True))
        machine.active = outer
        return [values[value] for value in region.yields]

    def branch(self, op: Op, condition: Array) -> list[Array]:
        taken, skipped = self.machine.active & condition, self.machine.active & ~condition
        if not skipped.any() or not taken.any():
            return self.region(op.regions[0 if taken.any() else 1])
        then, otherwise = self.region(op.regions[0], taken), self.region(op.regions[1], skipped)
        return [np.where(condition, a, b) for a, b in zip(then, otherwise, strict=True)]

    def loop(self, op: Op, first: Array, *rest: Array) -> list[Array]:
        region, counted, entering = op.regions[0], op.kind is FOR, self.machine.active
        carried = list(rest[counted:])
        running = entering & (first < rest[0] if counted else first)
        while running.any():
            self.values.update(zip(region.params, [first] * counted + carried, strict=True))
            yielded = self.region(region, running)
            if counted:
                first = first + 1
            again = first < rest[0] if counted else yielded.pop(0)
            if (entering & ~running).any():
                yielded = [np.where(running, a, b) for a, b in zip(yielded, carried, strict=True)]
            carried, running = yielded, running & again
        return carried
