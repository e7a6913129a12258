"""A step that each thread takes on its own scalars, given as a recipe for machine instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilec.ir.builder import builder, emit
from tilec.ir.control import IF, build_region, emit_control
from tilec.ir.facts import Fact
from tilec.ir.nodes import Effect, Op, Region, Value
from tilec.ir.numbers import constant
from tilec.ir.types import DType, Type, index
from tilec.isa.arithmetic import lt, minimum
from tilec.isa.conversion import register
from tilec.isa.threads import MAX_THREADS, WARP
from tilec.lowering.protocol import Lowering, TileOp
from tilec_runtime.errors import Span, TileError

Recipe = Callable[..., Sequence[Value] | None]
"""Takes the `Lowering` and the operands in Thread IR, emits instructions, and gives the results.

A row of registers among the results counts as that many scalars.
"""


class Step(TileOp):
    pure = False
    per_thread = True

    def __init__(self, name: str, essential: bool = True) -> None:
        super().__init__(name)
        self.essential = essential

    def effects(self, op: Op) -> Sequence[Effect]:
        return op.attrs.get("_effects", ())  # type: ignore[no-any-return]

    def useful_divisors(self, op: Op) -> dict[Value, int]:
        return {op.operands[at]: wanted for at, wanted in op.attrs["_aligned"]}

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        region = builder().region
        start = len(region.ops)
        rows = op.attrs["_recipe"](lowering, *(lowering[x] for x in op.operands)) or ()
        for made in (inner for top in region.ops[start:] for inner in top.walk() if inner.effects):
            made.attrs = {**made.attrs, "manual": True}
        return [
            register(row, i) if row.shape else row for row in rows for i in range(row.type.size)
        ]


def require_threads(what: str) -> None:
    if not builder().per_thread:
        raise TileError(f"{what} is per-thread code; put it inside `with threads():`")


def step(
    name: str,
    recipe: Recipe,
    operands: Sequence[Value] = (),
    results: Sequence[DType] = (),
    *,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    aligned: Sequence[tuple[int, int]] = (),
    shared: bool = False,
    essential: bool = True,
) -> list[Value]:
    """Emits a step.

    `reads` and `writes` name the arrays that it touches, and `shared` says that it touches shared
    memory. `aligned` pairs an operand's position with the divisor that would help it.
    One that is not `essential` goes if its results are unused.
    """
    require_threads(name)
    effects = [Effect("global", array, False) for array in reads]
    effects += [Effect("global", array, True) for array in writes]
    attrs = {
        "_recipe": recipe,
        "_effects": tuple(effects),
        "_aligned": tuple(aligned),
        "_touches_memory": shared or bool(effects),
    }
    return builder().emit(
        Step(name, essential), operands, [Type(dtype) for dtype in results], attrs
    )


class TeamPosition(TileOp):
    """A thread's number in its logical block, or how many threads that has."""

    def fact(self, op: Op) -> Fact:
        return Fact(0, op.attrs["limit"] - 1) if self.per_thread else Fact(1, op.attrs["limit"])

    def lower(self, op: Op, lowering: Lowering) -> Sequence[Value]:
        team = lowering.team
        return [team.thread if self.per_thread else constant(index, team.threads)]


THREAD, THREAD_COUNT = TeamPosition("thread"), TeamPosition("thread_count")
THREAD.per_thread = True


def thread_number() -> Value:
    require_threads("a thread's index")
    block = builder().block
    threads = math.prod(block) if block else MAX_THREADS
    number = _lane_of_whole_warps(threads)
    # Stating this range as a fact would also fold away the test that masks the surplus lanes.
    return minimum(number, threads - 1) if threads % WARP else number


def _lane_of_whole_warps(threads: int) -> Value:
    return emit(THREAD, [], Type(index), limit=threads + -threads % WARP)


def thread_count() -> Value:
    if block := builder().block:
        return constant(index, math.prod(block))
    return emit(THREAD_COUNT, [], Type(index), limit=MAX_THREADS)


def on_each_thread(block: tuple[int, int, int], body: Callable[[], None]) -> None:
    """Builds a thread-level kernel. Whole warps run, so the lanes beyond `block` skip it."""
    current, threads = builder(), math.prod(block)
    current.per_thread, current.block = True, block
    if threads % WARP == 0:
        body()
        return
    wanted = lt(_lane_of_whole_warps(threads), threads)
    emit_control(IF, [wanted], build_region(body), Region(), surplus=True)


def synchronize() -> None:
    """A barrier among the threads of the logical block."""
    step("sync_threads", lambda lowering: lowering.team.synchronize())


def barrier_for(user: str, span: Span | None) -> Op:
    """A barrier of the compiler's own, in no region yet. Errors about it name its `user`."""
    with builder().inside(Region()) as aside:
        synchronize()
    (barrier,) = aside.ops
    barrier.attrs, barrier.span = {**barrier.attrs, "_barrier_for": user}, span
    return barrier
