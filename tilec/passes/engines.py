"""Chooses how each product is computed, and sends the loads that feed it through rings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilec.analysis.aliasing import Aliasing
from tilec.analysis.host import LaunchFacts, host_expr
from tilec.analysis.slices import Slicer
from tilec.ir.builder import emit
from tilec.ir.control import FOR, Control
from tilec.ir.elementwise import Elementwise
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Op, Region, Value
from tilec.ir.rewriter import Rewriter
from tilec.ir.types import Shape, Type, f32, index
from tilec.isa.threads import WARP, WARPGROUP
from tilec.lowering.protocol import Reader, TileOp
from tilec.ops.creation import BLOCK_ID
from tilec.ops.mma import MMA
from tilec.ops.shapes import traced
from tilec.target import Target
from tilec.tensorcore.engines import (
    WARPGROUP_ROWS,
    Engine,
    Plain,
    Problem,
    PromotingMma,
    WarpgroupMma,
    WarpMma,
    k_step,
    warp_grid,
)
from tilec.tensorcore.products import PRODUCT, InShared, stage
from tilec.tensorcore.rings import FETCH, Piece, Ring
from tilec.tensorcore.shared_tile import SharedTile
from tilec.tensorcore.tma import can_describe
from tilec_runtime.errors import TileError

_FILE_REGISTERS = 65536
_WORKING_REGISTERS = 40
"""What a thread needs beside its accumulators, and what a producer's thread needs."""
_MAX_REGISTERS = 248
_LONE_ACCUMULATOR = 160
_FP8_CAPABILITY = 89
_MULTIPROCESSORS = 132


@dataclass
class Staging:
    """What the products of a kernel need from its blocks."""

    threads: int | None = None
    rings: list[Ring] = field(default_factory=list)
    teams: int = 1
    """With two, each runs every other block, and one's epilogue hides under the other's loop."""
    staged: list[tuple[InShared, Shape, int]] = field(default_factory=list)
    """The computed operands that pass through shared memory, each with its shape and `k` axis."""
    reads_own_writes: bool = False
    """Whether a block uses what it reads from an array that the kernel writes."""

    @property
    def specialized(self) -> bool:
        """Whether a producer fills the rings."""
        return any(ring.barriers for ring in self.rings)


def choose_engines(
    kernel: KernelIR,
    aliasing: Aliasing,
    launch: LaunchFacts,
    target: Target,
    fixed_threads: int | None,
) -> tuple[Region, Staging]:
    problems = {op: _problem(op, target) for op in kernel.body.walk() if op.kind is MMA}
    if not problems:
        return kernel.body, Staging(fixed_threads)
    threads = fixed_threads or max(_threads_for(problem, target) for problem in problems.values())
    # Rows that stay in one warp are cheap to reduce, and to use as the next product's operand.
    later = _after(problems, kernel.body)
    whole_rows = any(traced(op.operands[0])[0].op in later for op in problems)

    def plan(threads: int) -> _Chooser:
        engines = {op: _engine(p, threads, target, whole_rows) for op, p in problems.items()}
        for op, engine in engines.items():
            if isinstance(engine, WarpgroupMma) and _needs_promotion(op):
                engine = engines[op] = PromotingMma(engine.problem, threads, engine.warps)
            _check_registers(op, engine, target, fixed_threads)
        return _Chooser(kernel.body, engines, aliasing, launch)

    chooser, teams = plan(threads), 1
    if not fixed_threads and chooser.is_all_tma() and _suits_two_teams(kernel, problems, launch):
        chooser, threads, teams = plan(WARPGROUP), WARPGROUP, 2
    body, rings = chooser.run(kernel.body), list(chooser.rings.values())
    return body, Staging(threads, rings, teams, chooser.staged, _reads_own_writes(kernel, aliasing))


def _reads_own_writes(kernel: KernelIR, aliasing: Aliasing) -> bool:
    effects = (effect for value in kernel.body.uses() if value.op for effect in value.op.effects)
    return any(e.space == "global" and not aliasing.is_constant(e.target) for e in effects)


def _needs_promotion(op: Op) -> bool:
    a, _, c = op.operands
    return a.dtype.is_float and a.dtype.bits == 8 and not op.attrs["fast"] and c.number != 0


def _suits_two_teams(kernel: KernelIR, problems: dict[Op, Problem], launch: LaunchFacts) -> bool:
    """Whether one warpgroup can hold all accumulators, and keep the tensor cores busy alone."""
    registers = sum(WarpgroupMma(p, WARPGROUP, (4, 1)).layout.registers for p in problems.values())
    return (
        registers <= _LONE_ACCUMULATOR
        and not any(map(_needs_promotion, problems))
        and takes_many_waves(kernel, launch)
    )


