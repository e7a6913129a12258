"""Blocks are merged, overlapped and split only where no result can tell."""

import itertools

import numpy as np
import pytest

from example_support import BF16, example, script
from lowering.harness import kernel_of
from tensorcore.harness import use_arch
from tilec import TileError
from tilec.isa.memory import Buffer
from tilec.passes.tiling import axes
from tilec.sim.machine import Machine
from tiling.arrays import Placed, global_accesses, launch_of

ROW = "row = load(x, (bid(0), 0), (1, x.shape[1]))"


def row_kernel(length, *lines, grid="x.shape[0]"):
    return kernel_of("x, y", ROW.replace("x.shape[1]", str(length)), *lines, grid=grid)


def softmax(x):
    e = np.exp(x.astype(np.float64))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("offset", "gap"), [(0, 0), (3, 0), (1, 5)])
@pytest.mark.parametrize("shape", [(301, 33), (70, 127), (35, 1001)])
def test_softmax_of_short_rows(device, shape, offset, gap, order):
    x, y = (Placed(shape, BF16, at, gap, order) for at in (offset, 2 * offset))
    example("softmax")(x.array, y.array)
    y.assert_equals(softmax(x.array), rtol=2**-8)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("length", [33, 127, 200])
def test_short_rows_share_a_block_and_move_in_words(length, order):
    x, y = (Placed((512, length), BF16, order=order).array for _ in range(2))
    compiled = example("softmax").compile(x, y)
    assert set(global_accesses(compiled.ptx, "ld") + global_accesses(compiled.ptx, "st")) == {"v4"}


def test_a_small_launch_keeps_its_blocks(monkeypatch):
    monkeypatch.setattr(axes, "MANY_BLOCKS", 1024)
    few, many = (np.zeros((rows, 33), BF16) for rows in (100, 100_000))
    assert launch_of(example("softmax"), few, few.copy()).shared_bytes == 0
    assert launch_of(example("softmax"), many, many.copy()).shared_bytes > 0


def test_merging_does_not_lift_the_limit_on_blocks():
    x, y = (Placed((64, 2), np.int8).array for _ in range(2))
    kernel = kernel_of("x, y, n", "store(y, (bid(0), 0), load(x, (bid(0), 0), (1, 2)))", grid="n")
    with pytest.raises(TileError, match="the grid has over"):
        kernel.compile(x, y, 2**32)


ROW_RESULTS = {
    "row - max(row) + bid(0).astype(i32)": lambda x, i: x - x.max(1, keepdims=True) + i,
    "cumsum(row, axis=1)[:, ::-1]": lambda x, i: x.cumsum(1)[:, ::-1],
    "sort(row, axis=1)": lambda x, i: np.sort(x, 1),
    "row + gather(x, (bid(0), argmin(row)))": lambda x, i: x + x.min(1, keepdims=True),
    "row * load(x, (0, 0), (1, 33))": lambda x, i: x * x[0],
    "row + load(x, (bid(0) // 2, 0), (1, 33))": lambda x, i: x + x[i[:, 0] // 2],
    "row if bid(0) % 3 else -row": lambda x, i: np.where(i % 3, x, -x),
    "full((1, 33), num_blocks(0), i32)": lambda x, i: x * 0 + 150,
}


@pytest.mark.parametrize("expression", ROW_RESULTS)
def test_merged_blocks_do_what_each_would_and_no_more(device, expression):
    x, y = Placed((200, 33), np.int32), Placed((200, 33), np.int32, seed=1)
    expected = y.array.copy()
    expected[:150] = ROW_RESULTS[expression](x.array, np.arange(200)[:, None])[:150]
    row_kernel(33, f"store(y, (bid(0), 0), {expression})", grid="150")(x.array, y.array)
    y.assert_equals(expected)


@pytest.mark.parametrize("extra", ["0", "arange(24, dtype=i32)", "max(t)"])
def test_small_tiles_grow_only_if_no_lane_knows_its_place(device, extra):
    x, y = Placed((24 * 400,), np.int32, 1), Placed((24 * 400,), np.int32, 2, seed=1)
    tiles, expected = x.array.reshape(-1, 24), y.array.copy()
    added = {"0": 0, "max(t)": tiles.max(1, keepdims=True)}.get(extra, np.arange(24))
    expected[: 24 * 300] = (tiles + added)[:300].ravel()
    lines = "t = load(x, (bid(0),), (24,))", f"store(y, (bid(0),), t + {extra})"
    kernel_of("x, y", *lines, grid="300")(x.array, y.array)
    y.assert_equals(expected)


@pytest.mark.parametrize("dtype", [np.int8, BF16, np.float32, np.complex128])
@pytest.mark.parametrize(("shape", "offset"), [((301, 135), 0), ((264, 9), 0), ((129, 70), 3)])
def test_transpose_writes_each_sector_of_a_row_from_one_block(
    device, dtype, shape, offset, monkeypatch
):
    x, y = Placed(shape, dtype, offset), Placed(shape[::-1], dtype, offset, gap=32, seed=1)
    writers, store = {}, Machine.store

    def watched(machine, op, addresses, enabled, data):
        if not isinstance(op.attrs["memory"], Buffer):
            threads, places = machine.lanes(enabled, addresses)
            blocks = threads // machine.batch.threads + machine.batch.blocks.start
            for sector, block in zip((places // 32).tolist(), blocks.tolist(), strict=True):
                assert writers.setdefault(sector, block) == block
        store(machine, op, addresses, enabled, data)

    monkeypatch.setattr(Machine, "store", watched)
    example("transpose")(x.array, y.array, TILE=32)
    y.assert_equals(x.array.T)


def test_overlapping_tiles_stop_where_the_grid_does(device):
    x, y = Placed((301, 40), BF16), Placed((40, 301), BF16, seed=1)
    expected = y.array.copy()
    expected[:, :192] = x.array.T[:, :192]
    line = "store(y, (0, bid(0)), transpose(load(x, (bid(0), 0), (64, 64))))"
    kernel_of("x, y", line, grid="3")(x.array, y.array)
    y.assert_equals(expected)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3)), (3, 1, 0, 2), (1, 0, 2, 3)])
