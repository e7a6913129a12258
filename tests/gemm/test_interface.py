"""CUTLASS's interface, and what it refuses."""

import copy
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import tilec
from gemm.problems import (
    BF16,
    E4M3,
    E5M2,
    assert_holds,
    integers,
    plan_for_a_small_gpu,
    stored,
    wide,
)
from tilec import DataType, LayoutType, TileDescription, TileError, epilogue
from tilec.op import Gemm, GroupedGemm

SHIFT = 1.0


def operands(m=24, n=40, k=32, dtype=np.float16, out=None, storage="rows"):
    rng, shapes = np.random.default_rng(0), ((m, k), (k, n), (m, n), (m, n))
    dtypes = dtype, dtype, out or dtype, out or dtype
    return [stored(integers(rng, *pair), storage) for pair in zip(shapes, dtypes, strict=True)]


def test_a_plan_made_from_arrays_runs_on_them(device):
    a, b, c, d = operands()
    plan = Gemm(A=a, B=b, C=c, D=d, alpha=2.0, beta=-1.0)
    assert plan.run().D is d
    assert_holds(d, 2 * wide(a) @ wide(b) - c)
    plan.run(alpha=1, beta=0, sync=False).sync()
    assert_holds(d, wide(a) @ wide(b))


def test_a_plan_made_from_types_compiles_without_arrays(device, capsys):
    plan = Gemm(
        element_A=DataType.f16,
        element_B=np.float16,
        element_C=tilec.f32,
        element_D=DataType.f32,
        element_accumulator=DataType.f32,
        layout=LayoutType.RowMajor,
    )
    assert plan.plan().ptx is None
    assert ".entry" in plan.compile().ptx
    a, b, c, d = operands(out=np.float32)
    plan.run(a, b, c, d, print_module=True)
    assert_holds(d, wide(a) @ wide(b))
    assert ".entry tile_multiply" in capsys.readouterr().out


def test_column_major(device):
    a, b, c, d = operands(dtype=np.float32, storage="columns")
    layouts = dict.fromkeys(("layout_A", "layout_B", "layout_C"), LayoutType.ColumnMajor)
    Gemm(element=np.float32, **layouts).run(a, b, c, d, beta=1)
    assert_holds(d, wide(a) @ wide(b) + c)


def shifted(x, scale):
    return scale * x + SHIFT


