"""The plain loop, for each kind of dtype, shape, operand, result and hint."""

import itertools

import pytest

from tensorcore.harness import STORAGES, check_loop, use_arch
from tilec.sim import shuffled

ORDERS = ["rows", "columns"]


@pytest.mark.parametrize("dtype", ["bf16", "tf32", "i8", "u8", "f64", "f32", "i16", "i32", "i64"])
def test_dtypes(arch, dtype):
    ptx = check_loop(tile=(64, 48, 32), size=(70, 50, 80), dtype=dtype).ptx
    assert ("mma" in ptx) == (dtype in ("bf16", "tf32", "i8", "u8", "f64"))


@pytest.mark.parametrize("target", ["sm_90a", "sm_89"])
@pytest.mark.parametrize(
    ("dtype", "other"), [("f8e4m3", "f8e4m3"), ("f8e5m2", "f8e4m3"), ("u8", "i8"), ("i8", "u8")]
)
def test_pairs_of_byte_types(device, monkeypatch, target, dtype, other):
    use_arch(monkeypatch, target)
    check_loop(dtype=dtype, other=other, storages=("rows", "columns", "rows"))


@pytest.mark.parametrize("dtype", ["f16", "i8"])
@pytest.mark.parametrize(("a", "b"), list(itertools.product(ORDERS, ORDERS)))
def test_operand_orders(arch, dtype, a, b):
    check_loop(size=(100, 60, 104), dtype=dtype, storages=(a, b, "rows"))


@pytest.mark.parametrize("storage", STORAGES[2:])
@pytest.mark.parametrize("position", range(3))
def test_arrays_that_tma_cannot_take(arch, position, storage):
    storages = ["rows"] * 3
    storages[position] = storage
    check_loop(size=(100, 60, 104), storages=storages)


@pytest.mark.parametrize("computed", ["a", "b", "ab"])
@pytest.mark.parametrize("dtype", ["f16", "i8"])
def test_operands_from_registers(arch, dtype, computed):
    check_loop(dtype=dtype, computed=computed)


@pytest.mark.parametrize(
    "tile",
    [
        (96, 96, 96),
        (192, 192, 32),
        (208, 64, 48),
        (64, 208, 16),
        (64, 264, 32),
        (264, 40, 32),
        (16, 8, 16),
        (1, 24, 32),
        (24, 1, 32),
        (3, 5, 7),
        (1, 1, 1),
    ],
    ids=str,
)
def test_extents(arch, tile):
    m, n, k = tile
    check_loop(tile=tile, size=(m + 1, n + 8, 2 * k + 3))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("out", ["f16", "f32"])
@pytest.mark.parametrize("size", [(136, 72, 40), (131, 67, 40)], ids=str)
def test_results(arch, size, out, order):
    check_loop(size=size, out=out, storages=("rows", "rows", order))


def test_a_narrow_accumulator(arch):
    check_loop(acc="f16")


@pytest.mark.parametrize(
    ("hint", "value"),
    [("warps", n) for n in (1, 3, 12, 32)]
    + [("stages", 2), ("stages", 8), ("cluster", 1), ("occupancy", 2)],
)
def test_hints(arch, hint, value):
    check_loop(tile=(64, 64, 32), size=(70, 64, 300), **{hint: value})


def test_more_blocks_than_run_at_once(arch):
    with shuffled(0):
        check_loop(tile=(64, 16, 16), size=(17 * 64 - 5, 17 * 16, 24))


@pytest.mark.parametrize("size", [(64, 128, 72), (192, 64, 72), (300, 130, 200), (60, 320, 8)])
def test_clusters_on_odd_grids(device, monkeypatch, size):
    use_arch(monkeypatch, "sm_90a")
    with shuffled(1):
        compiled = check_loop(tile=(64, 64, 32), size=size, cluster=2, stages=2)
    assert compiled.plan.launches[0].cluster == 2
