"""Decides whether the threads of a block can be simulated in step, which is much faster."""

from __future__ import annotations

from typing import cast

from tilec.ir.control import WHILE, Control
from tilec.ir.nodes import Op, Region, Value
from tilec.isa.base import Instruction
from tilec.isa.threads import BARRIER, ELECT, THREAD_INDEX, WARP
from tilec.sim.memory import is_atomic


class Pacing:
    """Where in a kernel some threads may have to let others go ahead."""

    def __init__(self, body: Region) -> None:
        ops = list(body.walk())
        self.spins = {op for op in ops if _spins(op)}
        """The loops that may wait for another block."""
        self.by_warpgroup = {op for op in ops if any(map(_takes_warpgroup, op.walk()))}
        """The ops that hold an instruction for a whole warpgroup."""
        self.blocking = self.spins | {op for op in ops if any(map(self._may_wait, op.walk()))}
        self.needs_strands = bool(self.spins) or _needs_strands(body)

    def _may_wait(self, op: Op) -> bool:
        cooperative = isinstance(op.kind, Instruction) and op.kind.cooperative
        return cooperative or op.kind is BARRIER or op in self.spins


def _spins(op: Op) -> bool:
    if op.kind is not WHILE or op.attrs.get("blocks"):
        return False
    return any(inner.results and inner.effects and is_atomic(inner) for inner in op.walk())


def _takes_warpgroup(op: Op) -> bool:
    return isinstance(op.kind, Instruction) and op.kind.hopper_only


def _needs_strands(body: Region) -> bool:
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
    guards = [
        op
        for op in ops
        if op.regions and not op.attrs.get("surplus") and not common.isdisjoint(op.walk())
    ]
    varying = _varying(ops) if guards else set()
    return any(not varying.isdisjoint(cast(Control, op.kind).controls(op)) for op in guards)


def _varying(ops: list[Op]) -> set[Value]:
    """The values that may differ between the threads of a block."""
    varying = {
        result
        for op in ops
        if op.kind in (THREAD_INDEX, ELECT) or (op.attrs.get("manual") and is_atomic(op))
        for result in op.results
    }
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
