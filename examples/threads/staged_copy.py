"""Copies a matrix tile by tile: global memory, registers, shared memory, registers, global."""

import numpy as np

from tilec import cute

TILE = (32, 128)


@cute.kernel
def copy_kernel(source: cute.Tensor, target: cute.Tensor, shared_layout: cute.Layout):
    thread, _, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    dtype = source.element_type
    start = cute.make_ptr(
        cute.arch.smem_ptr(0), element_type=dtype, address_space=cute.AddressSpace.SHARED
    )
    shared = cute.make_tensor(start, shared_layout)

    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), dtype)
    by_rows = cute.make_tiled_copy_tv(atom, cute.row_major((4, 32)), cute.row_major((1, 4)))
    by_bands = cute.make_tiled_copy_tv(atom, cute.row_major((16, 8)), cute.row_major((1, 4)))
    reader, writer = by_rows.get_slice(thread), by_bands.get_slice(thread)

    incoming = reader.partition_S(source[(None, None), block])
    held = cute.make_fragment_like(incoming)
    cute.copy(atom, incoming, held)
    cute.copy(atom, held, reader.partition_D(shared))
    # Each thread goes on with elements that others have written.
    cute.arch.syncthreads()
    outgoing = writer.partition_D(target[(None, None), block])
    held = cute.make_fragment_like(outgoing)
    cute.basic_copy(writer.partition_S(shared), held)
    cute.copy(atom, held, outgoing)


@cute.jit
def staged_copy(source, target, stream=None):
    """The matrices are a whole number of tiles."""
    tiles = [cute.zipped_divide(cute.from_dlpack(x), TILE) for x in (source, target)]
    blocks = cute.size(tiles[0], mode=[1])
    copy_kernel(*tiles, cute.row_major(TILE)).launch(grid=blocks, block=128, stream=stream)


if __name__ == "__main__":
    source = np.random.default_rng(0).normal(size=(96, 256)).astype(np.float32)
    target = np.empty_like(source)
    staged_copy(source, target)
    np.testing.assert_array_equal(target, source)
