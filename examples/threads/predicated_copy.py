"""Copies a matrix of any shape. An identity tensor tells each thread which elements exist."""

import numpy as np

from tilec import cdiv, cute

TILE = (16, 64)


@cute.kernel
def copy_kernel(source, target):
    thread, _, _ = cute.arch.thread_idx()
    row, column, _ = cute.arch.block_idx()
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), source.element_type)
    tiled = cute.make_tiled_copy_tv(atom, cute.row_major((8, 16)), cute.row_major((1, 4)))
    own = tiled.get_slice(thread)

    def part(tensor):
        return own.partition_S(cute.local_tile(tensor, TILE, (row, column)))

    exists = part(cute.make_identity_tensor(source.shape)) < source.shape
    cute.basic_copy_if(exists, part(source), part(target))


@cute.jit
def predicated_copy(source, target):
    grid = tuple(map(cdiv, source.shape, TILE))
    tensors = (cute.from_dlpack(x).mark_layout_dynamic() for x in (source, target))
    copy_kernel(*tensors).launch(grid=grid, block=128)


if __name__ == "__main__":
    source = np.random.default_rng(0).normal(size=(37, 101)).astype(np.float32)
    wider = np.zeros((40, 110), np.float32)
    predicated_copy(source, wider[:37, :101])
    np.testing.assert_array_equal(wider, np.pad(source, ((0, 3), (0, 9))))
