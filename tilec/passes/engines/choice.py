"""Which engine and how many threads suit one product, and whether it then fits in registers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from tilec.analysis.slices import Slicer
from tilec.ir.nodes import Op, Region
from tilec.ir.types import FP8, f32, f64
from tilec.isa import wgmma
from tilec.isa.matrix import MMA_SYNC_FP8, MMA_SYNC_TALL_F64
from tilec.isa.threads import WARP, WARPGROUP
from tilec.lowering.protocol import Reader
from tilec.target import Target
from tilec.tensorcore.budget import even_share, register_budget
from tilec.tensorcore.engines import Engine, Problem
from tilec.tensorcore.fma import Plain
from tilec.tensorcore.fragments import k_step
from tilec.tensorcore.warp_mma import WarpMma, warp_grid
from tilec.tensorcore.warpgroup_mma import WarpgroupMma
from tilec_runtime.errors import TileError

_WORKING_REGISTERS = 26
"""What a thread needs beside its tiles. With 24, ptxas spills a plain loop."""
_MOST_BESIDE = 256
"""Elements for each thread. A tile with more could not be in registers."""


def problem_of(op: Op, target: Target) -> Problem:
    a, b, c = op.operands
    if a.dtype in FP8 and target.capability < (lowest := MMA_SYNC_FP8.capability):
        raise TileError(f"{a.dtype} needs sm_{lowest} or newer, not {target.name}", op.span)
    *batch, m, n = c.shape
    return Problem((a.dtype, b.dtype), c.dtype, tuple(batch), m, n, a.shape[-1])


def _on_tensor_cores(problem: Problem) -> bool:
    dtype = problem.dtypes[0].part
    return (dtype is not f32 if dtype.is_float else dtype.bits == 8) and problem.k % k_step(
        dtype
    ) == 0


def _by_warpgroups(problem: Problem, target: Target) -> bool:
    return (
        target.has_wgmma
        and _on_tensor_cores(problem)
        and problem.item <= 4
        and problem.m >= wgmma.ROWS
        and (problem.accumulator.is_float or problem.n % 16 == 0)
    )


def threads_for(problem: Problem, target: Target) -> int:
    if _by_warpgroups(problem, target):
        strips = -(-problem.m // wgmma.ROWS)
        return WARPGROUP * (3 if strips % 3 == 0 and strips % 2 else min(strips, 2))
    words = math.prod(problem.shape) * problem.accumulator.size // 4
    warps = words // WARP // (64 if words > 4096 else 16)
    return WARP * min(1 << max(warps, 1).bit_length() - 1, 8) if words < 8192 else 8 * WARP


def threads_beside(products: Iterable[Op], body: Region) -> int:
    """A small product must not leave too few threads for a large load that does not feed it."""
    feeding = Slicer(body).needed_for(products)
    loads = (op for op in body.walk() if isinstance(op.kind, Reader) and op not in feeding)
    largest = max((op.result.type.size for op in loads if op.results), default=0)
    wanted = max(-(-largest // _MOST_BESIDE), WARP)
    return min(1 << (wanted - 1).bit_length(), 2 * WARPGROUP)


def engine_for(problem: Problem, threads: int, target: Target, whole_rows: bool) -> Engine:
    if _by_warpgroups(problem, target) and threads % WARPGROUP == 0 and threads <= 4 * WARPGROUP:
        return WarpgroupMma(problem, threads, (threads // WARP, 1))
    if _on_tensor_cores(problem):
        short = problem.dtypes[0].part is f64 and target.capability < MMA_SYNC_TALL_F64.capability
        return WarpMma(
            problem, threads, warp_grid(problem, threads, whole_rows), 8 if short else 16
        )
    return Plain(problem, threads)


def spare_registers(engine: Engine, doubled: bool) -> int:
    """What a thread has left after its accumulator and its working registers."""
    threads = engine.threads
    available = register_budget(threads).consumer if engine.asynchronous else even_share(threads)
    return available - _WORKING_REGISTERS - accumulator_registers(engine, doubled)


def accumulator_registers(engine: Engine, doubled: bool) -> int:
    """Other engines finish a few results at a time, so only `wgmma` needs all of a second tile."""
    copies = 2 if doubled and engine.stays_in_flight else 1
    return copies * engine.layout.registers * engine.problem.accumulator.size // 4


def operand_registers(engine: Engine) -> int:
    """What the operands take on their way from global memory, if no ring brings them."""
    problem, elements = engine.problem, 0
    for side in (0, 1):
        layout, size = engine.operand_layout(side), math.prod(problem.operand_shape(side))
        elements += layout.registers if layout else size // engine.threads
    return elements * problem.item // 4


def check_registers(
    op: Op, engine: Engine, target: Target, fixed_threads: int | None, doubled: bool
) -> None:
    if spare_registers(engine, doubled) >= 0:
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
        smaller = replace(problem, batch=tuple(shape[:-2]), m=shape[-2], n=shape[-1])
        threads = fixed_threads or threads_for(smaller, target)
        if spare_registers(engine_for(smaller, threads, target, False), doubled) >= 0:
            break
    apart = doubled and spare_registers(engine, False) >= 0
    raise TileError(
        f"an accumulator of type {op.result.type}{', with the product beside it,' * apart} takes "
        f"{accumulator_registers(engine, doubled)} registers in each of {engine.threads} threads, "
        f"which leaves too few to work with; {'write acc = mma(x, y, acc), or else ' * apart}"
        f"a tile of shape {tuple(shape)} would fit",
        op.span,
    )
