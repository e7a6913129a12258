"""Finds the cells that `wgmma` has in flight, and passes them through its fences and waits.

LLVM could otherwise move a use of those registers across either, and the simulator learns from a
wait which of them may be read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from tilec.ir.builder import builder
from tilec.ir.control import Control
from tilec.ir.nodes import Op, Region, Value
from tilec.ir.rewriter import Rewriter
from tilec.isa import wgmma
from tilec.isa.conversion import PICK, join, pick
from tilec.lowering.protocol import Lowering
from tilec.threads.cells import READ, WRITE, Cell, read_cells, write_cells
from tilec.threads.steps import Recipe, Step, require_threads, step
from tilec_runtime.errors import TileError

PRODUCT, FENCE = Step("warpgroup.gemm"), Step("warpgroup.fence")
COMMIT, WAIT = Step("warpgroup.commit_group"), Step("warpgroup.wait_group")


def mark(kind: Step, operands: Sequence[Value] = (), **attrs: object) -> None:
    require_threads(kind.name)
    builder().emit(kind, operands, [], {"_touches_memory": kind is PRODUCT, **attrs})


def start_product(recipe: Recipe, operands: Sequence[Value], cells: Sequence[Cell]) -> None:
    """The recipe takes the operands and then the cells' values, and gives the cells' new values."""
    mark(PRODUCT, operands, _recipe=recipe, _cells=cells)


def row_of(scalars: Sequence[Value]) -> Value:
    """`join`, which goes back to the row that the scalars came from, if there is one."""
    picks = [op for scalar in scalars if (op := scalar.made_by(PICK)) is not None]
    if len(picks) == len(scalars) and all(op.operands == picks[0].operands for op in picks):
        return pick(picks[0].operands, [op.attrs["registers"][0] for op in picks])
    return join(scalars)


def route_accumulators(body: Region) -> Region:
    """Turns the marks above into steps on cells."""
    if not any(op.kind in (PRODUCT, FENCE, COMMIT, WAIT) for op in body.walk()):
        return body
    flight = _Flight()
    flight.region(body, _State(frozenset(), {}))
    return _Routing(flight.passing).run(body)


class _State(NamedTuple):
    unfenced: frozenset[Cell]
    """The cells that ordinary code may have touched since the last fence."""
    commits: dict[Cell, int]
    """For each cell that may be in flight, the fewest commits since its last product."""

    def either(self, other: _State) -> _State:
        fewest = {cell: min(n, self.commits.get(cell, n)) for cell, n in other.commits.items()}
        return _State(self.unfenced | other.unfenced, self.commits | fewest)


class _Flight:
    def __init__(self) -> None:
        self.passing: dict[Op, list[Cell]] = {}

    def region(self, region: Region, state: _State) -> _State:
        for position, op in enumerate(region.ops):
            if op.kind is FENCE:
                self.passing[op] = _accumulators_before_next_fence(region.ops[position + 1 :])
            state = self.control(op, state) if isinstance(op.kind, Control) else self.op(op, state)
        return state

    def control(self, op: Op, state: _State) -> _State:
        assert isinstance(op.kind, Control)
        if not op.kind.repeats:
            then, otherwise = (self.region(region, state) for region in op.regions)
            return then.either(otherwise)
        while (wider := state.either(self.region(op.regions[0], state))) != state:
            state = wider
        return state

    def op(self, op: Op, state: _State) -> _State:
        unfenced, commits = state
        if op.kind in (READ, WRITE):
            unfenced = unfenced.union(op.attrs["_cells"])
        elif op.kind is FENCE:
            unfenced = frozenset()
        elif op.kind is PRODUCT:
            if not unfenced.isdisjoint(op.attrs["_cells"]):
                raise TileError(
                    "this product's accumulator has been read or written since the last fence; "
                    "call warpgroup.fence() before it",
                    op.span,
                )
            commits = commits | dict.fromkeys(op.attrs["_cells"], 0)
        elif op.kind is COMMIT:
            commits = {cell: count + 1 for cell, count in commits.items()}
        elif op.kind is WAIT:
            self.passing[op] = list(commits)
            commits = {cell: n for cell, n in commits.items() if n <= op.attrs["pending"]}
        return _State(unfenced, commits)


def _accumulators_before_next_fence(ops: Sequence[Op]) -> list[Cell]:
    following = takewhile(lambda op: op.kind is not FENCE, (o for op in ops for o in op.walk()))
    return list({c: None for op in following if op.kind is PRODUCT for c in op.attrs["_cells"]})


class _Routing(Rewriter):
    def __init__(self, passing: dict[Op, list[Cell]]) -> None:
        super().__init__()
        self.passing = passing

    def rewrite(self, op: Op) -> Sequence[Value]:
        builder().per_thread = True
        if op.kind is PRODUCT:
            _update(op, op.attrs["_recipe"], [self[x] for x in op.operands], op.attrs["_cells"])
        elif op.kind is FENCE:
            _pass_through(op, wgmma.fence, self.passing[op])
        elif op.kind is WAIT:
            _pass_through(op, lambda *x: wgmma.wait(op.attrs["pending"], *x), self.passing[op])
        elif op.kind is COMMIT:
            step(op.kind.name, lambda lowering: wgmma.commit())
        else:
            return self.copy(op)
        return []


def _update(op: Op, recipe: Recipe, operands: Sequence[Value], cells: Sequence[Cell]) -> None:
    held, dtypes = read_cells(cells) if cells else [], [cell.dtype for cell in cells]
    write_cells(cells, step(op.kind.name, recipe, [*operands, *held], dtypes))


def _pass_through(op: Op, instruction: Callable[..., list[Value]], cells: Sequence[Cell]) -> None:
    dtypes = list(dict.fromkeys(cell.dtype for cell in cells))

    def recipe(lowering: Lowering, *held: Value) -> list[Value]:
        return instruction(*(row_of([x for x in held if x.dtype is dtype]) for dtype in dtypes))

    _update(op, recipe, [], sorted(cells, key=lambda cell: dtypes.index(cell.dtype)))
