"""Transposes a matrix of 16-bit elements through swizzled shared memory."""

import numpy as np

from tilec import cute

TILE, VECTOR = 128, 8
THREADS = cute.row_major((32, TILE // VECTOR))
# Pairs of patches that share a vector go to one half-warp, which then reads all of the banks.
PATCHES = cute.make_layout(((2, 16), (8, 2)), stride=((8, 32), (1, 16)))


@cute.kernel
def transpose_kernel(x, y):
    thread, _, _ = cute.arch.thread_idx()
    i, j, _ = cute.arch.block_idx()
    # A warp reads from rows that are 8 apart, so those bits of the row choose the banks.
    swizzled = cute.composition(cute.make_swizzle(3, 3, 7), cute.row_major((TILE, TILE)))
    shared = cute.SmemAllocator().allocate_tensor(x.element_type, swizzled, byte_alignment=16)
    flipped = cute.composition(shared, cute.row_major((TILE, TILE)))

    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), x.element_type)
    rows = cute.make_tiled_copy_tv(atom, THREADS, cute.row_major((1, VECTOR))).get_slice(thread)
    tile = cute.local_tile(x, (TILE, TILE), (i, j))
    cute.copy(atom, rows.partition_S(tile), rows.partition_D(shared))
    cute.arch.sync_threads()

    # Each thread turns over a patch of 8 by 4, so it still moves vectors on both sides.
    patches = cute.make_tiled_copy_tv(atom, PATCHES, cute.row_major((4, VECTOR))).get_slice(thread)
    tile = cute.local_tile(y, (TILE, TILE), (j, i))
    cute.copy(atom, patches.partition_S(flipped), patches.partition_D(tile))


@cute.jit
def transpose(x, y):
    """The extents are multiples of 128."""
    grid = (x.shape[0] // TILE, x.shape[1] // TILE)
    tensors = (cute.from_dlpack(matrix, assumed_align=16) for matrix in (x, y))
    transpose_kernel(*tensors).launch(grid=grid, block=cute.size(THREADS))


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(256, 384)).astype(np.float16)
    y = np.empty((384, 256), np.float16)
    transpose(x, y)
    np.testing.assert_array_equal(y, x.T)
