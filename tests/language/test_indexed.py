"""Gathers and scatters: bounds, absent lanes, proofs of contiguity, and gathered operands."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from alignment import aligned
from lowering.harness import Guarded, assert_computes, computed, kernel_of, numbered
from tilec import TileError

pytestmark = pytest.mark.usefixtures("device")

ARCHES = ["sm_80", "sm_90a"]
ROWS = "rows = load(ids, (0,), (12,))[:, None]"
IDS = np.array([3, -1, 0, 9, 10, 3, 7, -(2**31), 2**31 - 1, 1, 2], np.int32)


def taken(array, *indices, padding=0):
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, array.shape, strict=True)], axis=0)
    result = np.full(inside.shape, padding, array.dtype)
    result[inside] = array[tuple(i[inside] for i in indices)]
    return result


def read_widths(kernel, *arguments):
    """In bytes, of the loads from `x`."""
    text = kernel.compile(*arguments).thread_ir
    return {int(width) for width in re.findall(r"= ld (?=.*memory=\('x',\)).*width=(\d+)", text)}


@pytest.mark.parametrize("dtype", [bool, "i1", "f2", ml_dtypes.bfloat16, "f4", "u8"])
def test_every_dtype_is_gathered_and_scattered(dtype):
    x = aligned((numbered(10, 48) % 5).astype(dtype))
    order = np.random.default_rng(0).permutation(10).astype(np.int32)
    columns = "arange(64)[None, :]"
    move = f"scatter(out, (rows, {columns}), gather(x, (9 - rows, {columns})))"
    assert_array_equal(computed(x.shape, dtype, ROWS, move, x=x, ids=order), x[::-1])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_wild_indices_are_out_of_bounds(dtype):
    x, limits = numbered(20), np.iinfo(dtype)
    ids = np.array([0, 19, 20, limits.max, limits.min, limits.max // 2 + 2, 5], dtype)
    expected = [x[i] if 0 <= i < 20 else 0 for i in ids.tolist()]
    line = "gather(x, load(ids, (0,), (7,)), check_bounds=False)"
    assert_computes(np.int32(expected), line, x=x, ids=ids)


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[::-1, 1:], lambda a: a[:, ::-3], lambda a: a.T]
)
def test_any_strides(view):
    x = view(numbered(10, 24))
    expected = taken(x, IDS[:, None], np.arange(-4, 28))
    line = "gather(x, (load(ids, (0,), (11,))[:, None], arange(32) - 4))"
    assert_computes(expected, line, x=x, ids=IDS)


def test_scalar_indices():
    x = numbered(5, 8)
    assert_computes(x[2], "gather(x, (bid(0) + 2, arange(8)))", x=x)
    assert_computes(x[3, 4], "gather(x, (3, gather(x, (0, 3))))", x=x)
    assert_computes(np.int32(-7), "gather(x, (5, 0), padding_value=-7)", x=x)
    found = computed((), "i4", "scatter(out, (), gather(x, ()))", x=np.array(9, np.int32))
    assert found == 9


def test_masks_and_padding_values():
    x = numbered(10, 8)
    expected = np.where(np.arange(8) % 3 > 0, taken(x, IDS[:, None], np.arange(8), padding=-1), -1)
    line = "gather(x, (rows, arange(8)), mask=arange(8) % 3 > 0, padding_value=-1)"
    assert_computes(expected, line, "rows = load(ids, (0,), (11,))[:, None]", x=x, ids=IDS)


@pytest.mark.parametrize(
    ("index", "width"),
    [
        ("n * 16 + i", 16),
        ("n * 2 + i", 8),
        ("(i + 32) % 48", 16),
        ("(i + 32) % 6", 8),
        ("(i + 1) % 48", 4),
        ("i // 8 * 16 + i % 8", 16),
        ("where(i < 16, i, i + 20)", 16),
        ("where(i < 17, i, i + 20)", 4),
        ("where(i <= 16, i, i + 20)", 4),
        ("where(i <= 15, i, i + 20)", 16),
        ("where(i > n * 4 - 1, i, i + 20)", 16),
        ("where(i > n * 4 + 1, i, i + 20)", 8),
        ("where(i >= n * 4 - 1, i, i + 20)", 4),
        ("(i >> 3) * 16 + (i & 7)", 16),
        ("(i >> 1) * 16 + i", 8),
        ("(i & 5) + 8", 8),
        ("(i & 12) + i", 16),
        ("(n << 5) | i", 16),
        ("i | 2", 8),
        ("i ^ 8", 16),
        ("i ^ 1", 4),
        ("i * (n - 2)", 4),
        ("i + i", 4),
        ("60 - i", 4),
        ("i - 8", 16),
        ("(i + 108).astype(i8)", 16),
        ("(i + 110).astype(i8)", 8),
        ("(i + 243).astype(u8)", 4),
    ],
)
def test_vectors_are_as_wide_as_is_true(index, width):
    names = {"i": np.arange(32), "n": 3, "where": np.where, "i8": "i1", "u8": "u1"}
    x, out = aligned(numbered(256)), aligned(np.zeros(32, np.int32))
    setup = "i = arange(32)", "n = load(x, (2,), ()).astype(i64)"
    kernel = kernel_of("x, out", *setup, f"store(out, (0,), gather(x, {index}))")
    kernel(x, out)
    assert_array_equal(out, taken(x, np.int64(eval(index, names))))
    assert max(read_widths(kernel, x, out)) == width


def test_an_unsound_proof_is_not_made():
    x, i = aligned(numbered(64)), np.arange(32)
    expected = x[(i % np.where(i < 16, 2, 4))[:, None] + np.arange(16)]
    setup = "i = arange(32)", "r = i % where(i < 16, 2, 4)"
    assert_computes(expected, "gather(x, r[:, None] + arange(16))", *setup, x=x)


def test_the_launch_is_asked_for_divisibility():
    line = "store(out, (0, 0), gather(x, (rows, (start + arange(64))[None, :])))"
    kernel, base = (
        kernel_of("x, ids, out, start", ROWS, line),
        aligned(numbered(10, 80, dtype="f2")),
    )
    odd_pitch = aligned(numbered(10, 84, dtype="f2"))[:, :80]
    cases = [(base, 24, 16), (base, 20, 8), (base[:, :78], 24, 16, 4), (base[:, 1:63], 8, 2)]
    realigned = base[:, 1:73], 8, 16
    for x, start, *widths in [*cases, (odd_pitch, 24, 8), realigned]:
        out = aligned(np.zeros((11, 64), "f2"))
        kernel(x, IDS, out, start)
        assert_array_equal(out, taken(x, IDS[:, None], start + np.arange(64)))
        assert read_widths(kernel, x, IDS, out, start) == set(widths)


@pytest.mark.parametrize("dtype", [bool, "i1", "f2", "f4", "c8"])
def test_an_edge_narrows_only_the_vectors_that_it_cuts(dtype):
    x, move = aligned((numbered(1003) % 7).astype(dtype)), "gather(x, i, mask=i < n)"
    lines = "i = bid(0) * 768 + arange(768)", f"scatter(out, i, {move}, mask=i <= m)"
    kernel = kernel_of("x, out, n, m", *lines, grid="2")
    for n, m in (1001, 2000), (2000, 770), (5, 8), (-1, 1):
        out, i = aligned(np.ones(1024, dtype)), np.arange(1024)
        kernel(x, out[:1021], n, m)
        assert_array_equal(out, np.where(i <= min(m, 1020), taken(x[: max(n, 0)], i, padding=1), 1))
        assert read_widths(kernel, x, out[:1021], n, m) == {16, x.itemsize}
        assert "st.global.v4.b32" in kernel.compile(x, out[:1021], n, m).ptx


@pytest.mark.parametrize("mask", ["(i >= n) & (i < n + 2)", "i != n", "(i < n) | (i > n + 1)"])
def test_a_mask_may_change_twice_in_a_vector(mask):
    x, out, i = aligned(numbered(63)), aligned(np.zeros(64, np.int32)), np.arange(64)
    kernel_of("x, out, n", "i = arange(64)", f"store(out, 0, gather(x, i, mask={mask}))")(x, out, 9)
    assert_array_equal(out, np.where(eval(mask, {"i": i, "n": 9}), taken(x, i), 0))


def test_threads_at_an_edge_keep_program_order():
    y, i = aligned(numbered(2045)), np.arange(2048)
    expected = taken(y, (i + 512) % 2048)[:2045]
    expected = taken(expected, (i + 512) % 2048)[:2045]
    loop = "for k in range(n):", "    scatter(y, i, gather(y, (i + 512) % 2048, padding_value=0))"
    kernel = kernel_of("y, n", "i = arange(2048)", *loop)
    kernel(y, 2)
    assert_array_equal(y, expected)
    assert "st.global.v4.b32" in kernel.compile(y, 2).ptx


@pytest.mark.parametrize(
    ("index", "cases"),
    [
        ("i * n", {1: 16, 2: 4, 0: 4, -1: 4}),
        ("i // n * 16 + i % n", {8: 16, 0: 4, -8: 4, 6: 8}),
        ("where((i >= 0) & (i <= n - 1), i, i + 4)", {12: 16, 13: 4}),
    ],
)
def test_the_launch_is_asked_about_strides_and_divisors(index, cases):
    x, out = aligned(numbered(256)), aligned(np.zeros(32, np.int32))
    kernel = kernel_of("x, out, n", "i = arange(32)", f"store(out, 0, gather(x, {index}))")
    for n, width in cases.items():
        kernel(x, out, n)
        with np.errstate(divide="ignore"):
            indices = eval(index, {"i": np.arange(32), "n": n, "where": np.where})
        assert_array_equal(out, taken(x, indices))
        assert read_widths(kernel, x, out, n) == {width}


def test_the_launch_is_asked_about_an_extent_that_is_a_shift():
    x, out, i = aligned(numbered(256)), aligned(np.zeros(64, np.int32)), np.arange(64)
    line = "store(out, 0, gather(x.reshape((-1, 2, 1 << n)), (i >> n, 1, i & (1 << n) - 1)))"
    kernel = kernel_of("x, out, n", "i = arange(64)", line)
    for n, width in {5: 16, 2: 16, 1: 8, 0: 4}.items():
        kernel(x, out, n)
        assert_array_equal(out, x.reshape(-1, 2, 1 << n)[i >> n, 1, i % (1 << n)])
        assert read_widths(kernel, x, out, n) == {width}
    assert kernel.compile(x, out, 2).plan.guards == kernel.compile(x, out, 5).plan.guards


def test_a_scatter_of_a_gather_stays_wide_round_a_loop():
    x, out = aligned(numbered(100)), aligned(np.zeros(128, np.int32))
    loop = "for k in range(n):", "    scatter(out, i, gather(x, i) + 1)", "    i += 32"
    kernel = kernel_of("x, out, n", "i = arange(128)", *loop)
    kernel(x, out, 3)
    assert_array_equal(out, np.pad(x + 1, (0, 28)))
    assert set(re.findall(r"st\.global\S*", kernel.compile(x, out, 3).ptx)) == {"st.global.v4.b32"}


@pytest.mark.parametrize(("step", "width"), [(32, 16), (33, 4)])
def test_indices_carried_round_a_loop(step, width):
    x, out = aligned(numbered(128)), aligned(np.zeros((3, 32), np.int32))
    loop = "for k in range(3):", "    store(out, (k, 0), gather(x, i)[None, :])", f"    i += {step}"
    kernel = kernel_of("x, out", "i = arange(32)", *loop)
    kernel(x, out)
    assert_array_equal(out, x[np.arange(3)[:, None] * step + np.arange(32)])
    assert read_widths(kernel, x, out) == {width}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [("", -1), (", mask=i != 0", -2), (", padding_value=0", 0), (", padding_value=5", 5)],
)
def test_lanes_that_are_not_read_are_absent(keywords, expected):
    line = f"max(gather(x, i{keywords}), axis=0)"
    assert_computes(np.int32(expected), line, "i = load(ids, 0, 12)", x=-numbered(10), ids=IDS)


@pytest.mark.parametrize("keywords", ["", ", padding_value=0", ", padding_value=5"])
def test_a_gather_through_an_absent_index_is_absent(keywords):
    x, ids = -numbered(10, 8), np.int32([4, 7, 2])
    line = f"max(2 * gather(x, (rows, arange(8)){keywords}), axis=0)"
    assert_computes(2 * x[2], line, ROWS, x=x, ids=ids)


def test_marks_of_several_indices_do_not_clash():
    x, ids = -numbered(10, 8), np.int32([4, 7, 2])
    line = "max(2 * gather(x, (rows, arange(12)), mask=rows + arange(12) != 2), axis=None)"
    assert_computes(2 * x[2, 1], line, ROWS, x=x, ids=ids)


def test_absent_lanes_are_not_scattered():
    values, order = -numbered(105), np.random.default_rng(0).permutation(128).astype(np.int32)
    for x, ids in (values, order), (-numbered(128), order[:105]):
        out, expected = np.full((2, 128), 7, np.int32)
        expected[order[:105]] = values
        kernel_of("x, ids, out", "scatter(out, load(ids, 0, 128), load(x, 0, 128))")(x, ids, out)
        assert_array_equal(out, expected)


def test_a_scatter_heeds_its_mask_and_bounds():
    out = Guarded((10,), np.int32)
    out.array[:] = 0
    line = "scatter(out, load(ids, 0, 11), 1, mask=arange(11) != 2)"
    kernel_of("ids, out", line)(IDS, out.array)
    assert_array_equal(out.result(), np.isin(np.arange(10), [1, 2, 3, 7, 9]))


def test_repeated_indices_are_no_race():
    lines = "for k in range(2):", "    scatter(out, arange(200) % 3, arange(200))"
    assert_array_equal(computed((3,), "i8", *lines, grid="3") % 3, [0, 1, 2])


def test_program_order():
    lines = "scatter(y, 4095 - i, i)", "t = gather(y, i)", "scatter(y, i * 5 % 4096, 0)"
    kernel = kernel_of("y, out", "i = arange(4096)", *lines, "store(out, 0, t)")
    y, out = np.ones((2, 4096), np.int64)
    kernel(y, out)
    assert_array_equal(out, np.arange(4096)[::-1])
    assert not y.any()
    assert kernel.compile(y, out).thread_ir.count("barrier") >= 2


def gathered_product():
    return kernel_of(
        "a: f16[R, K], ids: i32[M], b: f16[K, N], c: f32[M, N]",
        "rows = load(ids, (bid(0),), (64,))",
        "acc = zeros((64, 64), f32)",
        "for k in range(cdiv(K, 64)):",
        "    left = gather(a, (rows[:, None], (k * 64 + arange(64))[None, :]))",
        "    acc = mma(left, load(b, (k, 0), (64, 64)), acc)",
        "store(c, (bid(0), 0), acc)",
        grid="cdiv(M, 64)",
    )


def product_arguments(depth):
    random = np.random.default_rng(depth)
    a, b = (aligned(random.integers(-3, 4, s).astype("f2")) for s in ((50, depth), (depth, 56)))
    return a, random.integers(-2, 52, 70).astype("i4"), b, aligned(np.zeros((70, 56), "f4"))


@pytest.mark.parametrize("depth", [136, 75])
@pytest.mark.parametrize("arch", ARCHES)
def test_a_gathered_operand(arch, depth, monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", arch)
    a, ids, b, c = arguments = product_arguments(depth)
    gathered_product()(*arguments)
    assert_array_equal(c, taken(a, ids[:, None], np.arange(depth)).astype("f4") @ b.astype("f4"))


@pytest.mark.ptxas
@pytest.mark.parametrize("arch", ARCHES)
def test_a_gathered_operand_goes_through_a_ring(arch):
    compiled = gathered_product().compile(*product_arguments(136), arch=arch)
    assert "select" not in compiled.ir
    assert re.search(r"cp\.async\.cg.*, 16", compiled.ptx)
    assert not re.search(r"ld\.global\S*\.(v4\.b32|b16)", compiled.ptx)
    assert compiled.cubin


@pytest.mark.ptxas
@pytest.mark.parametrize("arch", ARCHES)
def test_gathers_and_scatters_assemble(arch):
    move = "scatter(out, (rows, arange(64)), gather(x, (rows, arange(64)), padding_value=1))"
    x = aligned(numbered(10, 48, dtype="f2"))
    compiled = kernel_of("x, ids, out", ROWS, move).compile(x, IDS, aligned(x), arch=arch)
    assert "st.global.v4.b32" in compiled.ptx
    assert compiled.cubin


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gather(x, arange(4))", "has 2 axes, but the indices have 1"),
        ("gather(x, (0, arange(4) / 2))", "must be an integer"),
        ("gather(x, (arange(3), arange(4)))", "do not broadcast"),
        ("gather(x, (0, arange(4)), mask=arange(4))", "mask must hold bools"),
        ("gather(x, (0, 0), mask=arange(4) < 2)", r"mask has shape \(4,\)"),
        ("gather(x, (0, 0), padding_value=0.5)", "would lose information"),
        ("scatter(x, (0, arange(4)), zeros((2, 4), i32))", r"value has shape \(2, 4\)"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(TileError, match=message) as caught:
        kernel_of("x", line)(numbered(4, 4))
    assert caught.value.span.line == 3