def takes_many_waves(kernel: KernelIR, launch: LaunchFacts) -> bool:
    """Whether some SM will run more than one block. Ahead of time, that is taken to be so."""
    x, y, z = (host_expr(extent) or 0 for extent in kernel.grid)
    return not launch.observe(("le", ("mul", x, ("mul", y, z)), _MULTIPROCESSORS))


def _after(products: dict[Op, Problem], body: Region) -> set[Op]:
    """The ops that use a product's result."""
    later: set[Op] = set()
    for op in body.walk():
        if any(value.op in products or value.op in later for value in op.operands):
            later.add(op)
    return later


def _problem(op: Op, target: Target) -> Problem:
    a, b, c = op.operands
    if a.dtype.is_float and a.dtype.bits == 8 and target.capability < _FP8_CAPABILITY:
        raise TileError(
            f"{a.dtype} needs sm_{_FP8_CAPABILITY} or newer, not {target.name}", op.span
        )
    *batch, m, n = c.shape
    return Problem((a.dtype, b.dtype), c.dtype, tuple(batch), m, n, a.shape[-1])


def _on_tensor_cores(problem: Problem) -> bool:
    dtype = problem.dtypes[0]
    return (dtype is not f32 if dtype.is_float else dtype.bits == 8) and problem.k % k_step(
        dtype
    ) == 0


def _by_warpgroups(problem: Problem, target: Target) -> bool:
    return (
        target.has_wgmma
        and _on_tensor_cores(problem)
        and problem.item <= 4
        and problem.m >= WARPGROUP_ROWS
        and (problem.accumulator.is_float or problem.n % 16 == 0)
    )


