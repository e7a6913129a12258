"""Accesses stay wide at any alignment, and touch nothing that they must not."""

import ctypes
import mmap

import numpy as np
import pytest

from example_support import BF16, example
from lowering.harness import kernel_of, window
from tensorcore.harness import use_arch
from tiling.arrays import Placed, global_accesses, launch_of

SIZES = [np.int8, BF16, np.float32, np.complex64]


@pytest.mark.parametrize("dtype", SIZES)
def test_add_at_every_offset_of_each_view(device, dtype):
    add, run = example("add"), 16 // np.dtype(dtype).itemsize
    for first in range(run):
        offsets, length = (first, 3 * first + 1, 5 * first + 3), 1100 + first
        a, b, c = (Placed((length,), dtype, at, seed=i) for i, at in enumerate(offsets))
        add(a.array, b.array, c.array, TILE=512)
        c.assert_equals(a.array + b.array)


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 3, 0), (1, 2, 3)])
def test_only_the_ends_of_a_misaligned_add_are_narrow(dtype, offsets):
    arrays = [Placed((9001,), dtype, offset).array for offset in offsets]
    ptx = example("add").compile(*arrays).ptx
    assert set(global_accesses(ptx, "ld")) == {"v4"}
    assert "v4" in global_accesses(ptx, "st")


@pytest.mark.parametrize(("dtype", "tile"), [(np.int8, 128), (BF16, 64), (np.float32, 96)])
@pytest.mark.parametrize("orders", ["FC", "CF"])
def test_misaligned_operands_that_lie_across_each_other_are_both_wide(device, dtype, tile, orders):
    a, b = (f"load({name}, (bid(0), bid(1)), ({tile}, {tile}))" for name in "ab")
    grid = f"cdiv(c.shape[0], {tile}), cdiv(c.shape[1], {tile})"
    add = kernel_of("a, b, c", f"store(c, (bid(0), bid(1)), {a} + {b})", grid=grid)
    x, y = (Placed((151, 301), dtype, 1, order=order, seed=i) for i, order in enumerate(orders))
    out = Placed((151, 301), dtype, 3)
    add(x.array, y.array, out.array)
    out.assert_equals(x.array + y.array)
    assert set(global_accesses(add.compile(x.array, y.array, out.array).ptx, "ld")) == {"v4"}


def test_a_pinned_layout_is_not_realigned():
    kernel = kernel_of("x, y", "store(y, (0,), load(x, (0,), (1024,), layout=(128, 8):(8, 1)))")
    ptx = kernel.compile(Placed((1024,), BF16, 1).array, Placed((1024,), BF16).array).ptx
    assert global_accesses(ptx, "ld") == ["b16"] * 8


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32])
@pytest.mark.parametrize(("gap", "offset"), [(0, 0), (3, 5), (11, 0)])
def test_windows_over_every_edge_of_rows_whose_alignment_changes(device, dtype, gap, offset):
    padding = (", padding_mode=PaddingMode.NEG_INF", -np.inf) if dtype is np.float16 else ("", 0)
    read = kernel_of(
        "x, y, i, j", f"store(y, (0, 0), load(x, offset=(i, j), shape=(6, 150){padding[0]}))"
    )
    write = kernel_of("x, y, i, j", "store(y, offset=(i, j), tile=load(x, (0, 0), (6, 150)))")
    x = Placed((7, 181), dtype, offset, gap).array
    for i, j in [(-2, -149), (0, -3), (1, 17), (3, 38), (0, 180), (0, 181), (2, -150), (7, 0)]:
        tile, present = window(x, (i, j), (6, 150), padding[1])
        out = Placed((6, 150), dtype, 2)
        read(x, out.array, i, j)
        out.assert_equals(tile)

        y, source = Placed((7, 181), dtype, offset, gap, seed=1), x[:6, :150]
        expected, (rows, columns) = y.array.copy(), np.nonzero(present)
        expected[rows + i, columns + j] = source[present]
        write(source, y.array, i, j)
        y.assert_equals(expected)


def test_rows_beyond_a_misaligned_array_hold_the_chosen_padding(device):
    x, y = Placed((5, 201), np.float32, 1).array, Placed((1, 201), np.float32)
    x -= 20
    tile = "load(x, (0, 0), (8, 256), padding_mode=PaddingMode.NEG_INF)"
    kernel_of("x, y", f"store(y, (0, 0), max({tile}, axis=0, keepdims=True))")(x, y.array)
    y.assert_equals(x.max(0, keepdims=True))


@pytest.mark.parametrize("length", [2048, 20000])
@pytest.mark.parametrize("origin", ["i", "max(i, 0)"])
@pytest.mark.parametrize("offset", [0, 1])
def test_an_origin_at_either_limit_of_an_index_stores_nothing(device, length, origin, offset):
    x, y = Placed((length,), np.int8).array, Placed((3,), np.int8, offset, seed=1)
    kernel = kernel_of("x, y, i", f"store(y, offset=({origin},), tile=load(x, (0,), ({length},)))")
    expected = y.array.copy()
    for i in (2**63 - 1, 2**63 - 16, *[-(2**63)] * (origin == "i")):
        kernel(x, y.array, i)
    y.assert_equals(expected)


