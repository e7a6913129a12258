"""Moves short rows that lie end to end in memory as one long one."""

from __future__ import annotations

from collections.abc import Sequence

from tilec.analysis.host import LaunchFacts
from tilec.analysis.linear import Prover, scaled_sum
from tilec.ir import facts
from tilec.ir.builder import builder
from tilec.ir.elementwise import Elementwise
from tilec.ir.facts import Fact
from tilec.ir.kernel import KernelIR
from tilec.ir.nodes import Constant, Op, Region, Value
from tilec.ir.numbers import constant
from tilec.ir.remarks import remark
from tilec.ir.rewriter import Rewriter
from tilec.ir.types import Type, index
from tilec.isa.arithmetic import mul
from tilec.lowering.access import View
from tilec.lowering.protocol import communicates
from tilec.lowering.realignment import WORD
from tilec.ops.rows import regrouped
from tilec.ops.shapes import permuted, reshaped
from tilec.passes.tiling.axes import accesses_of, dimensions
from tilec.passes.tiling.realign import realignment
from tilec.passes.tiling.resize import regridded

_SHORT_ROW = 512
"""In bytes. Longer ones are flattened only if that brings them into alignment."""


def flatten_short_rows(kernel: KernelIR, launch: LaunchFacts) -> KernelIR:
    prover, reduces = Prover(launch), any(map(communicates, kernel.body.walk()))
    chosen = {op: view for op, view in accesses_of(kernel.body) if _gains(view, reduces, prover)}
    if chosen:
        _keep_rows_to_transpose(kernel.body, chosen)
    return regridded(kernel, _Flattener(chosen).run(kernel.body)) if chosen else kernel


def _keep_rows_to_transpose(body: Region, chosen: dict[Op, View]) -> None:
    """Joining them would fix the length of a store's rows, whose tiles could then not overlap."""
    known = dimensions(body)
    crossings = {
        (known.get((op.operands[-1], view.tile_order[0])), known.get((op.operands[-1], other)))
        for op, view in accesses_of(body)
        if op.writes and op not in chosen
        for other in view.tile_order[1:]
    }
    for op, view in [*chosen.items()]:
        if op.results and realignment(view):
            inner, outer = (known.get((op.result, axis)) for axis in view.tile_order[:2])
            if (outer, inner) in crossings:
                del chosen[op]


def _gains(view: View, reduces: bool, prover: Prover) -> bool:
    shape = view.type.shape
    if sum(extent > 1 for extent in shape) < 2 or view.tile_order[0] != view.contiguous_axis:
        return False
    inner, outer = view.tile_order[:2]
    row = shape[inner] * view.type.dtype.size
    if row % WORD == 0:
        awkward = reduces and row < _SHORT_ROW and row.bit_count() > 1
    else:
        awkward = row < _SHORT_ROW or row * shape[outer] % WORD == 0

    def equals(value: Value, number: int) -> bool:
        gap = scaled_sum((1, prover.form(value)), (-1, {None: number}))
        return all(prover.never_positive(scaled_sum((sign, gap))) for sign in (1, -1))

    return (
        awkward
        and shape[outer] > 1
        and facts.mul(view.origins[outer].fact, Fact(0, 4 * row)).fits(index)
        and equals(view.extents[inner], shape[inner])
        and equals(view.strides[outer], shape[inner])
        and equals(view.origins[inner], 0)
    )


class _Flattener(Rewriter):
    def __init__(self, chosen: dict[Op, View]) -> None:
        super().__init__()
        self.chosen = chosen
        self.flat: dict[tuple[Value, tuple[int, ...]], Value] = {}
        """Tiles as memory holds them, so that elementwise work never has to find the rows."""
        self.orders: dict[tuple[int, ...], None] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.chosen:
            text = "short rows that lie end to end move as one long row"
            remark("blocks", op.span, change="flattened", text=text)
            return self.access(op, self.chosen[op])
        if isinstance(op.kind, Elementwise) and op.result.shape:
            for order in self.orders:
                self.flatten_too(op, order)
        return self.copy(op)

    def flatten_too(self, op: Op, order: tuple[int, ...]) -> None:
        tiles = [x for x in op.operands if x.shape and not isinstance(x, Constant)]
        if tiles and all((x, order) in self.flat for x in tiles):
            shape = self.flat[tiles[0], order].shape
            operands = [
                Constant(Type(x.dtype, x.shape and shape), x.numbers)
                if isinstance(x, Constant)
                else self.flat.get((x, order), self[x])
                for x in op.operands
            ]
            type = Type(op.result.dtype, shape)
            self.flat[op.result, order] = builder().emit(op.kind, operands, [type], op.attrs)[0]

    def access(self, op: Op, view: View) -> Sequence[Value]:
        (inner, outer), shape = view.tile_order[:2], view.type.shape
        others = [axis for axis in range(len(shape)) if axis not in (inner, outer)]
        order, length, kept = (*others, outer, inner), shape[inner], (*others, outer)
        rows = tuple(shape[axis] for axis in order)
        flat = (*rows[:-2], rows[-2] * length)
        origins, extents = (
            [*(self[each[a]] for a in others), mul(self[each[outer]], length)]
            for each in (view.origins, view.extents)
        )
        strides = [*(self[view.strides[axis]] for axis in others), constant(index, 1)]
        operands = [self[view.address], *origins, *extents, *strides]
        fastest = (len(others), *(others.index(a) for a in view.order if a in others))
        attrs = op.attrs | {"_order": fastest, "_edges": tuple(view.edges[a] for a in kept)}
        if op.results:
            (data,) = builder().emit(op.kind, operands, [Type(view.type.dtype, flat)], attrs)
            self.flat[op.result, order], self.orders[order] = data, None
            return [permuted(regrouped(data, rows), tuple(map(order.index, range(len(order)))))]
        tile = op.operands[-1]
        data = self.flat.get((tile, order)) or regrouped(permuted(self[tile], order), flat)
        return builder().emit(op.kind, [*operands, reshaped(data, flat)], [], attrs)
