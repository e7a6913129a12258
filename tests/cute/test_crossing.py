"""The boundary between tiles and per-thread code."""

import numpy as np
import pytest

import tilec
from tilec import TileError, cute

ROWS = cute.make_layout((64, 4), (4, 1))
STRIPES = cute.make_layout((64, 4), (1, 64))


def numbers(count=256):
    return np.arange(count, dtype=np.float32)


def instructions(compiled):
    return [line.split()[0] for line in compiled.ptx.splitlines() if line.startswith("\t")]


def barriers(compiled):
    return sum(name.startswith("bar") for name in instructions(compiled))


@tilec.kernel
def doubled(x, y, inner: tilec.Constant):
    tile = tilec.load(x, (0,), (256,), layout=ROWS)
    if inner is None:
        tile = tile * 2
    else:
        with tilec.threads():
            own = tilec.fragment(tile, inner)
            for i in range(4):
                own[i] *= 2
            tile = tilec.from_fragment(own, inner, (256,))
    tilec.store(y, (0,), tile, layout=ROWS)


def test_agreeing_layouts_cost_nothing():
    x, y = numbers(), numbers()
    crossed, plain = (instructions(doubled.compile(x, y, inner)) for inner in (ROWS, None))
    assert sorted(crossed) == sorted(plain)


@pytest.mark.parametrize("layout", [ROWS, STRIPES])
def test_fragments_follow_their_layout(device, layout):
    @tilec.kernel
    def tag(x, y):
        tile = tilec.load(x, (0,), (256,), layout=ROWS)
        with tilec.threads():
            own = tilec.fragment(tile, layout)
            own[1] = own[0] + 1000 * cute.arch.thread_idx()[0]
            tile = tilec.from_fragment(own, layout, (256,))
        tilec.store(y, (0,), tile, layout=ROWS)

    x, y, expected = numbers(), numbers(), numbers()
    tag[1](x, y)
    for thread in range(64):
        expected[layout(thread, 1)] = x[layout(thread, 0)] + 1000 * thread
    np.testing.assert_array_equal(y, expected)
    assert ("st.shared" in tag.compile(x, y).ptx) == (layout is STRIPES)


MIRROR = """
kernel mirror(x: f32[256], y: f32[256], rounds: i32):
    grid 1
    for turn in range(rounds):
        store(x, (0,), load(y, (0,), (256,)) + 1, layout=(64, 4):(4, 1))
        with threads():
            thread, _, _ = cute.arch.thread_idx()
            source, target = cute.as_tensor(x), cute.as_tensor(y)
            for i in range(4):
                target[thread + 64 * i] = source[255 - thread - 64 * i]
"""


def test_the_boundary_orders_memory_in_a_loop(device):
    mirror, x, y = tilec.from_source(MIRROR).mirror, numbers(), numbers()
    mirror(x, y, 3)
    np.testing.assert_array_equal(y, numbers()[::-1] + 3)
    assert barriers(mirror.compile()) >= 2
    assert barriers(doubled.compile(x, y, ROWS)) == 0


def test_leaving_together_is_allowed(device):
    def negated(tile):
        with tilec.threads():
            return tilec.from_fragment(-tilec.fragment(tile, ROWS).load(), ROWS, (256,))

    @tilec.kernel
    def once(x, rounds):
        for _ in range(rounds):
            tilec.store(x, (0,), negated(tilec.load(x, (0,), (256,))))
            with tilec.threads():
                break

    x = numbers()
    once[1](x, 4)
    np.testing.assert_array_equal(x, -numbers())


def test_threads_after_a_pipelined_matmul(device):
    pairs = cute.make_layout((128, (2, 16)), (2, (1, 256)))

    @tilec.kernel
    def swapped_rows(a, b, c):
        acc = tilec.zeros((64, 64), tilec.f32)
        for k in range(tilec.cdiv(a.shape[1], 64)):
            left = tilec.load(a, (tilec.bid(0), k), (64, 64))
            acc = tilec.mma(left, tilec.load(b, (k, 0), (64, 64)), acc)
        with tilec.threads():
            own = tilec.fragment(acc, pairs)
            for i in range(16):
                own[0, i], own[1, i] = own[1, i], own[0, i]
            acc = tilec.from_fragment(own, pairs, (64, 64))
        tilec.store(c, (tilec.bid(0), 0), acc)

    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((128, 192), (192, 64)))
    c = np.zeros((128, 64), np.float32)
    swapped_rows[2](a, b, c)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b)[np.arange(128) ^ 1])
    assert "wgmma" in swapped_rows.compile(a, b, c, arch="sm_90a").ptx


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("if t < 3:\n            store(x, (0,), tile)", 7, "the condition on line 6 differs"),
        ("store(x, (0,), tile + t)", 6, "scalars that all threads share"),
        ("if t < 3:\n            return", 4, "must leave this `with` together"),
        ("with x:\n            pass", 6, "cannot use `with` on the array"),
        ("tile[0] = 1", 6, "only variables can be assigned"),
        ("from_fragment(fragment(tile, (64, 4):(4, 1)), (32, 8):(8, 1), (256,))", 6, "8 values"),
    ],
)
def test_misuse_is_located(body, line, message):
    text = (
        "kernel k(x: f32[256]):\n    grid 1\n    tile = load(x, (0,), (256,))\n"
        f"    with threads():\n        t = cute.arch.thread_idx()[0]\n        {body}\n"
    )
    with pytest.raises(TileError, match=message) as caught:
        tilec.from_source(text).k.compile()
    assert caught.value.span.line == line


