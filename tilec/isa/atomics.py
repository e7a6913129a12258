"""Atomic additions to global memory, and the fences that order other accesses around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.ir.builder import emit, emit_statement
from tilec.ir.nodes import Op, Value
from tilec.ir.numbers import Array, decode, encode, storage
from tilec.ir.types import UNSIGNED, DType, Type, bf16, f32
from tilec.isa.base import Machine, Registers, Statement, Writer, each, llvm_type
from tilec.isa.conversion import repack, widen
from tilec.isa.memory import MAX_ACCESS_BYTES, Access, guarded, operand_list

_PAIR_BYTES = 4
_BF16_ONE = 0x3F80


def widest_addition(dtype: DType, hopper: bool) -> int:
    """How many elements one instruction can add."""
    if dtype is f32 and hopper:
        return MAX_ACCESS_BYTES // dtype.size
    return _PAIR_BYTES // dtype.size if dtype.bits == 16 else 1


def _sum(dtype: DType, a: Array, b: Array) -> Array:
    def flushed(x: Array) -> Array:
        return np.where(abs(x) < np.finfo(np.float32).tiny, x * 0, x) if dtype is f32 else x

    return flushed(encode(dtype, flushed(decode(dtype, a)) + flushed(decode(dtype, b))))


class AtomicAdd(Access):
    """A relaxed addition of `dtype`s. Operands are a store's. A result holds the old words."""

    writes = True

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        offsets, word = op.attrs["offsets"], llvm_type(op.operands[2].dtype)
        addresses, enabled = (each(operand, len(offsets)) for operand in operands[:2])
        count, pointer = len(operands[2]) // len(offsets), llvm_type(op.operands[0].dtype)
        old: list[str] = []
        for i, (address, on, offset) in enumerate(zip(addresses, enabled, offsets, strict=True)):
            data = [f"{word} {x}" for x in operands[2][i * count : (i + 1) * count]]
            old += self.write(out, op, on, f"{pointer} {address}", offset, data)
        return [old] if op.results else []

    def write(
        self, out: Writer, op: Op, enabled: str, address: str, offset: int, data: list[str]
    ) -> list[str]:
        dtype, count = op.attrs["dtype"], len(data)
        returns = [llvm_type(op.result.dtype)] * count if op.results else []
        if dtype.bits == 16:
            type = f"noftz.{dtype}{'x2' * (op.attrs['width'] == _PAIR_BYTES)}"
        else:
            type = f"v{count}." * (count > 1) + (dtype.name if dtype.is_float else f"u{dtype.bits}")
        # Vectors of f32 must be in registers that are declared as floats.
        if dtype is f32:
            data = ["float " + out.pure(f"bitcast {word} to float") for word in data]
            returns = ["float"] * len(returns)
        opcode = f"{'atom' if returns else 'red'}.relaxed.{op.attrs['scope']}.global.add.{type}"
        places = [operand_list(0, count)] if returns else []
        places += [f"[${len(returns)}+{offset}]", operand_list(len(returns) + 1, count)]
        text = f"{opcode} {', '.join(places)};"
        if enabled != "true":
            bits = op.operands[2].dtype.bits
            clear = "".join(f"mov.b{bits} ${i}, 0;\n\t" for i in range(len(returns)))
            text = f"{clear}@${len(returns) + 1 + count} {text}"
            data = [*data, f"i1 {enabled}"]
        old = out.asm(text, returns, address, *data)
        return [out.pure(f"bitcast float {x} to i32") for x in old] if dtype is f32 else old

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        dtype, item = op.attrs["dtype"], f"V{op.attrs['width']}"

        def combine(old: Array, update: Array) -> Array:
            return _sum(dtype, old.view(storage(dtype)), update.view(storage(dtype))).view(item)

        words = np.ascontiguousarray(widen(operands[2], op.operands[2].type.size))
        addresses = self.addresses(op, operands[0])
        old = machine.update(op, addresses, operands[1], words.view(item), combine)
        return [old.view(words.dtype)] if op.results else []


class HopperAtomicAdd(AtomicAdd):
    """Of bf16, or of a vector of f32."""

    capability = 90


class SwappingAtomicAdd(AtomicAdd):
    """Of bf16 before Hopper: a loop that tries to swap in the sum until it succeeds."""

    def write(
        self, out: Writer, op: Op, enabled: str, address: str, offset: int, data: list[str]
    ) -> list[str]:
        bits, place = op.attrs["width"] * 8, f"[$1+{offset}]"
        type, one = ("bf16", _BF16_ONE) if bits == 16 else ("bf16x2", _BF16_ONE * 0x10001)
        qualifiers = f"relaxed.{op.attrs['scope']}.global"
        lines = [
            f"{{ .reg .b{bits} one, seen, sum; .reg .pred lost;",
            f"mov.b{bits} one, {one};",
            f"mov.b{bits} $0, 0;",
            "@!$3 bra done;",
            f"ld.{qualifiers}.b{bits} $0, {place};",
            "again:",
            f"mov.b{bits} seen, $0;",
            f"fma.rn.{type} sum, seen, one, $2;",
            f"atom.{qualifiers}.cas.b{bits} $0, {place}, seen, sum;",
            f"setp.ne.b{bits} lost, $0, seen;",
            "@lost bra again;",
            "done: }",
        ]
        return out.asm("\n\t".join(lines), [f"i{bits}"], address, *data, f"i1 {enabled}")


ATOMIC_ADD, HOPPER_ATOMIC_ADD = AtomicAdd("atomic_add"), HopperAtomicAdd("atomic_add.hopper")
SWAPPING_ATOMIC_ADD = SwappingAtomicAdd("atomic_add.swapping")


def atomic_add(
    data: Value, address: Value, enabled: Value, *, returns: bool, hopper: bool, **attrs: Any
) -> Value | None:
    """Adds a row of registers to memory. Gives the old values, if it `returns`."""
    dtype, width = data.dtype, attrs["width"]
    kind = ATOMIC_ADD
    if dtype is bf16 or (dtype is f32 and width > dtype.size):
        kind = HOPPER_ATOMIC_ADD if hopper else SWAPPING_ATOMIC_ADD
    words = repack(data, UNSIGNED[8 * (width if dtype.bits == 16 else dtype.size)])
    if returns:
        result = Type(words.dtype, (words.type.size,))
        return repack(emit(kind, [address, enabled, words], result, dtype=dtype, **attrs), dtype)
    # Additions whose old values nobody sees commute, so none needs a barrier against another.
    emit_statement(kind, [address, enabled, words], dtype=dtype, _owner=("sum", dtype), **attrs)
    return None


class Fence(Statement):
    """Where the operand holds, makes a later atomic a release, or an earlier one an acquire."""

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        guarded(out, operands[0][0], f"fence.acq_rel.{op.attrs['scope']};", [])
        return []

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        if op.attrs["acquires"] and op.attrs["scope"] != "cta":
            machine.acquire()
        return []


FENCE = Fence("fence")


def fence(enabled: Value, scope: str, acquires: bool) -> None:
    emit_statement(FENCE, [enabled], scope=scope, acquires=acquires)
