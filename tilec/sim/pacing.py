"""Decides whether the threads of a block can be simulated in step, which is much faster."""

from __future__ import annotations

from typing import cast

from tilec.ir.control import Control
from tilec.ir.nodes import Op, Region, Value
from tilec.isa.base import Instruction
from tilec.isa.threads import BARRIER, THREAD_INDEX, WARP


def needs_strands(body: Region) -> bool:
    """Whether warps may wait for others that are somewhere else in the program."""
    ops = list(body.walk())
    if any(isinstance(op.kind, Instruction) and op.kind.cooperative for op in ops):
        return True
    # A barrier whose number varies belongs to a team, and teams keep to themselves.
    common = {
        op
        for op in ops
        if op.kind is BARRIER and op.attrs["threads"] > WARP and op.operands[0].number is not None
    }
    guards = [op for op in ops if op.regions and not common.isdisjoint(op.walk())]
    varying = _varying(ops) if guards else set()
    return any(not varying.isdisjoint(cast(Control, op.kind).controls(op)) for op in guards)


def _varying(ops: list[Op]) -> set[Value]:
    """The values that may differ between the threads of a block."""
    varying = {op.result for op in ops if op.kind is THREAD_INDEX}
    known = 0
    while known < len(varying):
        known = len(varying)
        for op in ops:
            deciding = op.kind.controls(op) if isinstance(op.kind, Control) else op.operands
            if not varying.isdisjoint(deciding):
                varying.update(op.results, *(region.params for region in op.regions))
            for sources, targets in op.kind.flows(op):
                if not varying.isdisjoint(sources):
                    varying.update(targets)
    return varying