ACTIVATIONS = {
    epilogue.identity: lambda x: x,
    epilogue.relu: lambda x: np.maximum(x, 0),
    epilogue.gelu: lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    epilogue.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    epilogue.tanh: np.tanh,
    epilogue.silu: lambda x: x / (1 + np.exp(-x)),
    epilogue.hardswish: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    epilogue.leaky_relu: lambda x: np.where(x < 0, 0.01 * x, x),
    (epilogue.leaky_relu, 0.25): lambda x: np.where(x < 0, 0.25 * x, x),
    "relu": lambda x: np.maximum(x, 0),
    (tilec.function(shifted), 3): lambda x: 3 * x + 1,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(device, activation):
    a, b, c, d = operands(out=np.float32)
    plan = Gemm(a, b, c, d, alpha=0.25, beta=1)
    plan.activation = activation
    plan.run()
    expected = ACTIVATIONS[activation](wide(a) @ wide(b) / 4 + c)
    np.testing.assert_allclose(d, expected, rtol=1e-6, atol=2e-6)


def test_an_activation_sees_a_changed_global(device, monkeypatch):
    a, b, _, d = operands()
    plan = Gemm(a, b, None, d)
    plan.activation = shifted, 1
    plan.run()
    monkeypatch.setitem(globals(), "SHIFT", 5.0)
    plan.run()
    assert_holds(d, wide(a) @ wide(b) + 5)


def test_an_activations_arguments_are_as_they_were_when_it_was_set(device):
    a, b, _, d = operands()
    plan, factors = Gemm(a, b, None, d), [2]
    plan.activation = lambda x, factors: factors[0] * x, factors
    factors[0] = 3
    assert_holds(plan.run().D, 2 * wide(a) @ wide(b))


def test_hardswish_keeps_a_large_number(device):
    a, b, c, d = operands(k=0, out=np.float32)
    plan, c[...] = Gemm(a, b, c, d, beta=1), np.geomspace(3, 3e38, c.shape[1])
    plan.activation = epilogue.hardswish
    assert_holds(plan.run().D, c)


def test_c_is_not_read_if_beta_is_zero(device):
    eye, d = np.eye(16, dtype=np.float16), np.empty((16, 16), np.float16)
    Gemm(eye, eye, np.full_like(d, np.nan), d).run()
    assert_holds(d, eye)
    d[...] = np.nan
    Gemm(eye, eye, d, d).run()
    assert_holds(d, eye)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_with_no_k_it_is_the_activation_of_beta_c(device, dtype):
    a, b, c, d = operands(k=0, dtype=dtype)
    plan = Gemm(a, b, c, d, beta=2)
    plan.activation = epilogue.relu
    plan.run()
    assert_holds(d, np.maximum(2 * wide(c), 0))


@pytest.mark.parametrize("factor", ["alpha", "scale_A", "scale_B", "grouped"])
def test_a_sum_of_no_terms_is_zero_whatever_scales_it(device, factor):
    a, c = np.empty((8, 0), np.float32), np.full((8, 8), 3, np.float32)
    d, given = np.empty_like(c), np.inf if factor == "alpha" else np.full(8, np.nan, np.float32)
    if factor == "grouped":
        tilec.op.GroupedGemm([a], [a.T], [c], [d], alpha=np.inf, beta=2).run()
    else:
        Gemm(a, a.T, c, d, beta=2).run(**{factor: given})
    assert_holds(d, 2 * wide(c))


def test_an_empty_d_launches_nothing(device):
    assert Gemm(*operands(m=0)).run().D.size == 0


def test_a_factor_may_be_a_broadcast_view(device):
    ones, d = np.ones((64, 64), np.float16), np.empty((64, 64), np.float16)
    Gemm().run(np.broadcast_to(np.float16(1), (64, 64)), ones, None, d)
    assert_holds(d, 64 * ones)


def test_f16_is_summed_in_f32_unless_asked_otherwise(device):
    a, b = np.ones((8, 4096), np.float16), np.zeros((4096, 8), np.float16)
    b[0], b[-1], b[2048], d = 4096, -4096, 1, np.empty((8, 8), np.float16)
    for accumulator, expected in ((None, 1), (DataType.f16, 0)):
        plan = Gemm(element=np.float16, element_accumulator=accumulator)
        plan.swizzle = tilec.swizzle.IdentitySwizzle1
        plan.run(a, b, None, d)
        assert_holds(d, np.full(d.shape, expected))


def test_a_wider_accumulator_widens_the_products(device):
    a, d = np.full((8, 8), 1 + 2.0**-20, np.float32), np.empty((8, 8))
    Gemm(element_accumulator=np.float64).run(a, a, None, d)
    assert_holds(d, wide(a) @ wide(a))


def test_only_tf32_drops_bits(device):
    a, d = np.full((64, 64), 1 + 2**-12 + 2**-23, np.float32), np.empty((64, 64), np.float32)
    Gemm(element=DataType.f32).run(a, np.eye(64, dtype=np.float32), None, d)
    assert_holds(d, a)
    Gemm(element=DataType.tf32).run(a, np.eye(64, dtype=np.float32), a, d, beta=1)
    assert_holds(d, 1 + wide(a))


def test_integers_stay_exact_and_saturate(device):
    a, b = np.full((8, 2049), 127, np.int8), np.full((2049, 8), -127, np.int8)
    for dtype, alpha in ((np.int32, 1.0), (np.int32, 3.0), (np.int32, 0.5), (np.int8, 1000)):
        d = np.empty((8, 8), dtype)
        Gemm().run(a, b, None, d, alpha)
        assert_holds(d, alpha * wide(a) @ wide(b))


def test_an_unsigned_d_saturates_at_both_ends(device):
    a, b, _, d = operands(dtype=np.int8, out=np.uint8)
    Gemm().run(a, b, None, d, alpha=20)
    assert_holds(d, 20 * wide(a) @ wide(b))
    assert d.min() == 0 and d.max() == 255


def test_mixed_factors_keep_their_range(device):
    a, b = np.full((8, 8), 2.0**100, BF16), np.full((8, 8), 1 + 2**-10, np.float16)
    assert_holds(Gemm().run(a, b, None, np.empty((8, 8), np.float32)).D, wide(a) @ wide(b))


@pytest.mark.parametrize("types", [(E4M3, E5M2), (np.uint8, np.int8)])
def test_a_column_major_d_keeps_each_factors_type_and_scale(device, types):
    rng, d = np.random.default_rng(0), np.empty((24, 24), np.float32).T
    a, b = (integers(rng, (24, 24), dtype) for dtype in types)
    rows, columns = np.arange(48, dtype=np.float32).reshape(2, 24)
    Gemm().run(a, b, None, d, scale_A=rows, scale_B=columns)
    np.testing.assert_array_equal(d, wide(a) @ wide(b) * np.outer(rows, columns))


@pytest.mark.parametrize("fast", [False, True])
def test_fp8_with_scales(device, fast):
    a, b, _, d = operands(dtype=E4M3, out=BF16)
    rows = np.arange(24, dtype=np.float32)
    Gemm(use_fast_acc=fast).run(a, b, None, d, scale_A=rows, scale_B=0.5)
    assert_holds(d, wide(a) @ wide(b) * rows[:, None] / 2)


def test_a_scale_may_be_any_array_or_number(device):
    a, b, _, d = operands()
    rows = np.arange(24, dtype=np.float32)
    exporter = SimpleNamespace(__dlpack__=rows.__dlpack__, __dlpack_device__=rows.__dlpack_device__)
    Gemm().run(a, b, None, d, scale_A=exporter, scale_B=np.float32(0.5))
    assert_holds(d, wide(a) @ wide(b) * rows[:, None] / 2)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))])
