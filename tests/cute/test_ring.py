"""Thread groups, and the ring that joins them."""

import numpy as np
import pytest

import tilec
from tilec import TileError, cute


def column_sums(stages, synchronized=True):
    """Two warps pass rows through the ring to two others, which swap their sums at the end."""

    @cute.kernel
    def kernel(x, y):
        shared = cute.SmemAllocator()
        slots = shared.allocate_tensor(cute.Int32, cute.make_layout((64, stages)))
        sums = shared.allocate_tensor(cute.Int32, cute.make_layout(64))
        ring = cute.Ring(stages, producer_warps=2, consumer_warps=2)
        producers, consumers = cute.ThreadGroup(1, 2), cute.ThreadGroup(3, 2)
        if producers.is_member():
            for row in range(x.shape[0]):
                slots[producers.thread_idx(), ring.acquire()] = x[row, producers.thread_idx()]
                ring.commit()
        if consumers.is_member():
            own, total = consumers.warp_idx() * 32 + cute.arch.lane_idx(), 0
            for _ in range(x.shape[0]):
                total += slots[63 - own, ring.wait()]
                ring.release()
            sums[63 - own] = total
            if synchronized:
                consumers.sync()
            y[consumers.thread_idx()] = sums[own]

    x, y = np.arange(11 * 64, dtype="i4").reshape(11, 64), np.zeros(64, "i4")
    kernel(cute.from_dlpack(x), cute.from_dlpack(y)).launch(block=160)
    np.testing.assert_array_equal(y, x.sum(axis=0))


@pytest.mark.parametrize("stages", [1, 3, 4])
def test_rows_go_round_the_ring(device, stages):
    column_sums(stages)


def test_a_group_without_its_barrier_races(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "cpu")
    with pytest.raises(TileError, match=r"race|written"):
        column_sums(2, synchronized=False)


def test_each_group_has_a_barrier_of_its_own(device):
    @cute.kernel
    def kernel(y):
        shared = cute.SmemAllocator().allocate_tensor(cute.Int32, cute.make_layout(192))
        for group in (cute.ThreadGroup(0, 1), cute.ThreadGroup(1, 2), cute.ThreadGroup(3, 3)):
            if group.is_member():
                first, own = 32 * group.first_warp, group.thread_idx()
                shared[first + own] = own
                group.sync()
                y[first + own] = shared[first + group.size - 1 - own]

    y = np.zeros(192, "i4")
    kernel(cute.from_dlpack(y)).launch(block=192)
    np.testing.assert_array_equal(y, np.concatenate([np.arange(n)[::-1] for n in (32, 64, 96)]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cute.Ring(0, consumer_warps=1)", "1 to 16 stages"),
        ("cute.Ring(2, consumer_warps=0)", "a count of warps must be from 1"),
        ("cute.Ring(2, consumer_warps=1)", "needs sm_90 or newer"),
        ("cute.ThreadGroup(30, 4)", "no run of 4 from warp 30"),
    ],
)
def test_mistakes_are_located(line, message):
    source = f"kernel k(x: f16[8]):\n    grid 1\n    with threads():\n        {line}\n"
    with pytest.raises(TileError, match=message) as caught:
        tilec.from_source(source).k.compile(arch="sm_80")
    assert caught.value.span.line == 4
