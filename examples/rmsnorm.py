"""Scales each row to a root mean square of one, and then by a weight for each column."""

import numpy as np

import tilec

EPS = 1e-6


@tilec.kernel
def rmsnorm(x, weight, y, N: tilec.Constant[int]):
    row = tilec.load(x, (tilec.bid(0), 0), (1, N)).astype(tilec.f32)
    scale = tilec.rsqrt(tilec.sum(row * row, axis=1, keepdims=True) / N + EPS)
    tilec.store(y, (tilec.bid(0), 0), row * scale * tilec.load(weight, (0,), (N,)))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = random.standard_normal((256, 1000), np.float32)
    weight = random.standard_normal(1000, np.float32)
    y = np.empty_like(x)
    rmsnorm[(len(x),)](x, weight, y, x.shape[1])
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + EPS) * weight
    np.testing.assert_allclose(y, expected, rtol=1e-5)
    print("rmsnorm matches NumPy")
