"""What the cost model chooses, and what that compiles to."""

import random

import numpy as np
import pytest

from gemm.problems import BF16, E4M3
from tilec.backend.ptxas import assemble
from tilec.op import Gemm, planner
from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.dtypes import dtype_name


@pytest.fixture(autouse=True)
def for_an_h100(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    monkeypatch.setenv("TILEC_ARCH", "sm_90a")


def planned(m, n, k, dtype=BF16, out=None, b_order="C", batch=1, **options):
    """On arrays that have no memory."""
    shapes = {"A": (m, k), "B": (k, n), "D": (m, n)}
    arrays = {
        name: ArrayInfo(
            ord(name) << 40,
            dtype_name(out or dtype if name == "D" else dtype),
            (batch, rows, columns),
            (rows * columns, *((1, k) if name == "B" and b_order == "F" else (columns, 1))),
        )
        for name, (rows, columns) in shapes.items()
    }
    return planner.plan(Gemm(**options)._settings, arrays)


def kernels(*problem, **options):
    return [step.kernel for step in planned(*problem, **options).steps.steps]


@pytest.mark.parametrize("b_order", ["C", "F"])
def test_a_thousand_shapes_need_fewer_than_forty_kernels(b_order):
    rng, needed = random.Random(0), set()
    for _ in range(1000):
        grain = rng.choice([1, 8, 64])
        m, n, k = (max(round(2 ** rng.uniform(1, 15) / grain), 1) * grain for _ in range(3))
        steps = planned(m, n, k, b_order=b_order).steps.steps
        needed |= {(step.kernel, frozenset(step.constants.items())) for step in steps}
    assert 20 < len(needed) < 40


def test_a_small_result_with_a_long_k_is_split():
    (schedule,) = planned(256, 256, 65536).steps.schedules
    rows, columns, _ = schedule.tile.threadblock_shape
    assert 64 <= schedule.span // schedule.share * (256 // rows) * (256 // columns) <= 132


@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (16, 8192, 8192), (128, 8192, 8192)])
def test_most_multiprocessors_get_work(shape):
    (schedule,) = planned(*shape).steps.schedules
    rows, columns, _ = schedule.tile.threadblock_shape
    ways = schedule.span // schedule.share if schedule.share else 1
    assert 80 < -(-shape[0] // rows) * -(-shape[1] // columns) * ways <= 132


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 1, 6), (10, 2, 2)])
def test_a_long_batch_keeps_no_sums_in_scratch_memory(shape, dtype):
    assert "multiply_shares" not in kernels(*shape, dtype, batch=10**6)


def test_odd_factors_are_repacked_only_if_that_pays():
    assert kernels(4096, 4096, 4096) == ["multiply"]
    assert kernels(4095, 4095, 4095) == ["repack", "repack", "multiply"]
    assert kernels(4096, 50257, 768) == ["repack", "multiply"]
    assert kernels(4, 50257, 768) == kernels(33, 33, 33) == ["multiply"]


def test_f32_is_split_only_where_the_tensor_cores_pay():
    split = ["split", "split", "multiply", "multiply"]
    assert kernels(4096, 4096, 4096, np.float32) == split
    assert "split" not in kernels(1, 4096, 4096, np.float32)
    assert "split" not in kernels(4096, 4096, 4096, np.float32, split_f32=False)


def test_f32_is_not_split_if_the_parts_would_crowd_the_memory():
    assert "split" not in kernels(4096, 4096, 200_000, np.float32)


def test_rows_that_straddle_sectors_are_repacked_only_if_they_are_read_often():
    assert kernels(304, 3424, 23288)[0] == "repack"
    assert "repack" not in kernels(16, 8192, 4104, b_order="F")


@pytest.mark.ptxas
@pytest.mark.parametrize(
    ("shape", "dtype", "out"),
    [
        ((4096, 4096, 4096), BF16, BF16),
        ((16, 8192, 8192), BF16, BF16),
        ((256, 256, 65536), BF16, BF16),
        ((4095, 4095, 4095), BF16, BF16),
        ((4096, 4096, 4096), E4M3, BF16),
        ((4096, 4096, 4096), np.float32, np.float32),
    ],
)
def test_the_chosen_kernels_use_tma_and_wgmma_and_do_not_spill(shape, dtype, out):
    codes = planned(*shape, dtype, out, "F").compiled().codes
    assert any("wgmma" in code.ptx and "cp.async.bulk.tensor" in code.ptx for code in codes)
    assert [assemble(code.ptx, code.target).spilled_bytes for code in codes] == [0] * len(codes)


@pytest.mark.ptxas
def test_a_multiprocessor_holds_two_blocks_of_a_large_f64_product():
    (code,) = planned(4096, 4096, 4096, np.float64).compiled().codes
    launch = code.plan.launches[0]
    assert 2 * launch.shared_bytes < code.target.shared_bytes
    assert 2 * launch.threads * assemble(code.ptx, code.target).registers <= 1 << 16


def test_small_tiles_do_not_take_several_waves_over_factors_that_outgrow_the_cache():
    (schedule,) = planned(1685, 3584, 18944, b_order="F").steps.schedules
    rows, columns, _ = schedule.tile.threadblock_shape
    assert rows * columns > 144 * 128


def test_clusters_share_loads_even_if_c_is_d():
    a, d = (np.empty((4096, 4096), BF16) for _ in range(2))
    assert "multicast" in Gemm(a, a, d, d, beta=1).compile().ptx
