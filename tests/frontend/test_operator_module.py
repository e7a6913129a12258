"""The functions of Python's `operator` module mean what their operators do."""

import operator

import numpy as np
import pytest

import tilec
from tilec import TileError, cute

BINARY = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne"
A = np.arange(-32, 32, dtype=np.int32).reshape(32, 2)
B = 2 ** (np.arange(64, dtype=np.int32).reshape(32, 2) % 3)


@cute.kernel
def apply(op: cute.Constexpr, inputs, out):
    own = (cute.arch.thread_idx()[0], None)
    out[own].store(op(*[x[own].load() for x in inputs]).to(cute.Float32))


def applied(op, *arrays):
    out = np.zeros(A.shape, np.float32)
    apply(op, [cute.from_dlpack(x) for x in arrays], cute.from_dlpack(out)).launch(block=32)
    return out


@pytest.mark.parametrize("name", BINARY.split())
def test_a_binary_function_as_an_argument(device, name):
    op = getattr(operator, name)
    np.testing.assert_array_equal(applied(op, A, B), op(A, B))


@pytest.mark.parametrize("name", ["neg", "inv", "invert", "abs"])
def test_a_unary_function_as_an_argument(device, name):
    op = getattr(operator, name)
    np.testing.assert_array_equal(applied(op, A), op(A))


def test_captured_functions_on_scalars_and_constants(device):
    @cute.kernel
    def kernel(out):
        t = cute.arch.thread_idx()[0]
        if operator.is_not(out, None) and operator.not_(operator.contains((3, 5), t)):
            operator.getitem(out, (t, None)).fill(cute.Int32(t * operator.pow(2, 3)))

    out = np.zeros((32, 1), np.int32)
    kernel(cute.from_dlpack(out)).launch(block=32)
    np.testing.assert_array_equal(out[:, 0], [0 if t in (3, 5) else t * 8 for t in range(32)])


def test_a_tile_kernel_calls_them_too(device):
    @tilec.kernel
    def kernel(a, b, out, op: tilec.Constant):
        x, y = tilec.load(a, (0, 0), (32, 2)), tilec.load(b, (0, 0), (32, 2))
        tilec.store(out, (0, 0), operator.neg(op(operator.pos(x), y)))

    out = np.zeros_like(A)
    kernel[1](A, B, out, operator.sub)
    np.testing.assert_array_equal(out, B - A)


def test_operands_are_counted():
    with pytest.raises(TileError, match=r"operator.add\(...\) takes two operands"):
        applied(operator.add, A)
    with pytest.raises(TileError, match=r"operator.neg\(...\) takes one operand"):
        applied(operator.neg, A, B)
