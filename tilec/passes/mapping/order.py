"""The order in which logical blocks run, and the way from a block's number to its `bid`s."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilec.analysis.host import LaunchFacts
from tilec.analysis.slices import Slicer
from tilec.ir.control import WHILE
from tilec.ir.facts import Fact
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Input, Op, Region, Value
from tilec.ir.numbers import constant
from tilec.ir.remarks import remark
from tilec.ir.types import DType, i32, index, u32
from tilec.isa.arithmetic import add, lt, minimum, mul, select, shr, sub
from tilec.isa.conversion import convert
from tilec.isa.threads import (
    MAX_BLOCKS,
    cluster_rank,
)
from tilec.lowering.protocol import view_of
from tilec.lowering.realignment import SHIFTED
from tilec.lowering.team import TRUE, ZERO
from tilec.numerics.integer import divide
from tilec.ops.creation import BLOCK_ID
from tilec.passes.engines import Staging, takes_many_waves
from tilec.tensorcore.rings import FETCH, Ring
from tilec_runtime.plan import Expr

BAND = 16
"""Blocks go down a band of this many, then across, so those that run together share loads in L2."""
SHORT_AXIS = 32
"""In blocks."""
CLUSTER = 2


class BlockOrder:
    """The order of the logical blocks. Neighbours are those that load equal or adjacent tiles."""

    def __init__(
        self, kernel: KernelIR, extents: list[Expr], staging: Staging, launch: LaunchFacts
    ) -> None:
        slicer = Slicer(kernel.body)
        axes_of = partial(grid_axes, slicer)
        fetches = {op: axes_of(op) for op in kernel.body.walk() if op.kind is FETCH}
        steering: dict[Ring, set[int]] = {op.attrs["piece"].ring: set() for op in fetches}
        for op in fetches:  # the blocks of a cluster must go round a ring in step
            steering[op.attrs["piece"].ring] |= axes_of(*slicer.enclosing(op))
        self.uneven = any(steering.values())
        common = {
            axis: [
                op.attrs["piece"]
                for op, own in fetches.items()
                if axis not in own | steering[op.attrs["piece"].ring] and slicer.in_loop(op)
            ]
            for axis in range(3)
            if extents[axis] != 1
        }
        shared = {axis: sum(piece.tile.size for piece in pieces) for axis, pieces in common.items()}
        rows = None if fetches else _axis_along_memory(kernel.body, axes_of, extents, launch)
        asked = kernel.hints.get("cluster_axis") if fetches and not staging.may_spin else None
        self.axes = sorted(common, key=lambda axis: (axis != asked, -shared[axis], axis != rows))
        """Fastest first, leaving out those of extent 1."""
        self.banded = len(self.axes) > 1 and shared[self.axes[1]] > 0
        self.extents, self.units, self.cluster, self.ragged = extents, list(extents), 1, False
        pieces = [piece for piece in common[self.axes[0]] if piece.by_tma] if self.axes else []
        wanted = 1 if staging.may_spin else kernel.hints.get("cluster")
        if pieces and not wanted:
            # In a single wave, a cluster's start-up costs what its shared loads save.
            wanted = CLUSTER if takes_many_waves(kernel, launch) else 1
        if pieces and wanted and wanted > 1:
            axis = self.axes[0]
            proved = kernel.grid[axis].fact.divisor % wanted == 0
            ragged = not (proved or launch.observe(("eq", ("mod", extents[axis], wanted), 0)))
            # A block that fills up a cluster repeats its peer without writing. If it read what
            # the peer writes, it would race, and might never leave a loop.
            if ragged and staging.reads_own_writes:
                return
            self.cluster, self.ragged = wanted, ragged
            self.units[axis] = ("cdiv", extents[axis], wanted)
            for piece in pieces:
                piece.shares = wanted

    def announce(self) -> None:
        if self.banded:
            text = f"blocks go down axis {self.axes[0]} in bands of {BAND}, to share loads in L2"
            remark("blocks", None, change="ordered", text=text)
        elif self.axes != sorted(self.axes):
            text = (
                f"neighbouring blocks go along axis {self.axes[0]}, to load equal or adjacent tiles"
            )
            remark("blocks", None, change="ordered", text=text)

    def position(self, number: Value) -> tuple[list[Value], Value]:
        """A numbered block's `bid`s, and whether it is real, or only fills up a cluster."""
        rest, ids = block_number(number), [ZERO] * 3
        axes, units = list(self.axes), self.units
        if self.banded:
            (down, across), band = axes[:2], BAND // self.cluster
            del axes[:2]
            plane = host_product([units[down], units[across]])
            rest, within = _divide(rest, "plane", plane) if axes else (ZERO, rest)
            bands, within = _divide(
                within, "band", ("mul", units[across], ("min", band, units[down]))
            )
            top = mul(bands, band)
            short = _divide(within, "last_band", ("add", ("mod", ("sub", units[down], 1), band), 1))
            whole = lt(add(top, band), counted("rows", units[down]))
            ids[across], row = (
                select(whole, *pair) for pair in zip(divide(within, band), short, strict=True)
            )
            ids[down] = block_number(add(top, row))
        for axis in axes:
            last = axis == axes[-1]
            rest, ids[axis] = (ZERO, rest) if last else _divide(rest, f"blocks{axis}", units[axis])
        if self.cluster == 1:
            return ids, TRUE
        axis = self.axes[0]
        extent = counted(f"extent{axis}", self.extents[axis])
        wanted = add(mul(ids[axis], self.cluster), cluster_rank(self.cluster))
        ids[axis] = minimum(wanted, sub(extent, 1)) if self.ragged else block_number(wanted)
        return ids, lt(wanted, extent) if self.ragged else TRUE


