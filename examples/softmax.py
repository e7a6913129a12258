"""The softmax of each row. WIDTH is at least the length of a row."""

import numpy as np

import tilec


@tilec.kernel
def softmax(x, y, WIDTH: tilec.Constant[int]):
    row = tilec.load(x, (tilec.bid(0), 0), (1, WIDTH)).astype(tilec.f32)
    e = tilec.exp(row - tilec.max(row, axis=1, keepdims=True))
    tilec.store(y, (tilec.bid(0), 0), (e / tilec.sum(e, axis=1, keepdims=True)).astype(y.dtype))


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((256, 1000), np.float32)
    y = np.empty_like(x)
    softmax[(len(x),)](x, y, x.shape[1])
    e = np.exp(x - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(y, e / e.sum(axis=1, keepdims=True), rtol=1e-5)
    print("softmax matches NumPy")