def _threads_for(problem: Problem, target: Target) -> int:
    if _by_warpgroups(problem, target):
        strips = -(-problem.m // WARPGROUP_ROWS)
        return WARPGROUP * (3 if strips % 3 == 0 and strips % 2 else min(strips, 2))
    words = math.prod(problem.shape) * problem.accumulator.size // 4
    warps = words // WARP // (64 if words > 4096 else 16)
    return WARP * min(1 << max(warps, 1).bit_length() - 1, 8) if words < 8192 else 8 * WARP


def _engine(problem: Problem, threads: int, target: Target, whole_rows: bool) -> Engine:
    if _by_warpgroups(problem, target) and threads % WARPGROUP == 0 and threads <= 4 * WARPGROUP:
        return WarpgroupMma(problem, threads, (threads // WARP, 1))
    if _on_tensor_cores(problem):
        return WarpMma(problem, threads, warp_grid(problem, threads, whole_rows))
    return Plain(problem, threads)


def _accumulator_fits(engine: Engine) -> bool:
    producer = WARPGROUP * _WORKING_REGISTERS if engine.asynchronous else 0
    available = min((_FILE_REGISTERS - producer) // engine.threads, _MAX_REGISTERS)
    return _accumulator_registers(engine) + _WORKING_REGISTERS // 2 <= available


def _accumulator_registers(engine: Engine) -> int:
    return engine.layout.registers * engine.problem.accumulator.size // 4


def _check_registers(op: Op, engine: Engine, target: Target, fixed_threads: int | None) -> None:
    if _accumulator_fits(engine):
        return
    problem = engine.problem
    shape = list(problem.shape)
    while True:
        largest = (
            shape.index(max(shape))
            if max(shape[:-2], default=1) == 1
            else shape.index(max(shape[:-2]))
        )
        shape[largest] = -(-shape[largest] // 2)
        smaller = Problem(
            problem.dtypes, problem.accumulator, tuple(shape[:-2]), shape[-2], shape[-1], problem.k
        )
        threads = fixed_threads or _threads_for(smaller, target)
        if _accumulator_fits(_engine(smaller, threads, target, False)):
            break
    raise TileError(
        f"an accumulator of type {op.result.type} takes {_accumulator_registers(engine)} registers "
        f"in each of {engine.threads} threads, which leaves too few to work with; "
        f"a tile of shape {tuple(shape)} would fit",
        op.span,
    )


class _Chooser(Rewriter):
    def __init__(
        self, body: Region, engines: dict[Op, Engine], aliasing: Aliasing, launch: LaunchFacts
    ) -> None:
        super().__init__()
        self.engines, self.aliasing, self.launch = engines, aliasing, launch
        self.slicer = Slicer(body)
        self.specialized = any(engine.asynchronous for engine in engines.values())
        self.rings: dict[object, Ring] = {}
        self.fetched: dict[tuple[Op, int], tuple[Piece, Sequence[int | None]]] = {}
        self.addresses: dict[Piece, Value] = {}
        self.staged: list[tuple[InShared, Shape, int]] = []
        self.pieces: dict[Op | None, list[Piece]] = {}
        self.regions = {
            op: region for o in body.walk() for region in o.regions for op in region.ops
        }
        for op in engines:
            for side in (0, 1):
                self.plan_fetch(op, side)

    def is_all_tma(self) -> bool:
        """Whether TMA brings both operands of every product."""
        pieces = [piece for piece, _ in self.fetched.values()]
        return len(pieces) == 2 * len(self.engines) and all(piece.by_tma for piece in pieces)

    def may_run_ahead(self, load: Op) -> bool:
        """Whether a load needs no result of the products, and passes no store that could alias."""
        loop = self.slicer.parents.get(load)
        needed = self.slicer.needed_for([load])
        if not self.specialized:
            # Its reader runs it some iterations early, which takes a counter and no carried value.
            if (
                loop is None
                or loop.kind is not FOR
                or any(isinstance(op.kind, Control) for op in loop.regions[0].ops)
            ):
                return False
            own = set(loop.regions[0].ops)
            needed = {item for item in needed if isinstance(item, Op) and item in own}
            carried = set(loop.regions[0].params[1:])
            if any(carried.intersection(op.operands) for op in needed if isinstance(op, Op)):
                return False
        return all(self.is_independent(item) for item in needed if isinstance(item, Op))

    def is_independent(self, op: Op) -> bool:
        kind = op.kind
        if isinstance(kind, Reader):
            return all(self.aliasing.is_constant(effect.target) for effect in op.effects)
        return (
            isinstance(kind, Elementwise | Control)
            or kind is BLOCK_ID
            or (isinstance(kind, TileOp) and kind.rebuildable)
        )

    def plan_fetch(self, op: Op, side: int) -> None:
        engine, (source, axes) = self.engines[op], traced(op.operands[side])
        load, k = source.op, engine.problem.k_axis(side)
        if load is None or not isinstance(load.kind, Reader) or not load.kind.zero_fills(load):
            return
        inner, free = axes[k], axes[2 * engine.problem.rows + 1 - k]
        if (
            load.attrs.get("layout")
            or engine.asynchronous != self.specialized
            or inner is None
            or free is None
        ):
            return
        if not self.may_run_ahead(load):
            return
        fastest = load.kind.fastest_axes(load)
        order = [axis for axis in fastest if axis in (inner, free)]
        if not engine.reads_across_k():
            order = [inner, free]
        order += [axis for axis in fastest if axis not in order]
        reach = dict(zip(axes, engine.shared_shape(side), strict=True))
        tile = SharedTile.holding(
            source.dtype, tuple(reach.get(a, 1) for a in range(len(source.shape))), order
        )
        piece = next((piece for piece in self.pieces.get(load, ()) if piece.tile == tile), None)
        if piece is None:
            view = load.kind.view(load) if load.attrs.get("allow_tma", True) else None
            by_tma = (
                self.specialized
                and view is not None
                and can_describe(view, order, self.launch, load.span)
            )
            ring = self.ring_for(load, op)
            whole_k = view is not None and view.origins[inner].number is not None
            piece = ring.add(tile, load, free if ring.repeats and whole_k else inner, by_tma)
            self.pieces.setdefault(load, []).append(piece)
        self.fetched[op, side] = piece, axes

    def ring_for(self, load: Op, product: Op) -> Ring:
        """Loads that are made together and used together share their slots and barriers."""
        key = self.regions.get(load), product if self.specialized else None
        if key not in self.rings:
            name = f"ring{len(self.rings)}"
            self.rings[key] = Ring.make(
                name, load.span, self.slicer.in_loop(load), self.specialized
            )
        return self.rings[key]

    def rewrite(self, op: Op) -> Sequence[Value]:
        for piece in self.pieces.get(op, ()):
            self.addresses[piece] = emit(
                FETCH, [self[x] for x in op.operands], Type(index), piece=piece
            )
        if op.kind is not MMA:
            return self.copy(op)
        engine, c = self.engines[op], self[op.operands[2]]
        (a, a_shared), (b, b_shared) = (self.operand(op, side) for side in (0, 1))
        return [emit(PRODUCT, [a, b, c], c.type, engine=engine, shared=(a_shared, b_shared))]

    def operand(self, op: Op, side: int) -> tuple[Value, InShared | None]:
        engine, value = self.engines[op], self[op.operands[side]]
        if (op, side) in self.fetched:
            piece, axes = self.fetched[op, side]
            return self.addresses[piece], InShared(piece.tile.viewed(axes), piece.ring.buffer)
        if engine.operand_layout(side) is not None:
            return value, None
        order = list(reversed(range(len(value.shape))))
        if side and not engine.reads_across_k():
            order[:2] = order[1::-1]
        tile = SharedTile.holding(value.dtype, engine.shared_shape(side), order)
        address, shared = stage(value, tile, engine.asynchronous)
        self.staged.append((shared, value.shape, engine.problem.k_axis(side)))
        return address, shared
