"""Transposes a matrix. The compiler passes each tile through swizzled shared memory."""

import numpy as np

import tilec


@tilec.kernel
def transpose_matrix(x, y, TILE: tilec.Constant[int] = 128):
    i, j = tilec.bid(0), tilec.bid(1)
    tilec.store(y, (j, i), tilec.transpose(tilec.load(x, (i, j), (TILE, TILE))))


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1000, 520), np.float32)
    y = np.empty((520, 1000), np.float32)
    transpose_matrix[tilec.cdiv(1000, 128), tilec.cdiv(520, 128)](x, y)
    np.testing.assert_array_equal(y, x.T)
    print("transpose matches NumPy")