def test_permute(device, order):
    shape = (3, 131, 5, 67)[-len(order) :]
    x, y = Placed(shape, BF16, 1), Placed([shape[a] for a in order], BF16, seed=1)
    script("permute")["permute"](x.array, y.array, order)
    y.assert_equals(x.array.transpose(order))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(("length", "offset"), [(32768, 0), (20011, 3)])
def test_softmax_of_long_rows(device, length, offset, arch, monkeypatch):
    use_arch(monkeypatch, arch)
    x, y = (Placed((2, length), BF16, at) for at in (offset, 0))
    example("softmax")(x.array, y.array)
    y.assert_equals(softmax(x.array), rtol=2**-8)
    launch = launch_of(example("softmax"), x.array, y.array, arch=arch)
    assert (launch.cluster > 1) == (arch == "sm_90a")


def test_a_cluster_reads_a_long_row_once_and_may_write_it_in_place(device):
    x = Placed((2, 262144), BF16)
    expected, compiled = softmax(x.array), example("softmax").compile(x.array, x.array)
    (launch,) = compiled.plan.launches
    assert launch.cluster > 1
    assert len(global_accesses(compiled.ptx, "ld")) * 8 * launch.threads * launch.cluster == 262144
    example("softmax")(x.array, x.array)
    x.assert_equals(expected, rtol=2**-8)


def test_code_for_an_update_in_place_is_not_reused_for_a_shifted_one(device):
    kernel = kernel_of("x, y", "store(y, (0,), load(x, (0,), (20000,)) + 1)")
    for shift in (0, 4):
        whole = Placed((20004,), np.int32)
        expected = whole.array.copy()
        expected[shift:][:20000] = expected[:20000] + 1
        kernel(whole.array[:20000], whole.array[shift:][:20000])
        whole.assert_equals(expected)


LONG_RESULTS = {
    "argmax(row)": lambda x: x.argmax(1),
    "argmin(row + 20 * (arange(20011) < 19000))": lambda x: x[:, 19000:].argmin(1) + 19000,
    "max(row.astype(i8) - 9) + max(row == 99)": lambda x: x.max(1) - 9,
    "sum(row.astype(i64) + 1)": lambda x: (x + 1).sum(1),
    "sum(complex(row.astype(f64), 1.0)).imag.astype(i32)": lambda x: x[:, 0] * 0 + 20011,
    "sum(row) if bid(0) else min(row)": lambda x: np.array([x[0].min(), x[1].sum()]),
    "max(cumsum(row, axis=1))": lambda x: x.cumsum(1).max(1),
}


@pytest.mark.parametrize("expression", LONG_RESULTS)
def test_reductions_over_a_cluster(device, expression):
    x, y = Placed((2, 20011), np.int32, 1), Placed((2,), np.int64)
    row_kernel(20011, f"store(y, (bid(0),), {expression})")(x.array, y.array)
    y.assert_equals(LONG_RESULTS[expression](x.array))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_huge_elementwise_tile_needs_no_cluster(device, arch, monkeypatch):
    use_arch(monkeypatch, arch)
    x, y = Placed((4, 65000), np.int32), Placed((4, 65000), np.int32, seed=1)
    kernel = kernel_of("x, y", "store(y, (0, 0), load(x, (0, 0), (4, 65536)) + 1)")
    kernel(x.array, y.array)
    y.assert_equals(x.array + 1)
    launch = launch_of(kernel, x.array, y.array, arch=arch)
    assert launch.cluster == 1 and launch.threads <= 256