def test_a_store_goes_without_shared_memory_if_too_little_is_left(device, monkeypatch):
    use_arch(monkeypatch, "sm_86")
    x, y = Placed((16000,), np.int32).array, Placed((16000,), np.int32, 1, seed=1)
    lines = [
        "hint warps = 8",
        "with threads():",
        "    own = cute.SmemAllocator().allocate_tensor(cute.Int32, cute.make_layout(20000))",
        "    own[cute.arch.thread_idx()[0]] = 7",
        "store(y, (0,), load(x, (0,), (16000,)))",
        "with threads():",
        "    cute.as_tensor(y)[cute.arch.thread_idx()[0]] = own[cute.arch.thread_idx()[0]]",
    ]
    kernel = kernel_of("x, y", *lines)
    assert launch_of(kernel, x, y.array, arch="sm_86").shared_bytes == 80000
    kernel(x, y.array)
    y.assert_equals(np.append(np.full(256, 7), x[256:]))


@pytest.mark.parametrize("length", [0, 1, 13, 700, 2047])
def test_loads_keep_to_the_pages_of_their_array(length, monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.int8)
    inner = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
    inner[:] = np.arange(len(inner)) % 50
    for outer in (pages, pages[-mmap.PAGESIZE :]):
        address = ctypes.c_void_p(outer.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    a, b, c = inner[1 : 1 + length], inner[len(inner) - length :], Placed((length,), np.int8, 3)
    example("add")(a, b, c.array)
    c.assert_equals(a + b)


def test_a_misaligned_update_in_place_keeps_program_order(device):
    lines = ["store(x, (0,), load(x, (0,), (999,)) + 1)"]
    lines += ["store(x, offset=(1,), tile=load(x, (0,), (999,)) * 2)"]
    x = Placed((1000,), np.int16, 3)
    expected = x.array.copy()
    expected[:999] += 1
    expected[1:] = expected[:999] * 2
    kernel_of("x", "for _ in range(1):", *(f"    {line}" for line in lines))(x.array)
    x.assert_equals(expected)


def test_interior_tiles_run_a_copy_with_no_tests_of_elements():
    total = "load(a, (bid(0),), (2048,)) + load(b, (bid(0),), (2048,))"
    kernel = kernel_of("a, b, c", f"store(c, (bid(0),), {total})", grid="cdiv(c.shape[0], 2048)")
    arrays = [Placed((9001,), BF16).array for _ in range(3)]
    arrays[0] = arrays[0][:-2]  # or no element past its end would be stored
    text = kernel.compile(*arrays).thread_ir
    interior = text.split("do:")[1]
    assert interior.count("= ld ") == 2
    assert not any(f"= {name} " in interior for name in ("lt", "le", "select"))


@pytest.mark.gpu
def test_more_than_four_billion_elements():
    torch = pytest.importorskip("torch")
    count = 65535 * 65539
    a, c = (torch.zeros(count + 16, dtype=torch.int8, device="cuda") for _ in range(2))
    a.random_(1, 50)
    example("add")(a[1 : count + 1], a[6 : count + 6], c[3 : count + 3])
    assert torch.equal(c[3 : count + 3], a[1 : count + 1] + a[6 : count + 6])
    assert not c[:3].any() and not c[count + 3 :].any()

    x, y = a[:count].view(65535, -1), c[:count].view(-1, 65535)
    example("transpose")(x, y)
    assert torch.equal(y, x.T)


def test_tiles_that_divide_their_arrays_have_no_tests_and_serve_no_other_launch(device):
    add = example("add")
    for length in (4096, 4104, 2048):
        a, b, c = (Placed((length,), BF16, seed=seed) for seed in range(3))
        add(a.array, b.array, c.array)
        c.assert_equals(a.array + b.array)
        assert ("setp" in add.compile(a.array, b.array, c.array).ptx) == (length == 4104)


ROW_INDICES = "(load(ids, 0, 12)[:, None], j + arange(150))"
IDS = np.array([6, 0, 7, 3, -1, 5, 1, 2**31 - 1, 4], np.int32)
"""Three are out of bounds, and the tile's last three are absent."""


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.complex64])
@pytest.mark.parametrize(("gap", "offset"), [(0, 0), (3, 5), (11, 1)])
def test_indexed_rows_over_every_edge_whose_alignment_changes(device, dtype, gap, offset):
    read = kernel_of("x, ids, y, j", f"store(y, (0, 0), gather(x, {ROW_INDICES}))")
    tile = "load(x, (0, 0), (12, 150), padding_mode=PaddingMode.ZERO)"
    write = kernel_of("x, ids, y, j", f"scatter(y, {ROW_INDICES}, {tile})")
    x, source = Placed((7, 181), dtype, offset, gap).array, Placed((12, 150), dtype, seed=2).array
    lanes = np.flatnonzero((IDS >= 0) & (IDS < 7))
    for j in [-150, -149, -3, 0, 17, 38, 180, 181]:
        rows, present = window(x, (0, j), (7, 150), 0)
        out, expected = Placed((12, 150), dtype, 2), np.zeros((12, 150), dtype)
        expected[lanes] = rows[IDS[lanes]]
        read(x, IDS, out.array, j)
        out.assert_equals(expected)

        y, columns = Placed((7, 181), dtype, offset, gap, seed=1), np.flatnonzero(present[0])
        expected = y.array.copy()
        expected[np.ix_(IDS[lanes], columns + j)] = source[np.ix_(lanes, columns)]
        write(source, IDS, y.array, j)
        y.assert_equals(expected)
    loads = global_accesses(read.compile(x, IDS, out.array, j).ptx, "ld")
    stores = global_accesses(write.compile(source, IDS, y.array, j).ptx, "st")
    assert ("v4" in loads, "v4" in stores) == (x.itemsize <= 2, x.itemsize <= 4)


