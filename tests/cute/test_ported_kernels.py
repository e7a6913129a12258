"""Kernels in the styles that CuTe DSL's users write."""

import numpy as np
import pytest

from tilec import cute
from tilec.cute.runtime import from_dlpack


def integers(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def test_an_add_of_divided_matrices(device):
    @cute.kernel
    def add(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
        thread = cute.arch.block_idx()[0] * cute.arch.block_dim()[0] + cute.arch.thread_idx()[0]
        _, columns = a.shape[1]
        own = (None, (thread // columns, thread % columns))
        c[own] = a[own].load() + b[own].load()

    @cute.jit
    def host(*matrices):
        divided = [cute.zipped_divide(matrix, (1, 4)) for matrix in matrices]
        add(*divided).launch(grid=(cute.size(divided[0], mode=[1]) // 256, 1, 1), block=(256, 1, 1))

    a, b, c = (integers(32, 64, seed=seed, dtype=np.float16) for seed in range(3))
    tensors = [from_dlpack(x, assumed_align=16) for x in (a, b, c)]
    cute.compile(host, *tensors)(*tensors)
    np.testing.assert_array_equal(c, a + b)


@pytest.mark.parametrize("wrap", [from_dlpack, lambda x: from_dlpack(x).mark_layout_dynamic()])
def test_a_ragged_operation_through_a_thread_value_layout(device, wrap):
    @cute.kernel
    def apply(function: cute.Constexpr, tensors, shape: cute.Shape, layout: cute.Layout):
        thread, block = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
        a, b, c, coords = [
            cute.composition(x[(None, None), block], layout)[thread, None] for x in tensors
        ]
        inside = cute.make_fragment(coords.shape, cute.Boolean)
        for i in range(cute.size(inside)):
            inside[i] = cute.elem_less(coords[i], shape)
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), a.element_type)
        left, right = cute.make_fragment_like(a), cute.make_fragment_like(b)
        cute.copy(atom, a, left, pred=inside)
        cute.copy(atom, b, right, pred=inside)
        left.store(function(left.load(), right.load()))
        cute.copy(atom, left, c, pred=inside)

    a, b, c = (integers(20, 300, seed=seed) for seed in range(3))
    tiler, layout = cute.make_layout_tv(cute.row_major((4, 32)), cute.row_major((4, 4)))
    whole = [wrap(x) for x in (a, b, c)]
    shape = whole[0].shape
    tiles = [cute.zipped_divide(x, tiler) for x in (*whole, cute.make_identity_tensor(shape))]
    blocks = cute.size(tiles[0], mode=[1])
    apply(lambda x, y: x - y, tiles, shape, layout).launch(grid=[blocks, 1, 1], block=[128, 1, 1])
    np.testing.assert_array_equal(c, a - b)


@pytest.mark.parametrize("threads", [7, 100])
def test_a_reduction_in_shared_memory_by_part_of_a_warp(device, threads):
    @cute.kernel
    def row_sums(x, y, count: cute.Int32):
        thread, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
        sums = cute.SmemAllocator().allocate_tensor(cute.Float32, cute.make_layout(threads))
        own = cute.Float32(0.0)
        for i in range(thread, count, threads):
            own += x[row, i]
        sums[thread] = own
        distance = 64
        while distance > 0:
            cute.arch.barrier()
            if thread < distance and thread + distance < threads:
                sums[thread] += sums[thread + distance]
            distance //= 2
        if thread == 0:
            y[row] = sums[0]

    x, y = integers(3, 333), integers(3)
    row_sums(from_dlpack(x), from_dlpack(y), 333).launch(grid=3, block=threads)
    np.testing.assert_array_equal(y, x.sum(axis=1))


def test_a_product_without_tensor_cores(device):
    @cute.kernel
    def product(a, b, c, tiled_mma):
        thread, (row, column, _) = cute.arch.thread_idx()[0], cute.arch.block_idx()
        a, b, c = [
            cute.local_tile(x, tiler=(32, 32, 8), coord=(row, column, None), proj=kept)
            for x, kept in ((a, (1, None, 1)), (b, (None, 1, 1)), (c, (1, 1, None)))
        ]
        padded, threads = cute.make_layout((32, 8), stride=(1, 36)), cute.row_major((8, 8))
        shared = [cute.SmemAllocator().allocate_tensor(cute.Float32, padded, 16) for _ in (a, b)]
        own = tiled_mma.get_slice(thread)
        left, right = own.partition_A(shared[0]), own.partition_B(shared[1])
        total = cute.zeros_like(own.partition_C(c))
        for k in range(cute.size(a, mode=[2])):
            for source, stage in zip((a, b), shared, strict=True):
                cute.autovec_copy(
                    cute.local_partition(source, threads, thread)[None, None, k],
                    cute.local_partition(stage, threads, thread),
                )
            cute.arch.barrier()
            for at in range(cute.size(left, mode=[2])):
                cute.gemm(tiled_mma, total, left[None, None, at], right[None, None, at], total)
            cute.arch.barrier()
        own.partition_C(c).store(total.load())

    a, b, c = integers(64, 24), integers(32, 24, seed=1), integers(64, 32)
    tiled_mma = cute.make_tiled_mma(cute.nvgpu.MmaUniversalOp(cute.Float32), (8, 8, 1))
    product(*map(from_dlpack, (a, b, c)), tiled_mma).launch(grid=2, block=64)
    np.testing.assert_array_equal(c, a @ b.T)


def test_loaded_values_are_a_sequence(device):
    @cute.kernel
    def summarise(x):
        values = x.load()
        first, *_, last = values
        x[0], x[1], x[2] = len(values), last - first, sum(value * value for value in values)
        for at, value in enumerate(values[None]):
            x[3] += at * value

    x = np.array([1, 2, 3, 5], np.int32)
    summarise(from_dlpack(x)).launch()
    assert x.tolist() == [4, 4, 39, 5 + 23]