def test_a_plan_can_be_copied(device, copied):
    a, b, c, d = operands(out=np.float32)
    plan = Gemm(element_A=np.float16, layout=LayoutType.RowMajor, beta=1)
    plan.activation, plan.tile_description = epilogue.relu, TileDescription((64, 64, 64))
    assert [copied(each) for each in plan.activations()] == plan.activations()
    copied(plan).run(a, b, c, d)
    assert_holds(d, np.maximum(wide(a) @ wide(b) + c, 0))


def test_a_tile_description_holds_for_later_runs(device):
    a, b, c, d = operands(k=200)
    plan, tile = Gemm(a, b, c, d), TileDescription([64, 24, 32], 3, [4, 1, 1], split_k=2)
    assert plan.plan(tile).tile_description == tile
    assert plan.tile_description is None
    assert plan.compile(tile).kernels == ("multiply_shares", "add_shares")
    assert plan.tile_description == tile
    plan.run()
    assert_holds(d, wide(a) @ wide(b))


@pytest.mark.parametrize("shape", [(320, 128), (128, 320)])
def test_stream_k_shares_only_the_last_wave(device, monkeypatch, shape):
    plan_for_a_small_gpu(monkeypatch, 4)
    a, b, c, d = operands(*shape, k=320)
    plan = Gemm(a, b, c, d, beta=1)
    plan.tile_description = {"threadblock_shape": (64, 64, 64)}
    plan.swizzle = tilec.swizzle.ThreadblockSwizzleStreamK
    assert plan.plan().kernels == ("multiply", "multiply_shares", "add_shares")
    plan.run()
    assert_holds(d, wide(a) @ wide(b) + c)


@pytest.mark.parametrize(
    ("shape", "dtype", "rows"), [((40, 77), np.float16, 16), ((96, 16), np.int8, 24)]
)
def test_the_last_wave_starts_and_ends_on_words(device, monkeypatch, shape, dtype, rows):
    plan_for_a_small_gpu(monkeypatch, 3)
    a, b, _, d = operands(*shape, k=160, dtype=dtype, out=np.float32)
    plan = Gemm(stored(a, "columns"), b, None, d, kernel_cc=80)
    plan.tile_description = {"threadblock_shape": (rows, 16, 32)}
    plan.swizzle = tilec.swizzle.ThreadblockSwizzleStreamK
    assert plan.plan().kernels[-3:] == ("multiply", "multiply_shares", "add_shares")
    plan.run()
    assert_holds(d, wide(a) @ wide(b))


def test_kernel_cc_takes_older_instructions(device):
    a, b, c, d = operands()
    plan = Gemm(a, b, c, d, kernel_cc=80)
    ptx = plan.compile().ptx
    assert ".target sm_80" in ptx and "mma.sync" in ptx
    plan.run()
    assert_holds(d, wide(a) @ wide(b))


def test_cc_compiles_for_a_gpu_that_is_not_there():
    assert [Gemm(element=BF16, cc=cc).plan().arch for cc in (86, 90)] == ["sm_86", "sm_90a"]
    assert Gemm(element=BF16, cc=100).plan().arch == "sm_90"


def test_older_code_fits_a_newer_gpus_shared_memory():
    plans = [Gemm(element=BF16, cc=cc, kernel_cc=80) for cc in (80, 86, 89, 90, 120)]
    assert [each.plan().arch for each in plans] == ["sm_80", "sm_86", "sm_86", "sm_80", "sm_86"]


@pytest.mark.parametrize("kind", [Gemm, GroupedGemm])
@pytest.mark.parametrize("name", ["element_A", "split_f32", "activaton"])
def test_what_cannot_be_set_is_not_ignored(kind, name):
    with pytest.raises(AttributeError, match=name):
        setattr(kind(), name, None)


def read_only(array):
    return np.broadcast_to(array, array.shape)


