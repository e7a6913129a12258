"""Constant tiles, ranges and the block's position."""

import numpy as np
import pytest

import tilec
from language.elementwise import ALL, array, check, kernel_for, launched


def over_one_tile(results, **inputs):
    return launched(results, 12, **inputs)


def test_constant_tiles(device):
    expected = {}
    for dtype in ALL:
        expected[f"zeros((12,), {dtype})"] = array([0] * 12, dtype)
        expected[f"ones(12, {dtype})"] = array([1] * 12, dtype)
        expected[f"full((12,), 7, {dtype})"] = array([7] * 12, dtype)
    expected["full((12,), -0.0, f16)"] = array([-0.0] * 12, "f16")
    expected["full((12,), 2**64 - 1, u64)"] = array([2**64 - 1] * 12, "u64")
    expected["full((12,), N, f32)"] = array([12] * 12, "f32")
    check(expected, over_one_tile, x=np.zeros(12))


def test_ranges(device):
    steps = np.arange(12)
    expected = {
        "arange(12)": steps,
        "arange(3, 15)": steps + 3,
        "arange(20, -3, step=-2)": np.arange(20, -3, -2),
        "arange(12, start=N, step=N)": 12 + 12 * steps,
        "arange(12) * 2**40": steps * 2**40,
        "arange(12, dtype=u8, start=244)": array(steps + 244, "u8"),
        "arange(12, dtype=bf16)": array(steps, "bf16"),
        "arange(12, start=0.5, step=0.25)": array(0.5 + steps / 4, "f32"),
        "arange(12, dtype=f64, step=0.1)": steps * 0.1,
    }
    check(expected, over_one_tile, x=np.zeros(12))


def test_each_block_knows_its_place(device):
    @tilec.kernel
    def places(out):
        x, y, z = tilec.bid(0), tilec.bid(1), tilec.bid(2)
        place = (x * tilec.num_blocks(1) + y) * tilec.num_blocks(2) + z
        tilec.store(out, (x, y, z), tilec.full((1, 1, 1), place))

    out = np.zeros((2, 3, 5), np.int64)
    places[out.shape](out)
    np.testing.assert_array_equal(out.ravel(), np.arange(30))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("arange(256, dtype=i8)", "255 does not fit in i8"),
        ("arange(0)", "extents must be positive"),
        ("arange(0, 256, step=0)", "must not be zero"),
        ("arange(256, start=x)", "must be scalars"),
        ("full((256,), x)", "must be a scalar"),
        ("full((256,), 300, u8)", "300 does not fit in u8"),
        ("zeros((256,), 3)", "expected a dtype"),
        ("bid(3)", "axes 0, 1 and 2"),
    ],
)
def test_mistakes(expression, message):
    with pytest.raises(tilec.TileError, match=message):
        kernel_for({expression: "i64"}, {"x": "i64"}).compile()
