"""Two matrix products written out in Thread IR. Each can be built with one `fault`."""

from sim.thread_kernels import TRUE, Kernel, at, loop, number
from tilec.ir.control import if_else
from tilec.ir.numbers import constant
from tilec.ir.types import bf16, f32, index, u32
from tilec.isa import copies, mbarrier, threads, wgmma
from tilec.isa.arithmetic import add, and_, eq, lt, mul, ne, quot, rem, shr, sub, xor
from tilec.isa.conversion import convert, join, pick, register, repack
from tilec.isa.matrix import ldmatrix, mma_sync, stmatrix
from tilec.isa.memory import stage_count
from tilec.lowering.exchange import shuffle

A_BYTES, BOX_BYTES = 128 * 128, 64 * 128
SLOT_BYTES = A_BYTES + 4 * BOX_BYTES


def cdiv(a, b):
    return -(-a // b)


class HopperProduct:
    """bf16 `c = a @ b`. A pair of blocks shares B, and each takes 128 x 256 x 64 at a time."""

    def __init__(self, a, b, c, fault=None, stages=3):
        self.fault, self.stages = fault, stages
        self.steps, self.across = cdiv(a.shape[1], 64), cdiv(c.shape[1], 256)
        self.tiles = cdiv(len(c), 256) * self.across
        options = {"blocks": 2 * self.tiles, "cluster": 2, "persistent": True}
        self.kernel = Kernel(self.build, 384, **options, a=a, b=b, c=c)

    def build(self, kernel, a, b, c):
        self.ring = kernel.shared(SLOT_BYTES, self.stages)
        self.result = kernel.shared(2 * BOX_BYTES)
        self.barriers = kernel.shared(16, self.stages)
        self.thread, self.rank = threads.thread_index(384), threads.cluster_rank(2)
        first = eq(self.thread, 0)
        at("init")
        for stage in range(self.stages):
            for offset, count in (0, 1), (8, 4):
                address = self.barriers.at(16 * stage + offset)
                mbarrier.init(address, count, first, memory=self.barriers.memory)
        mbarrier.fence_init()
        if self.fault == "local barrier after init":
            threads.barrier(number(0), 384)
        else:
            threads.cluster_barrier()
        group = convert(register(shuffle(convert(shr(self.thread, 7), to=u32), "idx", 0)), to=index)
        if_else(eq(group, 0), lambda: self.produce(a, b), lambda: self.consume(c, group))
        if self.fault != "no barrier at the end":
            threads.cluster_barrier()

    def each_tile(self, body):
        """`body` takes the tile's row and column, and how many steps came before it."""
        pair, pairs = shr(threads.block_index(), 1), shr(threads.block_count(), 1)

        def visit(turn):
            tile = add(pair, mul(turn, pairs))
            row = add(mul(quot(tile, self.across), 256), mul(self.rank, 128))
            body(row, mul(rem(tile, self.across), 256), mul(turn, self.steps))

        loop(quot(add(sub(self.tiles - 1, pair), pairs), pairs), visit)

    def slot(self, step):
        """Its address, its full and empty mbarriers, and the parity of this lap."""
        stages = stage_count(self.ring.memory)
        stage = rem(step, stages)
        full = self.barriers.at(mul(stage, 16))
        return self.ring.at(mul(stage, SLOT_BYTES)), full, add(full, 8), and_(quot(step, stages), 1)

    def produce(self, a, b):
        threads.set_registers(40, increase=False)
        a_map, b_map = a.tensor_map((64, 128), 128), b.tensor_map((64, 64), 128)
        ring, barriers = self.ring.memory, self.barriers.memory

        def fill(row, column, before):
            def step(k):
                address, full, empty, parity = self.slot(add(before, k))
                at("acquire")
                if self.fault != "no wait for an empty slot":
                    mbarrier.wait(empty, xor(parity, 1), memory=barriers)
                expected = SLOT_BYTES + 16 * (self.fault == "too many bytes")
                mbarrier.arrive(full, TRUE, memory=barriers, expect_bytes=expected)
                at("load")
                depth = mul(k, 64)
                copies.tma_load(a_map, [depth, row], address, full, TRUE, memory=ring, arrays=["a"])
                for half in range(2):
                    box = add(mul(self.rank, 2), half)
                    corner = [add(column, mul(box, 64)), depth]
                    target = add(address, add(mul(box, BOX_BYTES), A_BYTES))
                    copies.tma_load(
                        b_map, corner, target, full, TRUE, memory=ring, arrays=["b"], multicast=3
                    )

            loop(self.steps, step)

        leader = and_(threads.elect(), lt(self.thread, 32))
        copies.prefetch_tensor_map(a_map, leader)
        if_else(leader, lambda: self.each_tile(fill))

    def release(self, step, enabled):
        at("release")
        lane = and_(self.thread, 127)
        enabled = and_(enabled, lt(lane, 2))
        mbarrier.arrive(self.slot(step)[2], enabled, memory=self.barriers.memory, rank=lane)

    def consume(self, c, group):
        threads.set_registers(232, increase=True)
        half, c_map = sub(group, 1), c.tensor_map((64, 64), 128)
        leader = eq(and_(self.thread, 127), 0)

        def multiply(row, column, before):
            def step(k, total):
                address, full, _, parity = self.slot(add(before, k))
                at("wait for data")
                if self.fault != "no wait for a full slot":
                    mbarrier.wait(full, parity, memory=self.barriers.memory)
                a = wgmma.descriptor(add(address, mul(half, BOX_BYTES)), 16, 1024, 128)
                b = wgmma.descriptor(add(address, A_BYTES), BOX_BYTES, 1024, 128)
                at("multiply")
                (total,) = wgmma.fence(total)
                for part in range(4):
                    total = wgmma.wgmma(
                        add(a, 2 * part),
                        add(b, 128 * part),
                        total,
                        TRUE if part else ne(k, 0),
                        n=256,
                        dtype_a=bf16,
                        dtype_b=bf16,
                        transposed_b=True,
                        memories=[self.ring.memory],
                    )
                wgmma.commit()
                (total,) = wgmma.wait(1 + (self.fault == "early release"), total)
                self.release(sub(add(before, k), 1), ne(k, 0))
                return [total]

            (total,) = loop(self.steps, step, constant(f32, 0, (128,)))
            (total,) = wgmma.wait(int(self.fault == "early read"), total)
            self.release(add(before, self.steps - 1), TRUE)
            for box in range(4):
                corner = [add(column, 64 * box), add(row, mul(half, 64))]
                self.store(
                    c_map, corner, pick(total, range(32 * box, 32 * box + 32)), group, leader
                )

        self.each_tile(multiply)
        if self.fault != "no wait before exit":
            copies.bulk_wait(0, False, leader)

    def store(self, c_map, corner, part, group, leader):
        buffer, start = self.result.memory, self.result.at(mul(sub(group, 1), BOX_BYTES))
        row = add(and_(shr(self.thread, 1), 48), and_(self.thread, 15))
        chunks = add(and_(shr(self.thread, 4), 1), constant(index, [0, 2, 4, 6]))
        address = add(add(start, mul(row, 128)), mul(xor(chunks, and_(row, 7)), 16))
        if self.fault != "no wait for the store":
            copies.bulk_wait(0, True, leader)
        threads.barrier(group, 128)
        at("round")
        words = repack(convert(part, to=bf16), u32)
        at("stage")
        stmatrix(words, address, memory=buffer, offsets=[0] * 4, count=4)
        if self.fault not in ("no fence", "fence by the reader", "fence after the release"):
            copies.fence_proxy_async()
        threads.barrier(group, 128)
        if self.fault == "fence by the reader":
            if_else(leader, copies.fence_proxy_async)
        if self.fault == "fence after the release":
            if_else(lt(31, and_(self.thread, 127)), copies.fence_proxy_async)
        at("store")
        copies.tma_store(c_map, corner, start, leader, memory=buffer, arrays=["c"])
        copies.bulk_commit(leader)


def ampere_product(a, b, c, fault=None):
    """bf16 `a @ b` into f32 `c`, in tiles of 64 x 32 x 32, through three slots. K may be ragged."""
    depth, across, pitch = a.shape[1], c.shape[1] // 32, 80

    def body(kernel, a, b, c):
        ring = kernel.shared(96 * pitch, 3)
        thread, block = threads.thread_index(128), threads.block_index()
        top, left = mul(quot(block, across), 64), mul(rem(block, across), 32)
        row, chunk, lane = shr(thread, 2), and_(thread, 3), and_(thread, 31)

        def slot(step):
            return ring.at(mul(rem(step, stage_count(ring.memory)), ring.memory.size))

        def fill(step):
            at("load")
            target = add(slot(step), add(mul(row, pitch), mul(chunk, 16)))
            k, b_row = add(mul(step, 32), mul(chunk, 8)), add(mul(step, 32), row)
            from_a = a.at(mul(add(mul(add(top, row), depth), k), 2))
            from_b = b.at(mul(add(mul(b_row, 32 * across), add(left, mul(chunk, 8))), 2))
            for place, source, present, rows, offsets in (
                (a, from_a, lt(k, depth), (0, 32), (0, 64 * depth)),
                (b, from_b, lt(b_row, depth), (64,), (0,)),
            ):
                copies.cp_async(
                    target,
                    source,
                    lt(mul(step, 32), depth),
                    present,
                    memory=ring.memory,
                    arrays=place.memory,
                    width=16,
                    shared_offsets=[pitch * first for first in rows],
                    global_offsets=offsets,
                )
            copies.cp_async_commit()

        def step(k, total):
            copies.cp_async_wait(lambda: ring.memory.stages - 2 + (fault == "short wait"))
            if fault == "early refill":
                fill(add(k, 2))
            if fault != "no barrier":
                threads.barrier(number(0), 128)
            if fault != "early refill":
                fill(add(k, 2))
            at("read")
            start = add(slot(k), add(mul(and_(lane, 15), pitch), mul(shr(lane, 4), 16)))
            own = add(start, mul(shr(thread, 5), 16 * pitch))
            rows = ldmatrix(own, memory=ring.memory, offsets=[0, 32], count=4)
            offsets = [(64 + half) * pitch + n for half in (0, 16) for n in (0, 32)]
            columns = ldmatrix(start, memory=ring.memory, offsets=offsets, count=4, transposed=True)
            parts = [pick(total, range(4 * n, 4 * n + 4)) for n in range(4)]
            for half in range(2):
                left = pick(rows, range(4 * half, 4 * half + 4))
                for n in range(4):
                    right = pick(columns, [8 * half + 2 * n, 8 * half + 2 * n + 1])
                    parts[n] = mma_sync(left, right, parts[n], dtype_a=bf16, dtype_b=bf16)
            return [join(parts)]

        fill(number(0))
        fill(number(1))
        (total,) = loop(cdiv(depth, 32), step, constant(f32, 0, (16,)))
        first_row = add(top, add(mul(shr(thread, 5), 16), shr(lane, 2)))
        first = add(mul(first_row, 32 * across), add(left, mul(chunk, 2)))
        for pair in range(8):
            place = add(first, pair % 2 * 256 * across + pair // 2 * 8)
            c.store(place, pick(total, [2 * pair, 2 * pair + 1]))

    return Kernel(body, 128, blocks=len(c) // 64 * across, a=a, b=b, c=c)
