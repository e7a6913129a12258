"""Tiled products whose atoms are numbered by a layout."""

import numpy as np
import pytest

from tilec import TileError, cute
from tilec.cute.nvgpu import MmaUniversalOp, warp


def operands(dtype):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 32, 32)).astype(dtype)
    return a, b, np.zeros((32, 32), np.float32)


def tensors(*arrays):
    return [cute.from_dlpack(x, assumed_align=16) for x in arrays]


@cute.kernel
def multiply(mma: cute.Constexpr, a, b, c, owners):
    thread = cute.arch.thread_idx()[0]
    own = mma.get_slice(thread)
    acc = mma.make_fragment_C(mma.partition_shape_C(c.shape))
    cute.gemm(mma, acc, own.partition_A(a), own.partition_B(b), acc)
    own.partition_C(c).store(acc.load())
    own.partition_C(owners).fill(cute.Int32(thread))


@pytest.mark.parametrize(
    ("shape", "stride"),
    [
        ((8, 8, 1), (8, 1, 0)),
        ((4, 16), (16, 1)),
        ((4, 8, 1), (1, 4, 0)),
        (((2, 4), 8, 1), ((1, 16), 2, 0)),
    ],
)
def test_strides_number_the_threads(device, shape, stride):
    layout = cute.make_layout(shape, stride=stride)
    mma = cute.make_tiled_mma(MmaUniversalOp(cute.Float32), layout)
    (a, b, c), owners = operands(np.float32), np.zeros((32, 32), np.int32)
    multiply(mma, *tensors(a, b, c, owners)).launch(block=mma.size)
    np.testing.assert_array_equal(c, a @ b.T)
    rows, columns, _ = mma.shape_mnk
    expected = [[layout(m % rows + n % columns * rows) for n in range(32)] for m in range(32)]
    np.testing.assert_array_equal(owners, expected)


def test_copies_follow_the_numbering_of_warps(device):
    @cute.kernel
    def kernel(a, b, c, owners):
        op = warp.MmaF16BF16Op(cute.Float16, cute.Float32, (16, 8, 16))
        mma = cute.make_tiled_mma(op, cute.make_layout((2, 4, 1), stride=(4, 1, 0)))
        thread = cute.arch.thread_idx()[0]
        own = mma.get_slice(thread)
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), cute.Float16)
        copy = cute.make_tiled_copy_A(atom, mma).get_slice(thread)
        held = mma.make_fragment_A(own.partition_A(a))
        cute.copy(atom, copy.partition_S(a), copy.retile(held))
        acc = mma.make_fragment_C(mma.partition_shape_C(c.shape))
        cute.gemm(mma, acc, held, own.partition_B(b), acc)
        own.partition_C(c).store(acc.load())
        own.partition_C(owners).fill(cute.Int32(thread // 32))

    (a, b, c), owners = operands(np.float16), np.zeros((32, 32), np.int32)
    kernel(*tensors(a, b, c, owners)).launch(block=256)
    np.testing.assert_array_equal(c, a @ b.T)
    np.testing.assert_array_equal(owners, np.arange(8).reshape(2, 4).repeat(16, 0).repeat(8, 1))


@pytest.mark.parametrize("stride", [(1, 1, 0), (16, 1, 0), (1, 0, 0), (-8, 1, 0)])
def test_each_atom_needs_a_number_of_its_own(stride):
    @cute.kernel
    def kernel():
        cute.make_tiled_mma(MmaUniversalOp(cute.Float32), cute.make_layout((8, 8, 1), stride))

    with pytest.raises(TileError, match="64 atoms a different number from 0 to 63") as caught:
        kernel().launch(block=64)
    assert "cute.make_tiled_mma(MmaUniversalOp" in str(caught.value)
