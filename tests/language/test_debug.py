"""`print`, `printf` and `assert` in kernels."""

import ast
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tilec as ct
from sim.thread_kernels import Kernel
from tilec.ir.builder import builder
from tilec.isa.threads import thread_index

VALUES = np.arange(1, 11, dtype=np.int32)


def source(*lines, blocks=1):
    body = "".join(f"    {line}\n" for line in lines)
    return f"kernel probe(x: T[N], n: i32, v: f32, const T = i32):\n    grid {blocks}\n{body}"


def launch(*lines, x=VALUES, blocks=1):
    ct.from_source(source(*lines, blocks=blocks), "probe.tile").probe(x, -3, 1.5)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("print()", "\n"),
        ("print('a', 1, 2.5, None, f16, n, v, n < 0)", "a 1 2.5 None f16 -3 1.5 True\n"),
        ("print((n, (1,), 'a'), (4, 2):(2, 1), sep='|', end='.')", "(-3, (1,), 'a')|(4,2):(2,1)."),
        (r"""print('"\\ 100% %d $0 // é√ {}', n)""", '"\\ 100% %d $0 // é√ {} -3\n'),
        ("print(u64(n), u8(n), bf16(v), f64(v))", f"{2**64 - 3} 253 1.5 1.5\n"),
        ("print(load(x, (0,), (6,)).reshape((2, 3)))", "[[1, 2, 3],\n [4, 5, 6]]\n"),
        ("print(arange(3) > 0, ones((1,), f16))", "[False, True, True] [1]\n"),
        ("print(*[n] * 40)", " ".join(["-3"] * 40) + "\n"),
        (
            "printf('%4d|%x|%-6.2f|%e|%c', n, n, v, v, n + 68)",
            "  -3|fffffffd|1.50  |1.500000e+00|A",
        ),
        (
            "printf('%s %3s %lld%% {} {{}} %.1f', 'a', 'b', 7, (n, v), 2)",
            "a   b 7% (-3, 1.5) {} 2.0",
        ),
        ("printf('%02d', load(x, (0,), (2,)))", "[01, 02]"),
    ],
)
def test_what_is_printed(device, output, statement, expected):
    launch(statement)
    assert output() == expected


@pytest.mark.parametrize("dtype", [np.int8, np.float64, ml_dtypes.bfloat16, np.bool_])
def test_a_large_tile_prints_in_row_major_order(device, output, dtype):
    x = (np.arange(210) % 101).astype(dtype)
    launch("print(transpose(load(x, (0,), (210,)).reshape((70, 3))))", x=x)
    assert ast.literal_eval(output()) == x.reshape(70, 3).T.tolist()


def test_each_block_prints_once(device, output):
    launch("if bid(0) != 2: print(bid(0), load(x, (bid(0),), (2,)))", blocks=5)
    assert sorted(output().splitlines()) == ["0 [1, 2]", "1 [3, 4]", "3 [7, 8]", "4 [9, 10]"]


def test_f_strings(device, output):
    @ct.kernel
    def probe(x):
        tile = ct.load(x, (0,), (2,))
        print(f"block {ct.bid(0):03d}: {tile / 4:.2f} of {tile.shape}")

    probe[(1,)](VALUES)
    assert output() == "block 000: [0.25, 0.50] of (2,)\n"


def per_thread(body):
    def build(kernel, x):
        builder().per_thread = True
        body(ct.Tile(thread_index(32)))

    return Kernel(build, 32, x=VALUES.copy())


def test_each_thread_prints_its_own_scalars(device, output):
    per_thread(lambda thread: ct.print("thread", thread)).run(device)
    assert sorted(output().splitlines()) == sorted(f"thread {n}" for n in range(32))


def test_each_thread_asserts_its_own_scalars():
    with pytest.raises(ct.TileError, match=r"failed: too far \(in thread 7 of block 0\)"):
        per_thread(lambda thread: ct.assert_(thread < 7, "too far")).run()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("printf('%d %d', n)", "takes 2 arguments, but has 1"),
        ("printf('%d', v)", "'%d' takes an integer, not a run-time f32"),
        ("printf('%f', n)", "'%f' takes a float"),
        ("printf('%n', n)", "does not know the conversion '%n'"),
        ("printf(n)", "must be a plain string"),
        ("print(x)", "load a tile of it"),
        ("print(n, sep=1)", "sep must be a plain string"),
        (r"print('\0')", "NUL"),
        ("print(zeros((256, 256), f32))", "at most 64 KiB"),
        ("assert n, arange(4)", "only scalars"),
    ],
)
def test_mistakes_are_located(statement, message):
    with pytest.raises(ct.TileError, match=message) as caught:
        launch(statement)
    assert caught.value.span.line == 3


def test_assertions_that_hold_let_the_kernel_finish(device, output):
    launch("assert n and v > 1", "assert load(x, (0,), (37,)) > 0, 'absent lanes'", "print('done')")
    assert output() == "done\n"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert bid(0) < 2, 'too far'", r"in thread 0 of block \(2, 0, 0\): too far"),
        ("assert_(load(x, (bid(0),), (4,)) != 7)", r"thread \d+ of block \(1, 0, 0\), .* \[2\]"),
        ("assert arange(600).reshape((6, 100)) != 345 - n", r"at element \[3, 48\]"),
    ],
)
def test_a_failed_assertion_on_the_simulator(monkeypatch, output, statement, message):
    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    with pytest.raises(ct.TileError, match=message) as caught:
        launch("print('before')", statement, blocks=3)
    assert caught.value.span.line == 4
    assert output().startswith("before\n")


def test_a_failed_assertion_names_its_line_and_kernel(device):
    text = source("assert n > 0, '100% wrong'")
    script = (
        "import numpy, tilec\n"
        f"tilec.from_source({text!r}, 'probe.tile').probe(numpy.zeros(4, 'i4'), -3, 1.5)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert "probe.tile:3" in done.stderr
    assert "assert n > 0, '100% wrong'" in done.stderr
    assert device == "cpu" or "kernel 'probe'" in done.stderr
