"""Removes the ops, and the values carried round loops, that nothing observable needs."""

from __future__ import annotations

from collections.abc import Sequence

from tilec.ir.control import WHILE, Control
from tilec.ir.nodes import Op, Region, Value


def remove_dead_code(body: Region) -> None:
    parents = {inner: op for op in body.walk() for region in op.regions for inner in region.ops}
    flows = {
        target: flow for op in body.walk() for flow in op.kind.flows(op) for target in flow.targets
    }
    live: set[Op | Value] = set()
    pending: list[Op | Value] = [
        op
        for op in body.walk()
        if op.kind.essential or op.kind is WHILE or any(effect.writes for effect in op.effects)
    ]
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += [item.op] if item.op else []
            if item in flows:
                pending += [*flows[item].sources, *flows[item].targets]
        else:
            pending += item.kind.controls(item) if isinstance(item.kind, Control) else item.operands
            pending += [parents[item]] if item in parents else []
    _sweep(body, live)


def _sweep(region: Region, live: set[Op | Value]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        if isinstance(op.kind, Control):
            kept = [result in live for result in op.results]
            op.results = _trimmed(op.results, kept)
            for inner in op.regions:
                inner.yields = _trimmed(inner.yields, kept)
                if op.kind.repeats:
                    inner.params, op.operands = (
                        _trimmed(inner.params, kept),
                        _trimmed(op.operands, kept),
                    )
                _sweep(inner, live)


def _trimmed(values: list[Value], kept: Sequence[bool]) -> list[Value]:
    flags = [True] * (len(values) - len(kept)) + list(kept)
    return [value for value, keep in zip(values, flags, strict=True) if keep]
