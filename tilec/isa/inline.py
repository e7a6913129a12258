"""PTX that the user wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from tilec.ir.nodes import Effect, Op
from tilec.ir.numbers import Array, decode, encode, storage
from tilec.ir.types import DType
from tilec.isa.base import Instruction, Machine, Registers, Writer, llvm_type
from tilec.isa.threads import WARP
from tilec_runtime.errors import TileError

_FOREIGN = re.compile(r'[^\t\n -~]|["\\]')
_DOLLAR = re.compile(r"\$(\$|[0-9]{0,9})")


def check_template(template: str, count: int) -> None:
    """Refuses what could leave LLVM's string, or make it abort, given `count` operands."""
    if found := _FOREIGN.search(template):
        raise TileError(
            f"inline PTX is printable ASCII without quotes or backslashes, not {found[0]!a}"
        )
    for found in _DOLLAR.finditer(template):
        number = found[1]
        if number != "$" and not (number and number == str(int(number)) and int(number) < count):
            names = f"$0 to ${count - 1}, results first" if count else "none"
            raise TileError(
                f"'{found[0]}' names no operand of this inline PTX, which has {names}; "
                "a dollar sign itself is written $$"
            )


def _register_type(dtype: DType) -> str:
    """PTX holds 16-bit floats in untyped registers."""
    return "i16" if dtype.bits == 16 else llvm_type(dtype)


def _bitcast(out: Writer, name: str, old: str, new: str) -> str:
    return name if old == new else out.pure(f"bitcast {old} {name} to {new}")


class Inline(Instruction):
    """For its model, the operands at `loads` and `stores` point to one `element` of `memory`."""

    pure = False

    def __init__(self, name: str, essential: bool) -> None:
        super().__init__(name)
        self.essential = essential

    def effects(self, op: Op) -> Sequence[Effect]:
        return op.attrs["_effects"]  # type: ignore[no-any-return]

    def llvm(self, out: Writer, op: Op, *operands: Registers) -> list[Registers]:
        arguments = []
        for value, (name,) in zip(op.operands, operands, strict=True):
            type = _register_type(value.dtype)
            arguments.append(f"{type} {_bitcast(out, name, llvm_type(value.dtype), type)}")
        returns = [_register_type(result.dtype) for result in op.results]
        # The newline keeps results out of the operands' registers, and ends a last comment.
        text = op.attrs["_template"] + "\n"
        names = out.asm(text, returns, *arguments, pure=not self.essential)
        return [
            [_bitcast(out, name, type, llvm_type(result.dtype))]
            for name, type, result in zip(names, returns, op.results, strict=True)
        ]

    def simulate(self, machine: Machine, op: Op, *operands: Array) -> list[Array]:
        if op.attrs["_model"] is None:
            raise TileError(
                "the simulator cannot run inline PTX; give it a NumPy function as model=, "
                "or run this kernel on a GPU",
                op.span,
            )
        shape, everyone = (machine.block_index.size, machine.thread_index.size, 1), np.array(True)
        element, stores = op.attrs["_element"], op.attrs["_stores"]
        given = [decode(x.dtype, data) for x, data in zip(op.operands, operands, strict=True)]
        for at in op.attrs["_loads"]:
            data = machine.load(op, operands[at].astype(np.int64), everyone, element.size)
            given[at] = decode(element, data[..., 0, :].view(storage(element)))
        lanes = [np.broadcast_to(x, shape).reshape(-1, WARP).copy() for x in given]
        dtypes = [result.dtype for result in op.results] + [element] * len(stores)
        made = [x.reshape(shape) for x in _run_model(op, lanes, dtypes, shape[0] * shape[1])]
        for at, data in zip(stores, made[len(op.results) :], strict=True):
            machine.store(
                op, operands[at].astype(np.int64), everyone, data[..., None].view(np.uint8)
            )
        return made[: len(op.results)]


def _run_model(op: Op, lanes: list[Array], dtypes: Sequence[DType], threads: int) -> list[Array]:
    try:
        made = op.attrs["_model"](*lanes)
        made = () if made is None else made if isinstance(made, tuple) else (made,)
        if len(made) != len(dtypes):
            raise ValueError(f"it must give {len(dtypes)} arrays, but gives {len(made)}")
        return [
            np.ascontiguousarray(encode(dtype, np.broadcast_to(x, (threads // WARP, WARP))))
            for dtype, x in zip(dtypes, made, strict=True)
        ]
    except Exception as error:
        raise TileError(f"the model of this inline PTX failed: {error}", op.span) from error


INLINE, PURE_INLINE = Inline("inline_ptx", True), Inline("inline_ptx.pure", False)
