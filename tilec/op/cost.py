"""Estimates how long a way of computing a product takes. It works in one SM's cycles.

The constants are fitted to an H100's times for bf16, which `benchmarks.gemm_model` measures.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec.ir.types import DType
from tilec.isa import wgmma
from tilec.isa.threads import WARPGROUP
from tilec.lowering.access import LINE, SECTOR
from tilec.op.machine import Machine
from tilec.op.menus import Menu
from tilec.op.options import TileDescription
from tilec.passes.mapping.streams import FEWEST_BYTES, MOST_BYTES, MOST_READERS
from tilec.tensorcore.budget import LONE_ACCUMULATOR
from tilec.tensorcore.rings import MAX_STAGES

FIRST_LAUNCH = 11000
"""Starting a kernel, filling its ring, and ending it."""
FURTHER_LAUNCH = 4100
"""One that is set up while the one before it runs."""
_CLUSTER_START = 700
_LOOKUP = 300
"""What shows of finding a tile's arrays in a table."""
_STEP = 35
"""Of each step along K, whatever it does."""
_CLUSTER_LATENCY = 920
"""What a slot waits for the other block's release."""
_LATENCY = 1300
"""Of a load, which the slots of a ring divide among them."""

# Cycles for 128 bytes.
_SHARED = 0.68
"""Into or out of shared memory."""
_RECEIVE = 1.4
"""Into an SM by TMA."""
_RECEIVE_UNALIGNED = 16
_STORE = 4.1
_STORE_TRANSPOSED = 5.6
_STORE_UNALIGNED = 5.6

# Cycles for a row of one of TMA's boxes.
_REQUEST = 0.93
_SERVE = 1.8
"""In L2, while all SMs ask."""
_THROTTLE = 0.15
"""What the power that it takes costs the clock."""
_STRADDLING = {128: 1, 64: 1.5, 32: 1.5, 16: 2.6}
"""What a row counts for, by the alignment of its start."""

_MEMORY = 1.1
"""DRAM's time, over a copy's."""
_DIRTY = 0.18
"""The part of what L2 gives up that it must first write back."""
_REREAD = 1.3
"""What a byte counts for if several blocks ask for it while it is on its way from DRAM."""
_WITHOUT_TMA = 1.2
"""A step's time where threads fill the ring."""
_HIDDEN_STORE = 0.35
"""The part of a store that runs under the next tile's loop, where tiles do not alternate."""
_OUTGROWN = 1.1
"""A step's time where tiles alternate, and L2 keeps neither factor from one wave to the next."""
_RING_BYTES = 208 << 10
_SHARPNESS = 5
_STEP_SHARPNESS = 8
"""Costs that overlap combine as a norm of this order, so that the lesser still show."""


class Lie(NamedTuple):
    """How a factor is laid out when it is multiplied."""

    along_k: bool = True
    alignment: int = LINE
    """Of its rows."""


class Problem(NamedTuple):
    """All that a schedule depends on. Pairs are for A and B."""

    batch: int
    m: int
    n: int
    k: int
    factor: DType
    accumulator: DType
    elements: tuple[int, int]
    """Counting once what the batches share."""
    items: tuple[int, int]
    """The bytes of an element, as it is given."""
    ready: tuple[bool, bool]
    """Whether the type, order and alignment suit the fastest loads."""
    readable: bool
    """Whether both lack at most alignment."""
    output_item: int
    """The bytes that are read and written for an element of D."""
    aligned_output: bool
    lies: tuple[Lie, Lie]


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def is_transposed(tile: TileDescription, menu: Menu) -> bool:
    rows, columns, _ = tile.threadblock_shape
    return menu.by_warpgroups and rows % wgmma.ROWS > 0 and columns % wgmma.ROWS == 0


def pairing(tile: TileDescription) -> tuple[int, int]:
    """The blocks of a cluster along M and N."""
    across = tile.cluster_shape[1] if tile.cluster_shape else 1
    return tile.cluster // across, across


def cluster_shape(tile: TileDescription) -> tuple[int, int]:
    """The part of D that a cluster holds."""
    (rows, columns, _), (down, across) = tile.threadblock_shape, pairing(tile)
    return rows * down, columns * across


