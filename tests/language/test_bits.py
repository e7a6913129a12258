"""Reading bits as other types, and casts of fields that are packed in words."""

import numpy as np
import pytest

import tilec
from language.elementwise import ARCHITECTURES, array, kernel_for
from tilec_runtime.dtypes import ITEM_SIZES, numpy_dtype


def kernel(old, new, expression, tile):
    return tilec.from_source(f"""
kernel convert(a: {old}[N], b: {new}[M]):
    grid 1
    x = load(a, (0,), ({tile},))
    store(b, (0,), reshape({expression}, -1))
""").convert


def evaluate(expression, x, old, new, count, tile=None):
    result = np.zeros(count, numpy_dtype(new))
    kernel(old, new, expression, tile or len(x))(x, result)
    return result


def random_bits(dtype, count):
    return np.frombuffer(
        bytearray(np.random.default_rng(0).bytes(count * ITEM_SIZES[dtype])), numpy_dtype(dtype)
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [("f32", "i32"), ("u16", "bf16"), ("f16", "bf16"), ("i64", "f64"), ("u8", "f8e5m2")],
)
def test_bitcast(device, old, new):
    x = random_bits(old, 1000)
    assert evaluate(f"bitcast(x, {new})", x, old, new, 1000).tobytes() == x.tobytes()


def test_bitcast_of_a_constant_keeps_every_bit(device):
    expression = "bitcast(bitcast(full((4,), 0x3F800001, u32), tf32), u32)"
    assert evaluate(expression, array([0], "u8"), "u8", "u32", 4).tolist() == [0x3F800001] * 4


@pytest.mark.parametrize("count", [1, 105, 2048])
@pytest.mark.parametrize("dtype", ["i8", "bf16", "f32", "i64"])
def test_packing_and_unpacking(device, dtype, count):
    x = random_bits(dtype, count)
    raw = x.view(np.uint8)
    assert evaluate("pack_to_bytes(x)", x, dtype, "u8", len(raw)).tobytes() == x.tobytes()
    unpacked = evaluate(f"unpack_from_bytes(x, {dtype})", raw, "u8", dtype, count)
    assert unpacked.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x.reshape((8, 32)).transpose()", lambda x: x.reshape(8, 32).T),
        ("arange(256, dtype=i16) * 3", lambda x: np.arange(256, dtype=np.int16) * 3),
        ("x > 0", lambda x: x > 0),
        ("i32(0x04030201)", lambda x: np.int32(0x04030201)),
    ],
)
def test_packing_any_tile(device, expression, expected):
    x = random_bits("i16", 256)
    want = expected(x).tobytes()
    assert evaluate(f"pack_to_bytes({expression})", x, "i16", "u8", len(want)).tobytes() == want


@pytest.mark.parametrize(
    ("expression", "dtype", "length", "tile", "present"),
    [
        ("bitcast(x, i32)", "f32", 105, 128, 105),
        ("pack_to_bytes(x)", "f32", 105, 128, 420),
        ("pack_to_bytes(x)", "i8", 105, 128, 105),
        ("unpack_from_bytes(x, i32)", "u8", 107, 128, 26),
        ("unpack_from_bytes(x, i32)", "u8", 3, 4, 0),
        ("unpack_from_bytes(pack_to_bytes(x), i16)", "i64", 5, 8, 20),
    ],
)
def test_absent_lanes_stay_absent(device, expression, dtype, length, tile, present):
    x = array([1] * length, dtype)
    assert evaluate(f"sum({expression} * 0 + 1)", x, dtype, "i32", 1, tile) == [present]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("bitcast(x, f32)", "u8 has 8 bits and f32 has 32"),
        ("unpack_from_bytes(x[:, None], i8)", "a u8 tile with one axis"),
        ("unpack_from_bytes(i8(x), i16)", "a u8 tile with one axis"),
        ("unpack_from_bytes(x, f32)", "6 bytes are not a whole number of f32"),
    ],
)
def test_mistakes(expression, message):
    with pytest.raises(tilec.TileError, match=message):
        kernel("u8", "f32", expression, 6).compile()


# Each is the same in NumPy, given `fields(n, width)` as the shifts to n fields.
SMALL_INTEGERS = [
    ("i8", "x"),
    ("u8", "x"),
    ("i8", "x >> 4"),
    ("i8", "x << 4 >> 4"),
    ("u8", "i8(x[:, None] >> u8(fields(2, 4)) & 15) - 8"),
    ("u8", "i8(x & 15) - 3"),
    ("u8", "i16(x) - 128"),
    ("u8", "(x ^ 0x5A) >> 1"),
    ("i32", "((x[:, None] >> fields(8, 4) & 15) ^ 8) - 8"),
    ("i32", "x[:, None] << fields(8, 4) >> 28"),
    ("i32", "x[:, None] >> fields(10, 3) & 7"),
    ("i32", "x >> 22"),
    ("i32", "x >> 21"),
    ("i32", "(x + 64) >> 5 & 3"),
    ("i32", "x >> 7 & 0x2F5"),
    ("u16", "x >> 15"),
    ("i64", "x[:, None] >> fields(8, 8) & 255"),
]


@pytest.mark.parametrize("new", ["f16", "bf16"])
@pytest.mark.parametrize(("old", "expression"), SMALL_INTEGERS)
def test_small_integers_convert_exactly(device, old, expression, new):
    x = random_bits(old, 2048)
    names = {name: numpy_dtype(name).type for name in ("i8", "u8", "i16")}
    names["fields"] = lambda count, width: np.arange(count, dtype=np.int32) * width
    want = array(eval(expression, names | {"x": x}).ravel(), new)
    source = f"(lambda fields: {expression})(lambda n, width: arange(n, dtype=i32) * width)"
    assert evaluate(f"{new}({source})", x, old, new, len(want)).tobytes() == want.tobytes()


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_packed_casts_assemble_without_a_conversion_each(arch):
    results = {"bf16(x)": "bf16", "f16(x)": "f16", "bf16(x >> 4)": "bf16"}
    compiled = kernel_for(results, {"x": "i8"}, 2048).compile(arch=arch)
    assert compiled.cubin
    assert "prmt" in compiled.ptx
    assert "cvt.rn.f32.s" not in compiled.ptx


def test_both_halves_of_a_word_widen(device):
    x = (np.arange(8192, dtype=np.uint16) * 7 & 0xBFFF).view(numpy_dtype("bf16"))
    assert evaluate("f32(x)", x, "bf16", "f32", 8192).tobytes() == x.astype(np.float32).tobytes()