def test_a_fragment_needs_threads():
    text = "kernel k(x: f32[64]):\n    grid 1\n    fragment(load(x, (0,), (64,)), (64, 1):(1, 0))\n"
    with pytest.raises(TileError, match="put it inside `with threads"):
        tilec.from_source(text).k.compile()


@pytest.mark.parametrize(
    ("after", "line", "message"),
    [
        (
            "if t < 3:\n        with threads():\n            cute.as_tensor(x)[t] = 1",
            6,
            "that touches memory needs all of the block's threads, but the condition on line 5",
        ),
        ("if t == 3:\n        print('here')", 6, "print or assert needs all of the block's"),
        ("assert t < 3", 5, "print or assert takes scalars that all threads share"),
    ],
)
def test_a_threads_own_value_does_not_steer_the_block(after, line, message):
    text = (
        "kernel k(x: f32[256]):\n    grid 1\n"
        f"    with threads():\n        t = cute.arch.thread_idx()[0]\n    {after}\n"
    )
    with pytest.raises(TileError, match=message) as caught:
        tilec.from_source(text).k.compile()
    assert caught.value.span.line == line


INTERLEAVED = """
kernel reverse(x: f32[256], y: f32[256], rounds: i32):
    grid 1
    with threads():
        thread, own = cute.arch.thread_idx()[0], cute.as_tensor(x)
        for turn in range(rounds):
            before = load(x, (0,), (256,), layout=(64, 4):(4, 1))
            for i in range(4):
                own[255 - thread - 64 * i] += 1
            store(x, (0,), before + load(x, (0,), (256,)), layout=(64, 4):(4, 1))
            for i in range(4):
                cute.as_tensor(y)[thread + 64 * i] = own[255 - thread - 64 * i]
"""


def test_tile_accesses_among_threads_keep_program_order(device):
    x, y = numbers(), numbers()
    tilec.from_source(INTERLEAVED).reverse(x, y, 2)
    np.testing.assert_array_equal(x, 4 * numbers() + 3)
    np.testing.assert_array_equal(y, x[::-1])


RAGGED = """
kernel total(x: f32[M, N], y: f32[M]):
    grid M
    sums = zeros((256,), f32)
    for j in range(cdiv(N, 256)):
        values = load(x, (bid(0), j), (1, 256)).reshape((256,))
        with threads():
            own = fragment(values, (64, 4):(4, 1))
            if cute.arch.thread_idx()[0] % 2 == 0:
                own[0] *= 2
            sums += from_fragment(own, (64, 4):(4, 1), (256,))
    store(y, (bid(0),), sum(sums, axis=0, keepdims=True))
"""


def test_threads_inside_a_ragged_reduction(device):
    x, y = numbers(1400).reshape(2, 700), numbers(2)
    tilec.from_source(RAGGED).total(x, y)
    np.testing.assert_array_equal(y, x.sum(axis=1) + x[:, ::8].sum(axis=1))


@tilec.kernel
def largest(x, y, padding: tilec.Constant):
    tile = tilec.load(x, (0,), (256,), padding_mode=padding)
    with tilec.threads():
        tile = tilec.from_fragment(tilec.fragment(tile, ROWS), STRIPES, (256,))
    tilec.store(y, (0,), tilec.max(tile - 1, axis=0, keepdims=True))


def test_absent_lanes_that_cross_are_never_reduced_as_zeros(device):
    x, y = -1 - numbers(), np.zeros(1, np.float32)
    largest[(1,)](x, y, tilec.PaddingMode.UNDETERMINED)
    assert y[0] == -2
    largest[(1,)](x[3:], y, tilec.PaddingMode.NEG_INF)
    assert y[0] == -5
    with pytest.raises(TileError, match=r"a fragment cannot record.*PaddingMode.NEG_INF"):
        largest[(1,)](x[3:], y, tilec.PaddingMode.UNDETERMINED)
