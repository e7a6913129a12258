"""Adds two vectors of any length."""

import numpy as np

import tilec


@tilec.kernel
def add(a, b, c, TILE: tilec.Constant[int] = 2048):
    i = tilec.bid(0)
    tilec.store(c, (i,), tilec.load(a, (i,), (TILE,)) + tilec.load(b, (i,), (TILE,)))


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 100_000), np.float32)
    c = np.empty_like(a)
    add[(tilec.cdiv(a.size, 2048),)](a, b, c)
    np.testing.assert_array_equal(c, a + b)
    print("add matches NumPy")
