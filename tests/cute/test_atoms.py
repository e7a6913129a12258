"""The copy atoms of `cute.nvgpu`, and the mbarriers and waits that go with them."""

import numpy as np
import pytest

import tilec
from tilec import TileError, cute
from tilec.cute.nvgpu import cpasync, warp, warpgroup

F16, F32 = cute.Float16, cute.Float32


def numbers(*shape, dtype="f2"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def bound(kernel, *arrays):
    return kernel(*(cute.from_dlpack(x, assumed_align=16) for x in arrays))


@cute.jit
def swizzled(shape, contiguous=1):
    layout = warpgroup.make_smem_layout(F16, shape, contiguous=contiguous)
    return cute.SmemAllocator().allocate_tensor(F16, layout)


def async_copy(bits, zero_fill=False, pending=0):
    @cute.kernel
    def kernel(x, y):
        thread = cute.arch.thread_idx()[0]
        shared = cute.SmemAllocator().allocate_tensor(F32, cute.make_layout(256))
        own = cute.local_tile(shared, (8,), (thread,))
        own.fill(7.0)
        atom = cute.make_copy_atom(cpasync.CopyG2SOp(zero_fill=zero_fill), F32, bits)
        cute.copy(atom, cute.local_tile(x, (8,), (thread,)), own, pred=thread < 25)
        cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(pending)
        cute.arch.sync_threads()
        for at in range(thread, 256, 32):
            y[at] = shared[at]

    x, y = numbers(200, dtype="f4"), np.zeros(256, "f4")
    bound(kernel, x, y).launch(block=32)
    np.testing.assert_array_equal(y, [*x, *[0 if zero_fill else 7] * 56])


@pytest.mark.parametrize(("bits", "zero_fill"), [(32, False), (64, True), (128, False)])
def test_cp_async(device, bits, zero_fill):
    async_copy(bits, zero_fill)


def test_a_short_wait_for_cp_async_is_a_race(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    with pytest.raises(TileError, match="race"):
        async_copy(128, pending=1)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_matrices_feed_a_product_and_take_its_result(device, transpose, count):
    @cute.kernel
    def kernel(a, b, c):
        thread = cute.arch.thread_idx()[0]
        near_a, near_b, near_c = (swizzled((32, 32), 0 if transpose else 1) for _ in range(3))
        for at in range(thread, 1024, 128):
            near_a[at], near_b[at] = a[at], b[at]
        cute.arch.sync_threads()
        mma = cute.make_tiled_mma(warp.MmaF16BF16Op(F16, F32), (2, 2, 1))
        load = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(transpose, count), F16)
        x = mma.make_fragment_A(mma.partition_shape_A((32, 32)))
        y = mma.make_fragment_B(mma.partition_shape_B((32, 32)))
        for_a = cute.make_tiled_copy_A(load, mma).get_slice(thread)
        for_b = cute.make_tiled_copy_B(load, mma).get_slice(thread)
        cute.copy(for_a, for_a.partition_S(near_a), for_a.retile(x))
        cute.copy(for_b, for_b.partition_S(near_b), for_b.retile(y))
        acc = mma.make_fragment_C(mma.partition_shape_C((32, 32)))
        cute.gemm(mma, acc, x, y, acc)
        rounded = cute.make_fragment_like(acc, F16)
        rounded.store(acc.load())
        store = cute.make_copy_atom(warp.StMatrix8x8x16bOp(transpose, count), F16)
        for_c = cute.make_tiled_copy_C(store, mma).get_slice(thread)
        cute.copy(for_c, for_c.retile(rounded), for_c.partition_D(near_c))
        cute.arch.sync_threads()
        for at in range(thread, 1024, 128):
            c[at] = near_c[at]

    (a, b), c = numbers(2, 32, 32), np.zeros((32, 32), "f2")
    bound(kernel, a, b, c).launch(block=128)
    np.testing.assert_array_equal(c, a @ b.T)


@cute.jit
def new_mbarrier(count):
    mbarrier = cute.arch.alloc_smem(cute.Int64, 1)
    if cute.arch.thread_idx()[0] == 0:
        cute.arch.mbarrier_init(mbarrier, count)
    cute.arch.mbarrier_init_fence()
    return mbarrier


@cute.jit
def through_tma(op, shares, x, y, shared, source, target):
    load, from_x = cpasync.make_tiled_tma_atom(op, x, shared.layout, num_multicast=shares)
    store, to_y = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileS2GOp(), y, shared.layout)
    cpasync.prefetch_descriptor(load)
    full, tile = new_mbarrier(1), cute.product_each(shared.shape)
    cute.arch.cluster_barrier()
    if cute.arch.elect_one():
        cute.arch.mbarrier_arrive_and_expect_tx(full, 2 * cute.size(shared))
    cute.copy(load, cute.local_tile(from_x, tile, source), shared, tma_bar_ptr=full)
    cute.arch.mbarrier_wait(full, 0)
    cute.copy(store, shared, cute.local_tile(to_y, tile, target))
    cute.arch.cp_async_bulk_commit_group()
    cute.arch.cp_async_bulk_wait_group(0)
    cute.arch.cluster_barrier()


