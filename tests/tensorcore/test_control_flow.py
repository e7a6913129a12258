"""Products in every place that a program can put one."""

import textwrap

import numpy as np
import pytest

from tensorcore.harness import (
    assert_exact,
    integers,
    kernel,
    product,
    schedule_for_many_waves,
    use_arch,
)
from tilec.sim import shuffled

FRAME = """
fn tile(x, i, j):
    return load(x, (i, j), (SIDE, SIDE), padding_mode=PaddingMode.ZERO)

const SIDE = {side}

kernel program(a: f16[M, K], b: f16[K, N], c: f32[M, N], flags: i32[F], n: i32):
    grid cdiv(M, SIDE)
    hint cluster = {cluster}
    i = bid(0)
    acc = zeros((SIDE, SIDE), f32)
{body}
    store(c, (i, 0), acc)
"""
FLAGS = np.array([2, 0, 1, 1], np.int32)

# Each is the body of a kernel, and its result given p[k], the product of the k-th pair of tiles.
PROGRAMS = {
    "no loop": ("acc = mma(tile(a, i, 1), tile(b, 1, 0), acc)", lambda p: p[1]),
    "unrolled": (
        """
        for k in static_iter(range(3)):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: p[0] + p[1] + p[2],
    ),
    "zero trips": (
        """
        acc = acc + 1
        for k in range(n - 4):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: 0 * p[0] + 1,
    ),
    "backwards in steps": (
        """
        for k in range(n - 1, -1, -2):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: p[3] + p[1],
    ),
    "nested": (
        """
        for outer in range(n):
            for k in range(outer):
                acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: 3 * p[0] + 2 * p[1] + p[2],
    ),
    "operand from the outer loop": (
        """
        for k in range(n):
            x = tile(a, i, k)
            for _ in range(k):
                acc = mma(x, tile(b, k, 0), acc)
        """,
        lambda p: p[1] + 2 * p[2] + 3 * p[3],
    ),
    "one loop after another": (
        """
        for k in range(n):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        for k in range(1, n - 1):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: sum(p) + p[1] + p[2],
    ),
    "while": (
        """
        k = 0
        while k < n:
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            k += 1
        """,
        sum,
    ),
    "break and continue": (
        """
        for k in range(n):
            if k == 1:
                continue
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            if k == 2:
                break
        """,
        lambda p: p[0] + p[2],
    ),
    "under if": (
        """
        for k in range(n):
            if load(flags, (k,), (1,)).item() > 0:
                acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: p[0] + p[2] + p[3],
    ),
    "loaded outside the if": (
        """
        for k in range(n):
            x, y = tile(a, i, k), tile(b, k, 0)
            if k % 2 == 0:
                acc = mma(x, y, acc)
            else:
                acc = mma(x, y, -acc)
        """,
        lambda p: p[3] - p[2] - p[1] + p[0],
    ),
    "early return": (
        """
        if n == 0:
            return
        for k in range(n):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        sum,
    ),
    "shared operand": (
        """
        other = acc
        for k in range(n):
            x = tile(a, i, k)
            acc = mma(x, tile(b, k, 0), acc)
            other = mma(x, tile(b, k, 0) * 2, other)
        acc = acc + other
        """,
        lambda p: 3 * sum(p),
    ),
    "two accumulators": (
        """
        other = acc
        for k in range(n // 2):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            other = mma(tile(a, i, k + 2), tile(b, k + 2, 0), other)
        acc = acc - other
        """,
        lambda p: p[0] + p[1] - p[2] - p[3],
    ),
    "the same operands twice": (
        """
        for k in range(n):
            x, y = tile(a, i, k), tile(b, k, 0)
            acc = mma(x, y, mma(x, y, acc))
        """,
        lambda p: 2 * sum(p),
    ),
    "accumulator used in the loop": (
        """
        total = acc
        for k in range(n):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            total = total + acc
        acc = total
        """,
        lambda p: 4 * p[0] + 3 * p[1] + 2 * p[2] + p[3],
    ),
    "old accumulator kept": (
        """
        last = acc
        for k in range(n):
            last, acc = acc, mma(tile(a, i, k), tile(b, k, 0), acc)
        acc = acc - last
        """,
        lambda p: p[3],
    ),
    "carried operand": (
        """
        x = tile(a, i, 0)
        for k in range(n):
            acc = mma(x, tile(b, k, 0), acc)
            x = tile(a, i, k + 1)
        """,
        sum,
    ),
    "carried index": (
        """
        k = 0
        for _ in range(n - 2):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            k += 3
        """,
        lambda p: p[0] + p[3],
    ),
    "loaded index": (
        """
        for step in range(n):
            k = load(flags, (step,), (1,)).item()
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
        """,
        lambda p: p[2] + p[0] + 2 * p[1],
    ),
    "address from the result": (
        """
        k = 0
        for _ in range(n - 1):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            k += i32(max(abs(acc)) > 0)
        """,
        lambda p: p[0] + p[1] + p[2],
    ),
    "exit from the result": (
        """
        for k in range(n):
            acc = mma(tile(a, i, k), tile(b, k, 0), acc)
            if max(abs(acc)) > 0:
                break
        """,
        lambda p: p[0],
    ),
    "store in the loop": (
        """
        for k in range(n):
            store(c, (i, 0), mma(tile(a, i, k), tile(b, k, 0), acc))
            acc = tile(c, i, 0)
        """,
        sum,
    ),
    "unused product": (
        """
        for k in range(n):
            x, y = tile(a, i, k), tile(b, k, 0)
            unused = mma(y, x, acc)
            acc = acc + x @ y
        """,
        sum,
    ),
    "transposed": (
        """
        for k in range(n):
            acc = mma(transpose(tile(b, k, 0)), transpose(tile(a, i, k)), acc)
        acc = transpose(acc)
        """,
        sum,
    ),
    "a product of a product": (
        """
        eye = (arange(SIDE)[:, None] == arange(SIDE)[None, :]).astype(f16)
        for k in range(n):
            acc = mma(eye, tile(a, i, k) @ tile(b, k, 0), acc)
        """,
        sum,
    ),
}


def program(body, side, cluster):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return kernel(FRAME.format(body=body, side=side, cluster=cluster))


@pytest.mark.parametrize(
    ("target", "side", "cluster"), [("sm_90a", 64, 2), ("sm_90a", 96, 1), ("sm_80", 32, 1)]
)
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(device, monkeypatch, name, target, side, cluster):
    use_arch(monkeypatch, target)
    if cluster > 1:
        schedule_for_many_waves(monkeypatch)
    body, expected = PROGRAMS[name]
    m, n, k = (5 * side // 2 if cluster > 1 else side - 3), side - 8, 4 * side - 8
    a, b, c = integers((m, k)), integers((k, n), seed=1), np.zeros((m, n), np.float32)
    with shuffled(side):
        program(body, side, cluster)(a, b, c, FLAGS, 4)
    parts = [product(a[:, s : s + side], b[s : s + side]) for s in range(0, k, side)]
    assert_exact(c, expected(parts))


CHAIN = """
kernel chain(a: f16[M, 64], b: f16[64, 64], c: f16[M, 64]):
    grid 1
    for k in range(M // 64 - 1):
        store(c, (k + 1, 0), load(a, (k, 0), (64, 64)) @ load(b, (0, 0), (64, 64)))
"""


def test_a_loop_that_reads_what_it_wrote(arch):
    a, shift = integers((256, 64)), np.roll(np.eye(64, dtype=np.float16), 1, axis=1)
    expected = np.concatenate([np.roll(a[:64], k, axis=1) for k in range(4)])
    kernel(CHAIN)(a, shift, a)
    assert_exact(a, expected)


LAYERS = """
kernel layers(x: f16[M, 64], u: f16[64, H], v: f16[H, 64], y: f32[M, 64], const BM):
    grid cdiv(M, BM)
    inputs = load(x, (bid(0), 0), (BM, 64))
    acc = zeros((BM, 64), f32)
    for h in range(cdiv(H, 32)):
        hidden = max(inputs @ load(u, (0, h), (64, 32)), 0)
        acc = mma(hidden, load(v, (h, 0), (32, 64)), acc)
    store(y, (bid(0), 0), acc)
"""


@pytest.mark.parametrize(
    ("rows", "hidden"), [(64, 136), (128, 0), (128, 32), (128, 136), (192, 72)]
)
def test_a_product_that_feeds_the_next(arch, hidden, rows):
    x, u, v = integers((200, 64)), integers((64, hidden), seed=1), integers((hidden, 64), seed=2)
    y = np.ones((200, 64), np.float32)
    with shuffled(hidden):
        kernel(LAYERS)(x, u, v, y, BM=rows)
    assert_exact(y, product(np.maximum(product(x, u), 0), v))


ROW_OF_TILES = """
kernel row_of_tiles(a: f16[M, K], b: f16[K, N], c: f16[M, N]):
    grid cdiv(M, 128)
    for j in range(cdiv(N, 64)):
        acc = zeros((128, 64), f32)
        for k in range(cdiv(K, 32)):
            acc = mma(load(a, (bid(0), k), (128, 32)), load(b, (k, j), (32, 64)), acc)
        store(c, (bid(0), j), acc)
"""


def test_a_block_that_makes_several_tiles(arch):
    a, b, c = integers((140, 72)), integers((72, 136), seed=1), integers((140, 136))
    kernel(ROW_OF_TILES)(a, b, c)
    assert_exact(c, product(a, b))
