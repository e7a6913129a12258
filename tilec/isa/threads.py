"""Instructions through which threads know themselves and work together."""

from __future__ import annotations

import numpy as np

from tilec.ir.builder import emit, emit_statement
from tilec.ir.facts import Fact
from tilec.ir.nodes import Op, Value
from tilec.ir.numbers import Array
from tilec.ir.types import Type, index
from tilec.isa.base import Instruction, Machine, Registers, Writer, each

WARP = 32
MAX_THREADS = 1024
MAX_BLOCKS = 2**31 - 1


class Position(Instruction):
    """A thread's place in its block, or a block's in the grid, out of `count`."""

    def fact(self, op: Op) -> Fact:
        return Fact(0, op.attrs["count"] - 1)

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        return [[out.call("i32", f"llvm.nvvm.read.ptx.sreg.{self.name}.x")]]

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        return [machine.thread_index if self is THREAD_INDEX else machine.block_index]


THREAD_INDEX, BLOCK_INDEX = Position("tid"), Position("ctaid")


def thread_index(count: int) -> Value:
    return emit(THREAD_INDEX, [], Type(index), count=count)


def block_index() -> Value:
    return emit(BLOCK_INDEX, [], Type(index), count=MAX_BLOCKS)


class Shuffle(Instruction):
    """Each lane takes 32-bit words from lane `self ^ operand` (`bfly`) or `operand` (`idx`)."""

    pure = False

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        name = f"llvm.nvvm.shfl.sync.{op.attrs['mode']}.i32"
        words, lanes = operands[0], each(operands[1], len(operands[0]))
        return [
            [
                out.call("i32", name, "i32 -1", f"i32 {word}", f"i32 {lane}", "i32 31", pure=False)
                for word, lane in zip(words, lanes, strict=True)
            ]
        ]

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        machine.converge(op, WARP)
        words, lane = operands
        threads = machine.thread_index
        lane = threads ^ lane if op.attrs["mode"] == "bfly" else lane
        source = threads // WARP * WARP + lane % WARP
        return [words if words.shape[1] == 1 else np.take_along_axis(words, source, axis=1)]


SHUFFLE = Shuffle("shfl")


class Barrier(Instruction):
    """Waits for a run of `threads` threads, and orders their memory accesses.

    The operand, an i32, numbers the hardware barrier. A single warp needs none.
    """

    pure = False
    essential = True

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        threads, number = op.attrs["threads"], op.operands[0].number
        if threads == WARP:
            out.asm("bar.warp.sync -1;", [])
        elif number is not None:
            out.asm(f"bar.sync {number}, {threads};", [])
        else:
            out.asm(f"bar.sync $0, {threads};", [], f"i32 {operands[0][0]}")
        return []

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        machine.synchronize(op, op.attrs["threads"])
        return []


BARRIER = Barrier("barrier")


def barrier(number: Value, threads: int) -> None:
    emit_statement(BARRIER, [number], threads=threads)