@pytest.mark.parametrize("contiguous", [0, 1])
def test_tma_moves_ragged_tiles_of_a_batch(device, contiguous):
    @cute.kernel
    def kernel(x, y):
        place, shared = cute.arch.block_idx(), swizzled((32, 128), contiguous)
        through_tma(cpasync.CopyBulkTensorTileG2SOp(), 1, x, y, shared, place, place)

    x, y = numbers(2, 40, 136), np.ones((2, 48, 144), "f2")
    order = (1, 2, 0)
    if not contiguous:
        x, y = (np.ascontiguousarray(m.swapaxes(1, 2)).swapaxes(1, 2) for m in (x, y))
    bound(kernel, x.transpose(order), y.transpose(order)).launch(grid=(2, 2, 2), block=32)
    np.testing.assert_array_equal(y, np.pad(x, ((0, 0), (0, 8), (0, 8))))


@cute.kernel
def multicast(x, y):
    pair, rank = cute.arch.block_idx()[0] // 2, cute.arch.block_idx_in_cluster()
    op = cpasync.CopyBulkTensorTileG2SMulticastOp()
    through_tma(op, 2, x, y, swizzled((16, 64)), (pair, 0), (pair, rank))


def test_a_cluster_shares_one_load(device):
    x, y = numbers(32, 64), np.zeros((32, 128), "f2")
    bound(multicast, x, y).launch(grid=4, block=32, cluster=2)
    np.testing.assert_array_equal(y, np.hstack([x, x]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": 4}, "launch with cluster=2"),
        ({"grid": 3, "cluster": 2}, "must be a multiple of 2"),
        ({"grid": 4, "cluster": (1, 2)}, "a pair along x"),
    ],
)
def test_a_multicast_needs_its_cluster(options, message):
    with pytest.raises(TileError, match=message):
        bound(multicast, numbers(32, 64), numbers(32, 128)).launch(block=32, **options)


def test_an_mbarrier_is_reached_from_the_other_block(device):
    @cute.kernel
    def kernel(y):
        rank, arrived = cute.arch.block_idx_in_cluster(), new_mbarrier(32)
        cute.arch.cluster_barrier()
        cute.arch.mbarrier_arrive(arrived, 1 - rank)
        cute.arch.mbarrier_wait(arrived, 0)
        y[cute.arch.block_idx()[0], cute.arch.thread_idx()[0]] = rank

    y = np.zeros((4, 32), "i4")
    bound(kernel, y).launch(grid=4, block=32, cluster=(2, 1, 1))
    np.testing.assert_array_equal(y, np.indices(y.shape)[0] % 2)


PRELUDE = """kernel k(x: f16[64, 64] align 16, odd: f16[64, 60] align 16):
    grid 1
    with threads():
        cp = cute.nvgpu.cpasync
        layout = cute.nvgpu.warpgroup.make_smem_layout(f16, (64, 64))
        s = cute.SmemAllocator().allocate_tensor(f16, layout)
        bar = cute.arch.alloc_smem(i64, 1)
        """
LOAD = "t, g = cp.make_tiled_tma_atom(cp.CopyBulkTensorTileG2SOp(), {}, layout); "


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cute.make_copy_atom(cp.CopyG2SOp(), f16, 16)", "32, 64 or 128 bits"),
        ("cute.copy(cute.make_copy_atom(cp.CopyG2SOp(), f16), x, s)", "16 neighbouring bytes"),
        ("cute.copy(cute.make_copy_atom(cp.CopyG2SOp(), f16), s, x)", "in global memory"),
        ("cute.nvgpu.warp.LdMatrix8x8x16bOp(False, 3)", "1, 2 or 4"),
        ("cute.make_copy_atom(cute.nvgpu.warp.LdMatrix8x8x16bOp(True), f32)", "cannot transpose"),
        ("cute.make_copy_atom(cp.CopyBulkTensorTileG2SOp(), f16)", "make_tiled_tma_atom"),
        (LOAD.format("x") + "cute.copy(t, g, s)", "tma_bar_ptr"),
        (LOAD.format("x") + "cute.copy(t, x, s, tma_bar_ptr=bar)", "tile of the coordinates"),
        (LOAD.format("x") + "cute.copy(t, g, s, tma_bar_ptr=s.iterator)", "pointer to an i64"),
        (LOAD.format("x") + "cute.copy(t, g, s, tma_bar_ptr=bar)", "needs sm_90 or newer"),
        (
            LOAD.format("odd")
            + "cute.copy(t, cute.local_tile(g, (64, 64), (0, 0)), s, tma_bar_ptr=bar)",
            "multiples of 16 bytes",
        ),
        ("cute.arch.mbarrier_init(bar, 0)", "from 1 to 1,048,575"),
        ("cute.arch.warpgroup_reg_alloc(100)", "multiple of 8 from 24 to 256"),
        ("cute.arch.warpgroup_reg_dealloc(40)", "setmaxnreg needs sm_90a"),
    ],
)
def test_mistakes_are_located(line, message):
    with pytest.raises(TileError, match=message) as caught:
        tilec.from_source(f"{PRELUDE}{line}\n").k.compile(arch="sm_80")
    assert caught.value.span.line == 8
