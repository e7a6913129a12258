"""Gives each tile one layout, once.

Tiles that meet elementwise or round a loop form a class. Classes take layouts in order of the
wishes made for them, and each choice spreads through the shape ops in both directions. Where two
choices meet and disagree, lowering converts.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from tilec.ir.elementwise import Elementwise
from tilec.ir.nodes import Constant, Op, Region, Value
from tilec.layout.distribution import Distribution
from tilec.lowering.protocol import Priority, TileOp, Wish


def default_layout(tile: Value, threads: int) -> Distribution:
    return Distribution.blocked(tile.shape, range(len(tile.shape))[::-1], 1, threads)


def infer_layouts(body: Region, threads: int) -> dict[Value, Distribution]:
    """The layout of each tile that is held in registers. The others are rebuilt at each use."""
    held = _held_tiles(body)
    classes = _Classes(held)
    neighbours: dict[Value, list[Op]] = defaultdict(list)
    wishes = []
    for op in body.walk():
        for group in _ties(op):
            classes.unite(value for value in group if value in held)
    for op in body.walk():
        if isinstance(op.kind, TileOp):
            wishes += [wish for wish in op.kind.wishes(op, threads) if wish.value in held]
            if op.operands and op.results and op.operands[0] in held and op.result in held:
                for end in (op.operands[0], op.result):
                    neighbours[classes.root(end)].append(op)
    roots = dict.fromkeys(map(classes.root, held))
    wishes += [Wish(Priority.DEFAULT, root, default_layout(root, threads)) for root in roots]
    # Among accesses and defaults, larger tiles choose first, since they cost the most to convert.
    wishes.sort(key=lambda w: (min(w.priority, Priority.STORE), -w.value.type.size, w.priority))

    fixed = {classes.root(w.value): w.layout for w in wishes if w.priority is Priority.IN_FLIGHT}
    chosen: dict[Value, Distribution] = {}
    for wish in wishes:
        pending: deque[tuple[Value, Distribution | None]] = deque([(wish.value, wish.layout)])
        while pending:
            value, layout = pending.popleft()
            root = classes.root(value)
            if layout is None or root in chosen:
                continue
            chosen[root] = layout = fixed.get(root, layout)
            for op in neighbours[root]:
                assert isinstance(op.kind, TileOp)
                if classes.root(op.operands[0]) is root:
                    pending.append((op.result, op.kind.result_layout(op, layout)))
                else:
                    pending.append((op.operands[0], op.kind.operand_layout(op, layout)))
    return {value: chosen[classes.root(value)] for value in held}


def _held_tiles(body: Region) -> dict[Value, None]:
    held: dict[Value, None] = {}
    for op in body.walk():
        kind = op.kind
        rebuildable = isinstance(kind, Elementwise) or (
            isinstance(kind, TileOp) and kind.rebuildable
        )
        if not rebuildable or any(operand in held for operand in op.operands):
            defined = (*op.results, *(param for region in op.regions for param in region.params))
            held.update((v, None) for v in defined if v.shape and not isinstance(v, Constant))
    return held


def _ties(op: Op) -> Iterable[Iterable[Value]]:
    if isinstance(op.kind, Elementwise):
        return [(*op.operands, op.result)]
    if isinstance(op.kind, TileOp):
        return op.kind.ties(op)
    return [(*flow.sources, *flow.targets) for flow in op.kind.flows(op)]


class _Classes:
    def __init__(self, values: Iterable[Value]) -> None:
        self.parents = {value: value for value in values}

    def root(self, value: Value) -> Value:
        while (parent := self.parents[value]) is not value:
            self.parents[value] = value = self.parents[parent]
        return value

    def unite(self, values: Iterable[Value]) -> None:
        roots = [self.root(value) for value in values]
        for root in roots[1:]:
            self.parents[root] = roots[0]