def test_a_tile_stays_whole_if_its_parts_would_race(device):
    x = Placed((20001,), np.int32)
    expected = np.append(x.array[:1], x.array[:-1])
    kernel_of("x", "store(x, offset=(1,), tile=load(x, (0,), (20000,)))")(x.array)
    x.assert_equals(expected)


@pytest.mark.parametrize(("width", "fastest"), [(1024, 0), (1001, 1)])
def test_a_lookup_keeps_its_order_unless_neighbours_along_a_row_share_sectors(width, fastest):
    lines = "words = load(ids, (bid(0),), (16,))", "columns = bid(1) * 256 + arange(256)"
    lines += ("store(out, (bid(0), bid(1)), gather(table, (words[:, None], columns)))",)
    kernel = kernel_of("table, ids, out", *lines, grid="out.shape[0] // 16, out.shape[1] // 256")
    table, out = np.zeros((9, width), BF16), np.zeros((1600, width), BF16)
    text = kernel.compile(table, np.zeros(1600, np.int32), out).thread_ir
    assert f"%blocks{fastest}.factor" in text


@pytest.mark.parametrize(("length", "flattened"), [(65, False), (33, True)])
def test_rows_to_transpose_are_joined_only_if_too_short_to_realign(device, length, flattened):
    line = f"store(y, (0, bid(0)), transpose(load(x, (bid(0), 0), (128, {length}))))"
    kernel = kernel_of("x, y", line, grid="cdiv(x.shape[0], 128)")
    x, y = Placed((301, length), BF16, 1).array, Placed((length, 301), BF16, seed=1)
    kernel(x, y.array)
    y.assert_equals(x.T)
    told = " ".join(str(kernel.compile(x, y.array).explain()).split())
    assert ("one long row" in told, "whole sectors" in told) == (flattened, not flattened)


def test_storing_one_number_for_each_row_is_no_transposition():
    lines = "rows = load(x, (bid(0), 0), (16, 137))", "store(y, (bid(0),), sum(rows, axis=1))"
    kernel = kernel_of("x, y", *lines, grid="cdiv(x.shape[0], 16)")
    compiled = kernel.compile(np.zeros((1600, 137), BF16), np.zeros(1600, BF16))
    assert "one long row" in " ".join(str(compiled.explain()).split())


@pytest.mark.parametrize("total", ["{x} + {r}", "{r} + {x}"])
def test_a_transposition_with_a_residual_follows_its_stores(device, total):
    x, r = "transpose(load(x, (j, i), (64, 64)))", "load(r, (i, j), (64, 64))"
    lines = "i, j = bid(0), bid(1)", f"store(y, (i, j), {total.format(x=x, r=r)})"
    kernel = kernel_of("x, r, y", *lines, grid="cdiv(y.shape[0], 64), cdiv(y.shape[1], 64)")
    x, r, y = (Placed(shape, BF16, 1, seed=shape[0]) for shape in [(131, 201), *[(201, 131)] * 2])
    kernel(x.array, r.array, y.array)
    y.assert_equals(x.array.T + r.array)
    assert "%blocks1.factor" in kernel.compile(x.array, r.array, y.array).thread_ir


@pytest.mark.parametrize("dtype", [np.int8, BF16, np.float32, np.complex128])
@pytest.mark.parametrize(
    "shape", [(75, 7, 45), (63, 9, 131), (255, 3, 17), (301, 2, 70), (530, 2, 7)]
)
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_permute_into_short_rows(device, dtype, shape, order):
    x, y = Placed(shape, dtype, 1), Placed([shape[a] for a in order], dtype, 3, seed=1)
    script("permute")["permute"](x.array, y.array, order)
    y.assert_equals(x.array.transpose(order))


def test_rows_are_flattened_only_for_launches_that_start_at_their_first_column(device):
    place = "(bid(0), 0, bid(1) + skip)"
    line = f"store(y, {place}, load(x, {place}, (32, 4, 63)))"
    kernel = kernel_of("x, y, skip", line, grid="cdiv(y.shape[0], 32), 1")
    x = Placed((70, 4, 63), BF16, 1, order="F").array
    for skip in (0, 1, -1, 0):
        y = Placed((70, 5, 63), BF16, 3, seed=1)
        expected = y.array.copy()
        expected[:, :4] = expected[:, :4] if skip else x
        kernel(x, y.array, skip)
        y.assert_equals(expected)
    compiled = kernel.compile(x, y.array, 0)
    assert "v4" in global_accesses(compiled.ptx, "st")
    assert compiled.ptx.count("bar.sync") == 1, "they pass through shared memory once"


def test_permute_refuses_an_output_that_it_would_not_fill():
    permute, x = script("permute")["permute"], np.ones((2, 3, 4))
    with pytest.raises(ValueError, match="contiguous"):
        permute(x, np.zeros((4, 2, 6))[..., :3], (2, 0, 1))
    with pytest.raises(ValueError, match="shape"):
        permute(x, np.zeros((4, 3, 2)), (2, 0, 1))