def test_a_load_beside_a_gather_of_odd_rows_is_wide_too(device):
    rows = "gather(x, (load(ids, 0, 12)[:, None], arange(200)))"
    kernel = kernel_of("x, ids, r, y", f"store(y, (0, 0), {rows} + load(r, (0, 0), (12, 200)))")
    x, r, y = (Placed((12, 191), BF16, offset, seed=offset) for offset in range(3))
    arrays = x.array, np.arange(12, dtype=np.int32)[::-1].copy(), r.array, y.array
    kernel(*arrays)
    y.assert_equals(x.array[::-1] + r.array)
    assert set(global_accesses(kernel.compile(*arrays).ptx, "ld")) == {"v4", "b32"}


@pytest.mark.parametrize("mask", ["rows % 3 != 1", "columns % 3 != 1", "columns < 77"])
def test_masked_lanes_of_odd_rows_are_neither_read_nor_written(device, mask):
    kernel = kernel_of(
        "x, y, z",
        "rows, columns = (5 * arange(8) % 8)[:, None], arange(136)[None]",
        f"store(y, (0, 0), gather(x, (rows, columns), mask={mask}, padding_value=9))",
        f"scatter(z, (rows, columns), 9, mask={mask})",
    )
    x, y, z = (Placed((8, 131), np.int16, offset, seed=offset) for offset in (1, 2, 3))
    order, before = 5 * np.arange(8) % 8, z.array.copy()
    on = eval(mask, {"rows": np.arange(8)[:, None], "columns": np.arange(131)})
    kernel(x.array, y.array, z.array)
    y.assert_equals(np.where(on, x.array, 9)[order])
    z.assert_equals(np.where(on, 9, before))


def test_odd_rows_that_are_scattered_twice_keep_program_order(device):
    kernel = kernel_of(
        "ids, y",
        "for turn in range(ids.shape[0]):",
        "    rows = load(ids, (turn, 0), (1, 16)).reshape(16, 1)",
        "    scatter(y, (rows, arange(256)), gather(y, (rows, arange(256))) * 2 + turn)",
    )
    ids = np.random.default_rng(0).permuted(np.tile(np.arange(16, dtype=np.int32), (3, 1)), axis=1)
    y = Placed((16, 251), np.int16, 1)
    expected = y.array * 8 + 4
    kernel(ids, y.array)
    y.assert_equals(expected)


def test_a_row_that_is_scattered_to_twice_takes_each_element_from_one_of_them(device):
    kernel = kernel_of(
        "x, y", "scatter(y, ((arange(8) // 2)[:, None], arange(128)), load(x, (0, 0), (8, 128)))"
    )
    x, y = Placed((8, 127), np.float32).array, Placed((4, 127), np.float32, 1)
    kernel(x, y.array)
    y.assert_equals(np.where(y.array == x[::2], x[::2], x[1::2]))


@pytest.mark.parametrize("writes", ["store(y, (0, c), total)", "scatter(y, at, total)"])
@pytest.mark.parametrize(
    "tile",
    ["load(x, (0, c), (16, 128), padding_mode=PaddingMode.ZERO)", "gather(x, at, padding_value=0)"],
)
def test_padding_that_a_later_iteration_stores_is_zero(device, tile, writes):
    kernel = kernel_of(
        "x, y",
        "total, count = zeros((16, 128), f16), cdiv(x.shape[1], 128)",
        "for turn in range(count):",
        "    c = count - 1 - turn",
        "    at = 15 - arange(16)[:, None], c * 128 + arange(128)",
        f"    total += {tile}",
        f"    {writes}",
    )
    x, y = Placed((16, 181), np.float16).array, Placed((16, 181), np.float16)
    expected = x.copy()
    expected[:, :53] += x[:, 128:]
    kernel(x, y.array)
    y.assert_equals(expected[:: 1 if ("gather" in tile) == ("scatter" in writes) else -1])


def test_padding_to_words_does_not_take_a_gather_over_its_limit(device):
    rows = "gather(x, (95 - arange(96)[:, None], arange(137)))"
    kernel = kernel_of("x, y", "hint warps = 1", f"store(y, (0, 0), {rows})")
    x, y = Placed((96, 137), np.int8, 1).array, Placed((96, 137), np.int8)
    kernel(x, y.array)
    y.assert_equals(x[::-1])
