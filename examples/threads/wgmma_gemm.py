"""c = a @ b in bf16 on Hopper, with the whole pipeline written out at thread level."""

import ml_dtypes
import numpy as np

import tilec
from tilec import cute
from tilec.cute.nvgpu import cpasync, warp, warpgroup

BM, BN, BK, STAGES = 128, 256, 64, 4
BAND = 16  # blocks go down this many tiles before they go across, and so share loads in L2
MULTIPROCESSORS = 132
CONSUMER_WARPS = 8
PATCH = (16, 64)  # what a warp stores at a time
BF16 = cute.BFloat16


def tile_position(number, down, across):
    top = number // (BAND * across) * BAND
    within = number - top * across
    last_band = (down - 1) % BAND + 1
    if top + BAND < down:
        return top + within % BAND, within // BAND
    return top + within % last_band, within // last_band


def produce(ring, a, b, shared_a, shared_b, tiles, steps):
    load = cpasync.CopyBulkTensorTileG2SOp()
    load_a, all_a = cpasync.make_tiled_tma_atom(load, a, shared_a.layout)
    load_b, all_b = cpasync.make_tiled_tma_atom(load, b, shared_b.layout)
    for number in range(cute.arch.block_idx()[0], cute.size(tiles), cute.arch.grid_dim()[0]):
        i, j = tile_position(number, *tiles)
        for k in range(steps):
            slot = ring.acquire()
            tile_a = cute.local_tile(all_a, (BM, BK), (i, k))
            tile_b = cute.local_tile(all_b, (BN, BK), (j, k))
            cute.copy(load_a, tile_a, shared_a[None, None, slot], tma_bar_ptr=ring.barrier(slot))
            cute.copy(load_b, tile_b, shared_b[None, None, slot], tma_bar_ptr=ring.barrier(slot))
            ring.commit(expect_bytes=(BM + BN) * BK * 2)


