"""Finds the short loops whose counters choose among registers, which are better unrolled."""

from __future__ import annotations

import ast
from typing import Any

from tilec.cute.pointer import RegisterPointer
from tilec.cute.tensor import Tensor
from tilec.ir.elementwise import Elementwise
from tilec.ir.nodes import Value
from tilec.layout import leaves
from tilec.ops.builtins import Range
from tilec.ops.promotion import to_index
from tilec.ops.tile import KernelObject, Tile

SHORT_LOOP = 256
"""A thread has no more registers than this to count through."""


class Unrolling:
    """A loop's need shows only in its body, so the kernel is elaborated again once it is known."""

    def __init__(self, loops: frozenset[ast.For] = frozenset()) -> None:
        self.loops = loops
        self.wanted = set(loops)
        self.counters: dict[Value, ast.For] = {}
        """Those of the short loops that were not unrolled."""

    def need_constant(self, value: Value) -> None:
        seen, pending = {value}, [value]
        while pending and self.counters:
            if (value := pending.pop()) in self.counters:
                self.wanted.add(self.counters[value])
            elif value.op is not None and isinstance(value.op.kind, Elementwise):
                pending += set(value.op.operands) - seen
                seen.update(value.op.operands)

    def note_subscript(self, owner: Any, key: Any) -> None:
        in_registers = isinstance(getattr(owner, "iterator", None), RegisterPointer)
        if in_registers or (isinstance(owner, KernelObject) and not isinstance(owner, Tensor)):
            for part in leaves(key):
                if isinstance(part, Tile):
                    self.need_constant(part._value)

    def note_view(self, view: Any) -> None:
        pointer = view.iterator if isinstance(view, Tensor) else None
        if isinstance(pointer, RegisterPointer) and isinstance(pointer.start, Tile):
            self.need_constant(pointer.start._value)


def is_short(bounds: Range) -> bool:
    start, stop, step = (
        to_index(bound, "a bound").number for bound in (bounds.start, bounds.stop, bounds.step)
    )
    if start is None or stop is None or step is None:
        return False
    return (stop - start) / step <= SHORT_LOOP