A, B, C, D = operands(32, 32, 32)
BAD_CALLS = {
    r"A has shape \(8, 32\) and B has shape \(16, 32\)": {"A": A[:8], "B": B[:16]},
    r"D has shape \(8, 32\)": {"D": D[:8]},
    r"C has shape \(8, 32\)": {"C": C[:8]},
    r"B has shape \(2, 32, 32\)": {"B": np.stack([B, B])},
    r"A has shape \(32,\)": {"A": A[0]},
    r"scale_B has shape \(5,\)": {"scale_B": np.ones(5, np.float32)},
    "scale_A holds i32": {"scale_A": np.ones(32, np.int32)},
    "B holds f32, but the plan is for f16": {"B": B.astype(np.float32)},
    "A is column-major.* but the plan is for row-major": {"A": A.T},
    "D is column-major": {"D": D.T},
    "D overlaps A": {"A": D},
    "D overlaps B": {"B": D[::-1]},
    "D overlaps C": {"C": D[0], "beta": 1},
    "D is read-only": {"D": read_only(D)},
    "indices of D share": {"D": np.lib.stride_tricks.as_strided(D, strides=(0, 2))},
    "needs the array C, since beta": {"C": None, "beta": 1},
    "needs the array D": {"D": None},
    "A must be an array": {"A": 3},
    "'B'.*list": {"B": [[1]]},
    "alpha must be a number": {"alpha": A},
    "beta must be a number, but its type is str": {"beta": "1"},
    "alpha has 1025 bits": {"alpha": 2**1024},
    "A has shape .* at most 2,000,000,000": {"A": np.broadcast_to(A[0], (2**31, 32))},
    "beta is complex": {"beta": 1j},
    "is not a CUDA stream": {"stream": "default"},
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_names_its_operand_and_writes_nothing(device, message):
    before = D.copy()
    plan = Gemm(element=np.float16, layout=LayoutType.RowMajor)
    with pytest.raises(TileError, match=message):
        plan.run(**{"A": A, "B": B, "C": C, "D": D} | BAD_CALLS[message])
    assert_holds(D, before)


BAD_PLANS = {
    "element is 'half'": lambda: Gemm(element="half"),
    "layout_C is 'row'": lambda: Gemm(layout_C="row"),
    "A holds f16, but the plan is for f32": lambda: Gemm(A, element=np.float32),
    "A holds bool": lambda: Gemm(A > 0),
    "element_accumulator is i32": lambda: Gemm(A, B, element_accumulator=np.int32),
    "kernel_cc is 90, which is newer": lambda: Gemm(cc=80, kernel_cc=90),
    "cc is 75": lambda: Gemm(cc=75),
    "A holds f8e4m3, which needs sm_89": lambda: Gemm(element=E4M3, cc=80).plan(),
    "no type for A": lambda: Gemm().compile(),
    "result is complex": lambda: Gemm(A.astype(np.complex64), B, C, D).run(),
    "activation is 'swish'": lambda: setattr(Gemm(), "activation", "swish"),
    "swizzle is 8": lambda: setattr(Gemm(), "swizzle", 8),
    "multiples of 8": lambda: TileDescription((100, 64, 64)),
    "three ints": lambda: TileDescription((64, 64)),
    "1 or 2 blocks": lambda: TileDescription((64, 64, 64), cluster_shape=(2, 2, 1)),
    "a dict with threadblock_shape": lambda: Gemm(A, B, C, D).plan({"stages": 2}),
    "activation is array": lambda: setattr(Gemm(), "activation", A),
    "further arguments.*an array": lambda: setattr(Gemm(), "activation", (shifted, A)),
    "power of two": lambda: Gemm(A, B, C, D).plan(alignment=3),
    "A is not aligned to 8": lambda: Gemm(stored(A, "misaligned"), B, C, D).compile(alignment=8),
}


@pytest.mark.parametrize("message", BAD_PLANS)
def test_a_bad_plan_is_refused(message):
    with pytest.raises(TileError, match=message):
        BAD_PLANS[message]()


def misspelt(x):
    return x + SHFIT  # noqa: F821


BAD_CHOICES = {
    r"tile description \(512, 512, 64\).*registers": {
        "tile_description": TileDescription((512, 512, 64))
    },
    "activation 'shifted'.*missing.*'scale'": {"activation": shifted},
    "activation '<lambda>'.*shape that it is given": {
        "activation": lambda x: tilec.sum(x, axis=1, keepdims=True)
    },
    r"test_interface.py:\d+.*activation 'misspelt'.*SHFIT": {"activation": misspelt},
}


@pytest.mark.parametrize("message", BAD_CHOICES)
def test_what_does_not_compile_is_blamed_on_the_users_choice(message):
    plan = Gemm(A, B, C, D)
    for name, value in BAD_CHOICES[message].items():
        setattr(plan, name, value)
    with pytest.raises(TileError, match=message) as caught:
        plan.run()
    assert "gemm.tile" not in str(caught.value)
