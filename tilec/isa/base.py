"""What an instruction is, and what it may ask of the LLVM writer and of the simulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from tilec.ir.nodes import Op, OpKind
from tilec.ir.numbers import Array
from tilec.ir.types import DType

Registers = Sequence[str]
"""The LLVM operands that hold a value, one for each element."""


def llvm_type(dtype: DType) -> str:
    named = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}
    return named.get(dtype.name, f"i{dtype.bits}")


class Writer(Protocol):
    """Writes LLVM IR. Arguments are written with their types, such as `i32 %x`."""

    def pure(self, text: str) -> str:
        """The name of an instruction's result, which is shared with equal instructions."""

    def call(self, returns: str, function: str, *arguments: str, pure: bool = True) -> str: ...

    def asm(
        self, template: str, returns: Sequence[str], *arguments: str, pure: bool = False
    ) -> list[str]:
        """Inline PTX. In the template, `$0` onwards are the results and then the arguments."""


class Machine(Protocol):
    """Simulated threads. Arrays are indexed by block, thread and register; any may broadcast."""

    @property
    def thread_index(self) -> Array: ...

    @property
    def block_index(self) -> Array: ...

    def load(self, op: Op, addresses: Array, enabled: Array, width: int) -> Array:
        """`width` bytes from each enabled address, and zeros for the rest, as bytes."""

    def store(self, op: Op, addresses: Array, enabled: Array, data: Array) -> None:
        """Write each enabled address. The last axis of `data` holds its bytes."""

    def converge(self, op: Op, threads: int) -> None:
        """Check that each run of `threads` threads is here together, or not at all."""

    def synchronize(self, op: Op, threads: int) -> None:
        """Order memory accesses within each run of `threads` threads."""


class Instruction(OpKind):
    """An op of Thread IR."""

    def narrows(self, op: Op) -> bool:
        """Whether 32 bits will do for its `index` operands, provided that their values fit."""
        return False

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> Sequence[Registers]:
        raise NotImplementedError

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> Sequence[Array]:
        raise NotImplementedError


def each(registers: Registers, count: int) -> Registers:
    """A scalar operand, repeated to go with a row of registers."""
    return registers if len(registers) == count else [registers[0]] * count
