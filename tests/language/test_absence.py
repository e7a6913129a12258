"""Lanes that a load found outside its array stay out of reductions."""

import numpy as np
import pytest

from lowering.harness import assert_computes, computed, kernel_of, numbered
from tilec import TileError

pytestmark = pytest.mark.usefixtures("device")

X = -numbered(3, 5)
LOAD = "t = load(x, (0, 0), (4, 8))"
SUM_OF_TILES = (
    "acc = zeros((8,), i32)",
    "for k in range(cdiv(x.shape[0], 8)):",
    "    acc = acc + load(x, (k,), (8,){})",
    "store(out, (), sum(acc))",
)


def test_padding_is_not_data():
    x = np.array([-3, -2, -1], "f4")
    assert_computes(np.float32(-1), "max(load(x, (0,), (4,)), axis=0)", x=x)
    found = computed((), "f4", "store(out, (), sum(exp(load(x, (0,), (4,)))))", x=x)
    assert found == pytest.approx(0.5530, abs=1e-4)


def test_chosen_padding_is_data():
    tile = "load(x, (0, 0), (4, 8), padding_mode=PaddingMode.ZERO)"
    assert_computes(np.int32((X + 1).sum() + 17), f"sum({tile} + 1)", x=X)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(t + 1)", (X + 1).sum()),
        ("sum(t * t + 1)", (X * X + 1).sum()),
        ("sum(t < 1)", 15),
        ("sum(maximum(t, 1))", 15),
        ("sum(t.transpose() + 1, axis=0)", (X + 1).sum(1)),
        ("max(t.reshape(-1), axis=0)", -1),
        ("max(t.reshape((2, 16)), axis=1)", [-1, -11]),
        ("sum(broadcast_to(t[:, None] + 1, (4, 3, 8)))", 3 * (X + 1).sum()),
        ("sum(max(t, axis=1))", X.max(1).sum()),
        ("sum(t - max(t, axis=1, keepdims=True))", (X - X.max(1, keepdims=True)).sum()),
        ("sum(where(t > -3, 1, 2))", 28),
        ("sum(where(arange(8) < 6, t + 100, 1))", (X + 100).sum() + 8),
        ("sum(where(t < -3, t, 1))", np.where(X < -3, X, 1).sum()),
        ("argmax(t, axis=1)", [0, 0, 0]),
    ],
)
def test_the_mark_follows_the_data(text, expected):
    assert_computes(np.array(expected, "i4"), text, LOAD, x=X)


def test_a_halo_is_absent_at_both_ends():
    assert_computes(np.int32(15), "sum(load(x, offset=(-1, -2), shape=(5, 9)) < 1)", x=X)


def test_a_wholly_absent_tile_reduces_to_the_identity():
    assert_computes(np.int32(0), "sum(load(x, (3, 0), (1, 8)) + 1)", x=X)
    assert_computes(np.int32(1), "prod(load(x, (0, 1), (4, 8)))", x=X)


def test_a_broadcast_row_does_not_clash():
    w = numbered(5)
    assert_computes(
        (X * w + 1).sum(1, "i4"), "sum(t * load(w, (0,), (8,)) + 1, axis=1)", LOAD, x=X, w=w
    )


@pytest.mark.parametrize("taken", [False, True])
def test_a_branch_gives_the_mark_of_the_side_taken(taken):
    y = numbered(2, 7)
    lines = LOAD, "if c:", "    t = load(y, (0, 0), (4, 8))"
    assert_computes(np.int32(14 if taken else 15), "sum(t < 99)", *lines, x=X, y=y, c=taken)


@pytest.mark.parametrize("trips", [0, 1, 3])
@pytest.mark.parametrize("loop", ["for _ in range(n):", "while k < n:"])
def test_a_loop_carries_the_mark(loop, trips):
    x = numbered(19)
    lines = "t = ones((8,), i32)", "k = 0", loop, "    t = load(x, (k,), (8,))", "    k += 1"
    assert_computes(np.int32(3 if trips == 3 else 8), "sum(t < 99)", *lines, x=x, n=trips)


def test_each_iteration_reduces_its_own_lanes():
    x = -numbered(21)
    lines = "m = i32(-99)", "for k in range(3):", "    m = max(m, max(load(x, (k,), (8,)), axis=0))"
    assert_computes(np.int32(-1), "m", *lines, x=x)


def test_two_tiles_of_one_array_need_a_padding_mode():
    x, text = numbered(6), "sum(load(x, (0,), (4,){0}) + load(x, (1,), (4,){0}))"
    with pytest.raises(TileError, match="padding_mode") as caught:
        assert_computes(np.int32(21), text.format(""), x=x)
    assert caught.value.span.line == 3
    assert_computes(np.int32(21), text.format(", padding_mode=PaddingMode.ZERO"), x=x)
    assert_computes(np.int32(36), text.format(""), x=numbered(8))


def test_a_dot_product_needs_none_while_the_lengths_agree():
    products = "load(a, (bid(0),), (8,)) * load(b, (bid(0),), (8,)) + 1"
    kernel, out = (
        kernel_of("a, b, out", f"store(out, (bid(0),), sum({products}))", grid="2"),
        numbered(2),
    )
    for n in 13, 16, 5:
        kernel(numbered(n), numbered(n), out)
        assert out.sum() == (numbered(n) ** 2 + 1).sum()
    with pytest.raises(TileError, match="padding_mode"):
        kernel(numbered(13), numbered(12), out)


def test_a_sum_round_a_loop_needs_none_while_the_tiles_are_whole():
    kernel, out = kernel_of("x, out", *(line.format("") for line in SUM_OF_TILES)), numbered()
    for n in 32, 8:
        kernel(numbered(n), out)
        assert out == numbered(n).sum()
    with pytest.raises(TileError, match="padding_mode") as caught:
        kernel(numbered(30), out)
    assert caught.value.span.line == 5
    padded = (line.format(", padding_mode=PaddingMode.ZERO") for line in SUM_OF_TILES)
    assert computed((), "i4", *padded, x=numbered(30)) == 465


def test_a_sum_round_a_strided_loop_needs_none_while_the_tiles_are_whole():
    lines = (
        "acc = zeros((8,), i32)",
        "for k in range(0, x.shape[0], 8):",
        "    acc = acc + load(x, offset=(k,), shape=(8,))",
    )
    assert_computes(np.int32(528), "sum(acc)", *lines, x=numbered(32))


def test_marks_that_differ_along_another_axis_do_not_clash():
    x = numbered(6, 5)
    lines = (
        "acc = zeros((2, 8), i32)",
        "for k in range(n):",
        "    acc = acc + load(x, (k, 0), (2, 8))",
    )
    expected = (x.reshape(3, 2, 5).sum(0) + 1).sum(1).astype("i4")
    assert_computes(expected, "sum(acc + 1, axis=1)", *lines, x=x, n=3)


def test_operands_that_agree_stay_clear_after_branches_and_loops():
    lines = (
        "t = zeros((8,), i32)",
        "for k in range(n):",
        "    if k > 0:",
        "        t = load(a, (k,), (8,)) * load(b, (k,), (8,))",
    )
    assert_computes(np.int32(3), "sum(t > -1)", *lines, a=numbered(19), b=numbered(19), n=3)


@pytest.mark.parametrize("text", ["t * 0 + 1", "t.astype(u8) >= 0", "t % 1 == 0"])
def test_folding_keeps_the_mark(text):
    assert_computes(np.int32(15), f"sum({text})", LOAD, x=X)