def _overlapped(a: float, b: float) -> float:
    return math.pow(a**_SHARPNESS + b**_SHARPNESS, 1 / _SHARPNESS)


class Model:
    """The cycles of the launches that one problem may be made of."""

    def __init__(self, problem: Problem, machine: Machine, menu: Menu) -> None:
        self.problem, self.machine, self.menu = problem, machine, menu
        self.memory_rate = machine.memory_bytes_per_second / machine.hertz / _MEMORY
        self.cache_rate = LINE / _SERVE * machine.multiprocessors / 3

    def seconds(self, *launches: float) -> float:
        fixed = FIRST_LAUNCH + FURTHER_LAUNCH * (len(launches) - 1)
        return (fixed + sum(launches)) / self.machine.hertz

    def tiles(self, tile: TileDescription, m: int, n: int) -> int:
        """How many clusters' worth there are in `m` by `n` of each batch."""
        rows, columns = cluster_shape(tile)
        return self.problem.batch * cdiv(m, rows) * cdiv(n, columns)

    def slots(self, tile: TileDescription) -> int:
        return max(self.machine.multiprocessors // tile.cluster, 1)

    def steps(self, tile: TileDescription) -> int:
        return cdiv(self.problem.k, tile.threadblock_shape[2])

    def repack(self, side: int, item: int) -> float:
        """Copying a factor, to `item` bytes for each element."""
        elements, own = self.problem.elements[side], self.problem.items[side]
        return elements * (own + item) / self.memory_rate

    def may_gain_by_repacking(self, side: int) -> bool:
        """Whether a factor's rows straddle sectors, and are read so often that a copy might pay."""
        problem = self.problem
        if problem.lies[side].alignment >= SECTOR or not self.menu.by_warpgroups:
            return False
        flops = 2 * problem.batch * problem.m * problem.n * problem.k
        products = flops / self.menu.flops / self.machine.multiprocessors
        return FURTHER_LAUNCH + self.repack(side, problem.factor.size) < products / 3

    def whole(self, tile: TileDescription, m: int, n: int, aligned: bool, terms: int = 1) -> float:
        """`multiply`, on `m` by `n` of D. Each product is made of `terms` real ones."""
        problem, tiles = self.problem, self.tiles(tile, m, n)
        full = tiles / self.slots(tile)
        waves = math.ceil(full)
        loop = self.steps(tile) * self._step(tile, min(full, 1), aligned, terms)
        store, alternates = self._store(tile, problem.output_item, problem.aligned_output)
        sizes = self._sizes(m, n)
        if alternates and waves > 1 and min(sizes) / problem.batch > self.machine.cache_bytes / 4:
            loop *= _OUTGROWN
        wave = _overlapped(loop, store / 2) if alternates else loop + store * (1 - _HIDDEN_STORE)
        written = problem.batch * m * n * problem.output_item
        readers = cdiv(n, tile.threadblock_shape[1]), cdiv(m, tile.threadblock_shape[0])
        memory = self._memory(sizes, [x <= MOST_READERS for x in readers], written)
        start = _CLUSTER_START * (tile.cluster > 1)
        return start + _overlapped((waves - 1) * wave + loop, memory) + store

    def shares(self, tile: TileDescription, m: int, n: int, span: int, share: int) -> list[float]:
        """`multiply_shares` and `add_shares`."""
        problem, tiles = self.problem, self.tiles(tile, m, n)
        clusters = cdiv(tiles * span, share)
        sums = clusters if span % share == 0 else clusters + tiles - 1
        store, _ = self._store(tile, problem.accumulator.size, True)
        step = self._step(tile, min(clusters / self.slots(tile), 1), True, 1)
        loop = cdiv(clusters, self.slots(tile)) * share * step
        (rows, columns), sizes = cluster_shape(tile), self._sizes(m, n)
        # Blocks that stand at different places along K share only what all of L2 can hold.
        if span % share and sum(sizes) > self.machine.cache_bytes / 2:
            sizes = [tiles * length * problem.k * problem.factor.size for length in (rows, columns)]
        passed = sums * rows * columns * problem.accumulator.size
        once = [n <= columns, m <= rows]
        sizes = [size * (1 if alone else _REREAD) for size, alone in zip(sizes, once, strict=True)]
        first = _overlapped(loop, self._memory(sizes, once, passed))
        rate = self.cache_rate if passed < self.machine.cache_bytes / 2 else self.memory_rate
        second = (passed + problem.batch * m * n * problem.output_item) / rate
        return [first + store * cdiv(sums, clusters), second]

    def listed(self, tile: TileDescription, aligned: bool) -> tuple[float, float]:
        """In `multiply_listed`: one tile, and what all of them add to a launch that is full."""
        problem = self.problem
        store, _ = self._store(tile, problem.output_item, False)
        each = _LOOKUP + self.steps(tile) * self._step(tile, 1, aligned, 1) * _WITHOUT_TMA + store
        moved = sum(self._sizes(problem.m, problem.n)) + problem.m * problem.n * problem.output_item
        tiles = self.tiles(tile, problem.m, problem.n)
        return each, _overlapped(each * tiles / self.slots(tile), moved / self.memory_rate)

    def _sizes(self, m: int, n: int) -> list[float]:
        """The bytes of A and B that `m` by `n` of D needs."""
        (a, b), item = self.problem.elements, self.problem.factor.size
        return [a * m / self.problem.m * item, b * n / self.problem.n * item]

    def _memory(self, sizes: list[float], read_once: list[bool], written: float) -> float:
        """DRAM's work, with that of writing back what the launch displaces from L2."""
        pairs = zip(sizes, read_once, strict=True)
        kept = sum(size for size, once in pairs if not (once and FEWEST_BYTES <= size < MOST_BYTES))
        displaced = min(kept + written, self.machine.cache_bytes) * _DIRTY
        return (sum(sizes) + written + displaced) / self.memory_rate

    def _step(self, tile: TileDescription, busy: float, aligned: bool, terms: int) -> float:
        """One step along K, while the share `busy` of the SMs work."""
        problem, menu, (rows, columns, depth) = self.problem, self.menu, tile.threadblock_shape
        lines, (down, across) = depth * problem.factor.size / LINE, pairing(tile)
        received = (rows + columns) * lines
        if menu.by_warpgroups:
            tall, wide = (columns, rows) if is_transposed(tile, menu) else (rows, columns)
            read = cdiv(tall, wgmma.ROWS) * (wgmma.ROWS + wide) * lines
        else:
            read = 3 * received  # each of eight warps reads its own
        multiply = 2 * rows * columns * depth / menu.flops
        a, b = problem.lies
        requests = (
            self._requests(a, rows, depth) / across + self._requests(b, columns, depth) / down
        )
        copied = (min(rows, problem.m) + min(columns, problem.n)) * lines
        latency = _LATENCY + _CLUSTER_LATENCY * (tile.cluster > 1)
        costs = (
            terms * multiply,
            (terms * read + received) * _SHARED,
            received * _RECEIVE if aligned else copied * _RECEIVE_UNALIGNED,
            requests * max(_REQUEST, _SERVE * busy),
            latency / max(min(_RING_BYTES // (received * LINE), MAX_STAGES) - 1, 1),
        )
        overlapped = math.pow(sum(cost**_STEP_SHARPNESS for cost in costs), 1 / _STEP_SHARPNESS)
        return overlapped + _STEP + _THROTTLE * requests * busy

    def _requests(self, lie: Lie, length: int, depth: int) -> float:
        """The rows of the boxes that make up a factor's tile."""
        item = self.problem.factor.size
        width = math.gcd((depth if lie.along_k else length) * item, LINE)
        return length * depth * item / width * _STRADDLING[lie.alignment]

    def _store(self, tile: TileDescription, item: int, aligned: bool) -> tuple[float, bool]:
        """A tile's way out, and whether it runs under the next tile's loop."""
        rows, columns, _ = tile.threadblock_shape
        fits = rows * columns <= LONE_ACCUMULATOR * WARPGROUP
        alone = self.menu.by_warpgroups and fits and not tile.warps
        each = _STORE_TRANSPOSED if is_transposed(tile, self.menu) else _STORE
        each = each if aligned else _STORE_UNALIGNED
        return rows * columns * item / LINE * each, alone
