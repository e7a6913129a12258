"""Adds two vectors, with one 16-byte vector for each thread."""

import numpy as np

from tilec import cdiv, cute

THREADS, VALUES = 256, 8


@cute.kernel
def add_kernel(a, b, c):
    thread, _, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    own = block * THREADS + thread
    if own < cute.size(c, mode=[1]):
        c[None, own] = a[None, own].load() + b[None, own].load()


@cute.jit
def add(a, b, c):
    """The arrays are aligned to 16 bytes, and their length is a multiple of 8."""
    tensors = (cute.from_dlpack(x, assumed_align=16) for x in (a, b, c))
    vectors = [cute.zipped_divide(tensor, (VALUES,)) for tensor in tensors]
    add_kernel(*vectors).launch(grid=cdiv(len(c), THREADS * VALUES), block=THREADS)


if __name__ == "__main__":
    a, b = (np.random.default_rng(seed).normal(size=5000).astype(np.float16) for seed in (0, 1))
    c = np.empty_like(a)
    add(a, b, c)
    np.testing.assert_array_equal(c, a + b)
