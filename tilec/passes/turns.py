"""Makes warpgroups take turns at the tensor cores, in loops that also do other work.

Left alone they stay in step: all multiply at once, and then all leave the tensor cores idle.
"""

from __future__ import annotations

from tilec.ir.control import FOR
from tilec.ir.nodes import Op, Region
from tilec.isa.threads import WARPGROUP
from tilec.lowering.team import Team
from tilec.tensorcore.products import AWAIT, PASS_TURN, TAKE_TURN, buffers_read, is_asynchronous


def alternate_warpgroups(body: Region, team: Team) -> bool:
    """Returns whether any loop takes turns."""
    if team.threads == WARPGROUP:
        return False
    for loop in [op for op in body.walk() if op.kind is FOR]:
        region = loop.regions[0]
        buffers = [buffer for op in region.ops for buffer in buffers_read(op)]
        uses_results = any(op.kind is AWAIT and op.operands for op in region.ops)
        if uses_results and all(buffer.synchronized for buffer in buffers):
            for run in _runs(region.ops):
                _bracket(region, run)
    return any(op.kind is TAKE_TURN for op in body.walk())


def _runs(ops: list[Op]) -> list[list[Op]]:
    """The products that are issued with no work on tiles between them."""
    runs: list[list[Op]] = [[]]
    for op in ops:
        if is_asynchronous(op):
            runs[-1].append(op)
        elif op.regions or any(value.shape for value in (*op.operands, *op.results)):
            runs.append([])
    return [run for run in runs if run]


def _bracket(region: Region, run: list[Op]) -> None:
    needs = [
        (value, layout)
        for op in run
        for value, layout in (
            (op.operands[0], op.attrs["engine"].operand_layout(0)),
            (op.operands[2], op.attrs["engine"].layout),
        )
        if value.shape and value.op not in run
    ]
    take = Op(
        TAKE_TURN, [v for v, _ in needs], {"_layouts": [layout for _, layout in needs]}, run[0].span
    )
    region.ops.insert(region.ops.index(run[0]), take)
    region.ops.insert(region.ops.index(run[-1]) + 1, Op(PASS_TURN, [], {}, run[-1].span))