def write_strip(acc, store, strip, patches, first_patch):
    """Sends a warp's 16 rows out through two patches: it fills one while TMA reads the other."""
    one_warp = cute.make_mma_atom(warp.MmaF16BF16Op(BF16, cute.Float32, (16, 8, 16)))
    stmatrix = cute.make_copy_atom(warp.StMatrix8x8x16bOp(num_matrices=4), BF16)
    lane = cute.make_tiled_copy_C(stmatrix, one_warp).get_slice(cute.arch.lane_idx())
    parts = cute.zipped_divide(acc, cute.make_layout(cute.size(PATCH) // 32))
    rounded = cute.make_fragment_like(parts[None, 0], BF16)
    for part in cute.range_constexpr(BN // PATCH[1]):
        patch = patches[None, None, first_patch + part % 2]
        rounded.store(parts[None, part].load().to(BF16))
        cute.arch.cp_async_bulk_wait_group(1, read=True)
        cute.arch.sync_warp()
        cute.copy(stmatrix, rounded, lane.partition_D(patch))
        cute.arch.fence_proxy()
        cute.arch.sync_warp()
        cute.copy(store, patch, cute.local_tile(strip, PATCH, (0, part)))
        cute.arch.cp_async_bulk_commit_group()


def consume(ring, group, shared_a, shared_b, c, tiles, steps):
    layout = warpgroup.make_smem_layout(BF16, PATCH, stages=2 * CONSUMER_WARPS)
    patches = cute.SmemAllocator().allocate_tensor(BF16, layout)
    store, all_c = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileS2GOp(), c, layout)
    op = warpgroup.MmaF16BF16Op(BF16, cute.Float32, (64, BN, 16))
    mma = cute.make_tiled_mma(op, atom_layout_mnk=(2, 1, 1)).get_slice(group.thread_idx())
    own_a, own_b = mma.partition_A(shared_a), mma.partition_B(shared_b)
    acc = mma.make_fragment_C(mma.partition_shape_C((BM, BN)))
    own_warp = group.warp_idx()
    # The second warpgroup lets the first finish a tile ahead of it, so that each one's stores run
    # under the other's products. This is only for speed.
    staggered, leads = steps >= STAGES, own_warp < CONSUMER_WARPS // 2
    for number in range(cute.arch.block_idx()[0], cute.size(tiles), cute.arch.grid_dim()[0]):
        for k in range(steps):
            if staggered and not leads and k == steps - (STAGES - 1):
                cute.arch.barrier(barrier_id=1, number_of_threads=group.size)
            stage = (None, None, None, ring.wait())
            warpgroup.fence()
            cute.gemm(mma, acc, own_a[stage], own_b[stage], acc, accumulate=k > 0)
            warpgroup.commit_group()
            if staggered and leads and k == steps - 1:
                cute.arch.barrier_arrive(barrier_id=1, number_of_threads=group.size)
            # This step's products stay in flight, so it is the slot before that comes free.
            warpgroup.wait_group(1)
            ring.release(k > 0)
        warpgroup.wait_group(0)
        ring.release()
        tile = cute.local_tile(all_c, (BM, BN), tile_position(number, *tiles))
        strip = cute.local_tile(tile, (PATCH[0], BN), (own_warp, 0))
        write_strip(acc, store, strip, patches, 2 * own_warp)
    # Shared memory must outlive the stores that read it.
    cute.arch.cp_async_bulk_wait_group(0, read=True)


@cute.kernel
def gemm_kernel(a, b, c):
    b = cute.make_tensor(b.iterator, cute.select(b.layout, (1, 0)))  # as (N, K)
    tiles, steps = cute.ceil_div(c.shape, (BM, BN)), tilec.cdiv(a.shape[1], BK)
    layout_a = warpgroup.make_smem_layout(BF16, (BM, BK), stages=STAGES)
    layout_b = warpgroup.make_smem_layout(BF16, (BN, BK), contiguous=0, stages=STAGES)
    shared = cute.SmemAllocator()
    shared_a = shared.allocate_tensor(BF16, layout_a)
    shared_b = shared.allocate_tensor(BF16, layout_b)
    ring = cute.Ring(STAGES, consumer_warps=CONSUMER_WARPS)
    consumers, producer = cute.ThreadGroup(0, CONSUMER_WARPS), cute.ThreadGroup(CONSUMER_WARPS, 1)
    if consumers.is_member():
        cute.arch.warpgroup_reg_alloc(232)
        consume(ring, consumers, shared_a, shared_b, c, tiles, steps)
    else:
        cute.arch.warpgroup_reg_dealloc(40)
        if producer.is_member():
            produce(ring, a, b, shared_a, shared_b, tiles, steps)


def prepare(a, b, c, blocks=MULTIPROCESSORS):
    """The launch, which `.run()` makes. Each block stays, and takes tile after tile."""
    tiles = tilec.cdiv(c.shape[0], BM) * tilec.cdiv(c.shape[1], BN)
    tensors = (cute.from_dlpack(matrix, assumed_align=16) for matrix in (a, b, c))
    return gemm_kernel(*tensors).prepare(grid=min(tiles, blocks), block=32 * CONSUMER_WARPS + 128)


def matmul(a, b, c):
    """The matrices are row-major, and their extents are multiples of 8."""
    if (a.shape[0], a.shape[1], b.shape[1]) != (c.shape[0], b.shape[0], c.shape[1]):
        raise ValueError(f"{a.shape} times {b.shape} does not give {c.shape}")
    prepare(a, b, c).run()


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.integers(-1, 2, s).astype(ml_dtypes.bfloat16) for s in ((136, 200), (200, 264)))
    c = np.empty((136, 264), ml_dtypes.bfloat16)
    matmul(a, b, c)
    np.testing.assert_array_equal(c.astype("f4"), a.astype("f4") @ b.astype("f4"))