def grid_axes(slicer: Slicer, *items: Op | Value) -> set[int]:
    """Those on whose `bid` the items depend."""
    needed = slicer.needed_for(items)
    return {op.attrs["axis"] for op in needed if isinstance(op, Op) and op.kind is BLOCK_ID}


def _axis_along_memory(
    body: Region, axes_of: Callable[[Value], set[int]], extents: list[Expr], launch: LaunchFacts
) -> int | None:
    """The grid's axis along which neighbours touch adjacent memory."""
    ops = list(body.walk())
    if any(op.kind is WHILE for op in ops):  # it may wait for blocks that come before it
        return None
    read: set[int] = set()
    written: set[int] = set()
    sizes, shares_sectors = set(), False
    for op in ops:
        view = view_of(op)
        if view is not None and view.contiguous_axis is not None:
            (read if op.results else written).update(axes_of(view.origins[view.contiguous_axis]))
            sizes.add(view.type.size)
            shares_sectors |= op.writes and op.attrs.get("realigned") == SHIFTED
    if len(read - written) == len(written) == len(sizes) == 1:  # a transposition
        # Following the stores is best, unless that would read each short row at several times.
        (across,), (down,) = read - written, written
        is_short = ("lt", extents[across], ("min", extents[down], SHORT_AXIS))
        return across if launch.observe(is_short) else down
    # L2 joins up the parts of a sector only if they come close together.
    along = written if shares_sectors else read | written
    return along.pop() if len(along) == 1 else None


def host_product(extents: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: ("mul", a, b), [extent for extent in extents if extent != 1] or [1])


def counted(name: str, expr: Expr) -> Value:
    """A number of blocks. Code runs only if it is at least one."""
    return constant(index, expr) if isinstance(expr, int) else _input(name, expr, 1, MAX_BLOCKS)


def block_number(value: Value) -> Value:
    """A value that is known to lie below `MAX_BLOCKS` wherever this code runs."""
    narrow = convert(convert(value, to=i32), to=index)
    if narrow.op is not None:
        narrow.fact = narrow.fact.both(Fact(0, MAX_BLOCKS - 1))
    return narrow


def _divide(number: Value, name: str, divisor: Expr) -> tuple[Value, Value]:
    """Divides a block's number by a multiply and a shift, both of which the host works out."""
    if isinstance(divisor, int):
        return divide(number, divisor)
    shift: Expr = ("add", ("bit_length", ("sub", divisor, 1)), 31)
    factor = _input(f"{name}.factor", ("cdiv", ("shl", 1, shift), divisor), 0, 2**32 - 1, u32)
    scaled = mul(number, convert(factor, to=index))
    quotient = block_number(shr(scaled, _input(f"{name}.shift", shift, 31, 62)))
    return quotient, block_number(sub(number, mul(quotient, counted(name, divisor))))


def _input(name: str, expr: Expr, low: int, high: int, dtype: DType = index) -> Value:
    value = Input(dtype, name, expr)
    value.fact = Fact(low, high)
    return value
