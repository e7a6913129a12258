"""Printing and asserting in per-thread code."""

import numpy as np
import pytest

import tilec
from tilec import TileError, cute


def matrix():
    return cute.from_dlpack(np.arange(6, dtype=np.float32).reshape(2, 3))


def test_cute_exports_its_kernels_and_printers():
    assert {"kernel", "compile", "printf", "print_tensor"} <= set(cute.__all__)
    assert all(hasattr(cute, name) for name in cute.__all__)


@pytest.mark.parametrize("block", [(1, 1, 1), (5, 1, 1), (3, 11, 1), (64, 1, 1)])
def test_each_thread_prints_once(device, output, block):
    @cute.kernel
    def greet():
        x, y, _ = cute.arch.thread_idx()
        cute.printf("thread %d of row {}", x, y)

    greet().launch(block=block)
    expected = [f"thread {x} of row {y}" for x in range(block[0]) for y in range(block[1])]
    assert sorted(output().splitlines()) == sorted(expected)


def test_tensors_and_values_are_printed(device, output):
    @cute.kernel
    def show(x):
        thread, _, _ = cute.arch.thread_idx()
        if thread == 2:
            print(x, x[1, None].load() + thread)
            print(cute.full_like(x[None, 0], 7))
            cute.printf(thread, x.shape)
            cute.printf(f"{x[0, 1]:.2f}")
            cute.print_tensor(x)
            cute.print_tensor(cute.make_identity_tensor((2, 1)))

    show(matrix()).launch(block=4)
    assert output().splitlines() == [
        "tensor<global f32 o (2,3):(3,1)> [5, 6, 7]",
        "[7, 7]",
        "2, (2, 3)",
        "1.00",
        "tensor<global f32 o (2,3):(3,1)>",
        "[[0, 1, 2],",
        " [3, 4, 5]]",
        "tensor<coordinates o (2,1):(1@0,1@1)>",
        "[[(0, 0)],",
        " [(1, 0)]]",
    ]


def test_the_host_prints_too(device, output):
    cute.printf("%d rows in {}", matrix().mark_layout_dynamic().shape[0], matrix().layout)
    cute.print_tensor(matrix()[1, None])
    assert output().splitlines() == [
        "2 rows in (2,3):(3,1)",
        "tensor<global f32 o (3):(1)>",
        "[3, 4, 5]",
    ]


def test_a_tile_kernels_threads_print_and_the_block_prints_once(device, output):
    text = """
kernel show(x: i32[64]):
    grid 1
    tile = load(x, (0,), (64,))
    with threads():
        own = fragment(tile, (32, 2):(2, 1))
        if own[0] == 10:
            cute.printf("{} in thread {}", own, cute.arch.thread_idx()[0])
    print("done")
"""
    tilec.from_source(text).show(np.arange(64, dtype=np.int32))
    assert sorted(output().splitlines()) == ["[10, 11] in thread 5", "done"]


def test_only_a_blocks_own_threads_assert(monkeypatch):
    @cute.kernel
    def check(limit):
        thread, _, _ = cute.arch.thread_idx()
        assert thread < limit, f"{thread} is too far"

    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    check(40).launch(block=40)
    with pytest.raises(TileError, match="assertion failed: 39 is too far") as caught:
        check(39).launch(block=40)
    assert "assert thread < limit" in str(caught.value)
