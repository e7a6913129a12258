"""Maps logical blocks to physical ones: how many threads each gets, and which block runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tilec.analysis.host import LaunchFacts
from tilec.ir.builder import Builder
from tilec.ir.control import if_else
from tilec.ir.facts import Fact
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Input, Op, Region, Value
from tilec.ir.numbers import constant
from tilec.ir.rewriter import Rewriter
from tilec.ir.types import i32, index
from tilec.isa.arithmetic import add, lt, mul
from tilec.isa.conversion import convert
from tilec.isa.threads import MAX_BLOCKS, MAX_THREADS, WARP, block_index
from tilec.lowering.protocol import TileOp
from tilec.lowering.team import Team
from tilec.numerics.integer import divide
from tilec.ops.creation import BLOCK_ID
from tilec_runtime.errors import TileError
from tilec_runtime.plan import Check, Expr

BYTES_PER_THREAD = 64
"""Of the largest tile: enough in flight to cover memory latency, in few enough registers."""
ELEMENTS_PER_THREAD = 32
SMALLEST_BLOCK = 128
"""An SM holds at most 32 blocks, and starts them slowly, so smaller ones are merged."""


@dataclass(frozen=True)
class Mapping:
    team: Team
    blocks: Expr
    """The physical grid, which has one axis."""


def map_blocks(kernel: KernelIR, launch: LaunchFacts) -> tuple[Region, Mapping]:
    threads = _team_threads(kernel)
    team = Team(threads, max(SMALLEST_BLOCK // threads, 1))
    extents: list[Expr] = [extent.number or ("grid", a) for a, extent in enumerate(kernel.grid)]
    count = reduce(lambda a, b: ("mul", a, b), [e for e in extents if e != 1] or [1])
    message = (
        f"the grid has more than {MAX_BLOCKS:,} blocks; use larger tiles, or loop in the kernel"
    )
    launch.promise(Check(("le", count, MAX_BLOCKS), message, (("blocks", count),), kernel.span))
    with Builder().active() as body:
        number = add(mul(block_index(), team.teams), team.number)
        rewriter = _BlockIds(number, extents)
        if team.teams == 1:
            rewriter.inline(kernel.body)
        else:
            if_else(lt(number, _count("blocks", count)), lambda: rewriter.inline(kernel.body))
    return body, Mapping(team, ("cdiv", count, team.teams))


def _team_threads(kernel: KernelIR) -> int:
    ops = list(kernel.body.walk())
    pinned = {op: op.kind.pinned_threads(op) or 0 for op in ops if isinstance(op.kind, TileOp)}
    needed = max(pinned.values(), default=0)
    if "warps" in kernel.hints:
        threads = kernel.hints["warps"] * WARP
        if needed > threads:
            message = f"this layout needs {needed} threads, but the hint `warps` allows {threads}"
            raise TileError(message, max(pinned, key=pinned.__getitem__).span)
        return threads
    if needed:
        return needed + -needed % WARP
    types = [value.type for op in ops for value in (*op.operands, *op.results)]
    views = [op.kind.view(op) for op in ops if isinstance(op.kind, TileOp)]
    moved = max((view.type.size * view.type.dtype.size for view in views if view), default=0)
    elements = max((type.size for type in types), default=0)
    wanted = max(-(-moved // BYTES_PER_THREAD), -(-elements // ELEMENTS_PER_THREAD), WARP)
    return min(1 << (wanted - 1).bit_length(), MAX_THREADS)


def _count(name: str, expr: Expr) -> Value:
    """A number of blocks. Code runs only if it is at least one."""
    if isinstance(expr, int):
        return constant(index, expr)
    value = Input(index, name, expr)
    value.fact = Fact(1, MAX_BLOCKS)
    return value


class _BlockIds(Rewriter):
    """Takes each `bid` from the block's number, with axis 0 varying fastest."""

    def __init__(self, number: Value, extents: list[Expr]) -> None:
        super().__init__()
        self.number = number
        self.extents = [_count(f"blocks{axis}", extent) for axis, extent in enumerate(extents)]

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.kind is not BLOCK_ID:
            return self.copy(op)
        axis = op.attrs["axis"]
        # Where this runs, the number is below the block count, so it fits 32 bits.
        rest = convert(convert(self.number, to=i32), to=index)
        rest.fact = rest.fact.both(Fact(0, MAX_BLOCKS - 1))
        for extent in self.extents[:axis]:
            rest = divide(rest, extent)[0]
        if all(extent.number == 1 for extent in self.extents[axis + 1 :]):
            return [rest]
        return [divide(rest, self.extents[axis])[1]]
