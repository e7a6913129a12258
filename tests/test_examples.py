import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilec
from tilec.backend.ptxas import assemble, find_ptxas
from tilec.target import TARGETS

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.tile"))
DTYPES = [np.float32, ml_dtypes.bfloat16]
RAGGED = [(1, 1), (3, 37), (5, 1000), (2, 4093)]


def example(name):
    module = tilec.from_file(EXAMPLES / f"{name}.tile")
    (only,) = module
    return module[only]


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(actual, expected):
    tolerance = max(float(ml_dtypes.finfo(actual.dtype).eps), 1e-5)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [0, 1, 2047, 5001])
def test_add(device, n, dtype):
    a, b, c = (random(n, dtype, seed) for seed in range(3))
    example("add")(a, b, c)
    assert c.tobytes() == (a + b).tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", RAGGED)
def test_softmax(device, shape, dtype):
    # All negative, so that padding with zeros would change the maximum and the sum.
    x, y = (random(shape, np.float32) - 8).astype(dtype), np.zeros(shape, dtype)
    example("softmax")(x, y)
    e = np.exp(x.astype(np.float64))
    assert_close(y, e / e.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", RAGGED)
def test_rmsnorm(device, shape, dtype):
    x, weight, y = random(shape, dtype), random(shape[1], dtype, 1), np.zeros(shape, dtype)
    example("rmsnorm")(x, weight, y)
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    assert_close(y, x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 37), (130, 67), (72, 136)])
def test_transpose(device, shape, dtype):
    x, y = random(shape, dtype), np.zeros(shape[::-1], dtype)
    example("transpose")(x, y)
    assert y.tobytes() == x.T.tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_twins_check_themselves(device, name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == f"{name} matches NumPy\n"


def operations(ir):
    """Each op's type and name, less the grid and the bounds tests, which declarations change."""
    found = re.findall(r"(?m)^ +(?:%\S+: (.*?) = |(?!input))(\w+)", ir)
    return [(kind, op) for kind, op in found if op not in ("cdiv", "select") and "bool" not in kind]


@pytest.mark.parametrize(
    ("name", "shapes", "constants"),
    [
        ("add", [5000] * 3, ()),
        ("softmax", [(8, 1000)] * 2, (1000,)),
        ("rmsnorm", [(8, 1000), 1000, (8, 1000)], (1000,)),
        ("transpose", [(200, 136), (136, 200)], ()),
    ],
)
def test_twins_have_the_same_operations(name, shapes, constants):
    arrays = [np.zeros(shape, np.float16) for shape in shapes]
    text = example(name)
    twin = runpy.run_path(str(EXAMPLES / f"{name}.py"))[text.definition.syntax.name]
    expected = operations(text.compile(*arrays).ir)
    assert {"load", "store"} <= {op for _, op in expected}
    assert operations(twin.compile(*arrays, *constants).ir) == expected


@pytest.mark.parametrize(
    ("name", "shapes"), [("add", [5000] * 3), ("transpose", [(200, 136), (136, 200)])]
)
def test_twins_have_the_same_ir_without_declarations(name, shapes):
    arrays = [np.zeros(shape, np.float16) for shape in shapes]
    source = (EXAMPLES / f"{name}.tile").read_text()
    module = tilec.from_source(re.sub(r": T\[.*?\]|(?m:^ +(grid|example) .*)", "", source))
    (only,) = module
    twin = runpy.run_path(str(EXAMPLES / f"{name}.py"))[only]
    assert twin.compile(*arrays).ir == module[only].compile(*arrays).ir


@pytest.mark.skipif(find_ptxas() is None, reason="no ptxas")
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("name", NAMES)
def test_examples_assemble_without_spills(name, arch):
    compiled = example(name).compile(arch=arch)
    assert assemble(compiled.ptx, compiled.target).spilled_bytes == 0


ALIGNED = """\
kernel add(a: f16[N] align ALIGN, b: f16[N] align ALIGN, c: f16[N] align ALIGN, const ALIGN):
    grid N // 2048
    require N % 2048 == 0
    eight_each = (256, 8):(8, 1)
    x = load(a, (bid(0),), (2048,), layout=eight_each)
    y = load(b, (bid(0),), (2048,), layout=eight_each)
    store(c, (bid(0),), x + y, layout=eight_each)

kernel shifted(a: f16[N + 8] align 16, c: f16[N] align 16, const SHIFT):
    grid N // 2048
    require N % 2048 == 0
    eight_each = (256, 8):(8, 1)
    x = load(a, offset=(bid(0) * 2048 + SHIFT,), shape=(2048,), layout=eight_each)
    store(c, (bid(0),), x, layout=eight_each)

kernel rows(a: f16[M, 2048]:(PITCH, 1) align 16, c: f16[M, 2048] align 16):
    grid M
    eight_each = (256, 8):(8, 1)
    x = load(a, (bid(0), 0), (1, 2048), layout=eight_each)
    store(c, (bid(0), 0), x, layout=eight_each)
"""


def global_accesses(kernel, **fixed):
    """The width in bits of each global load and store, in order."""
    ptx = tilec.from_source(ALIGNED)[kernel].compile(**fixed).ptx
    found = re.findall(r"\b(?:ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s", ptx)
    return [int(count or 1) * int(bits) for count, bits in found]


@pytest.mark.parametrize(
    ("align", "count", "bits"), [(2, 24, 16), (4, 12, 32), (8, 6, 64), (16, 3, 128), (32, 3, 128)]
)
def test_alignment_sets_the_vector_width(align, count, bits):
    assert global_accesses("add", ALIGN=align) == [bits] * count


@pytest.mark.parametrize(("extra", "bits"), [(1, 16), (2, 32), (4, 64), (8, 128)])
def test_an_offset_or_a_row_pitch_narrows_the_loads(extra, bits):
    expected = [bits] * (128 // bits) + [128]
    assert global_accesses("shifted", SHIFT=extra) == expected
    assert global_accesses("rows", PITCH=2048 + extra) == expected
