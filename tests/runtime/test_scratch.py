"""Which runs share scratch memory, on a fake driver."""

import random

import pytest

import tilec
from runtime.fakes import PRIMARY_CONTEXTS, Status
from tilec_runtime.driver import get_device
from tilec_runtime.scratch import KEEPING_STREAMS, KEPT_SHARE, LASTING_STREAMS, Scratch
from tilec_runtime.streams import LEGACY_STREAM, PER_THREAD_STREAM

LARGEST = (80 << 30) // KEPT_SHARE // 2 // KEEPING_STREAMS
CROWD = range(100, 100 + KEEPING_STREAMS)


@pytest.fixture
def scratch(cuda):
    cuda.thread.contexts = [PRIMARY_CONTEXTS[0]]
    return Scratch(get_device(0))


def run(scratch, stream, size=1024, is_captured=False):
    taken = scratch.take(size, stream, is_captured)
    taken.give_back()
    return taken.address


@pytest.mark.parametrize("stream", [LEGACY_STREAM, PER_THREAD_STREAM, 77])
def test_a_stream_keeps_the_most_that_it_has_needed(cuda, scratch, stream):
    for size in (1024, 1024, 4096, 512, 4096):
        assert cuda.pool[run(scratch, stream, size)] >= size
    assert cuda.pool_events == [("take", stream), ("give back", stream), ("take", stream)]


def test_no_bytes_need_no_memory(cuda, scratch):
    assert run(scratch, 77, 0) == 0 and not cuda.pool_events and not cuda.events


@pytest.mark.parametrize("stream", [LEGACY_STREAM, 77])
def test_runs_that_interleave_on_a_stream_do_not_share(cuda, scratch, stream):
    first = scratch.take(1024, stream, False)
    assert run(scratch, stream) != first.address
    first.give_back()
    assert [*cuda.pool] == [first.address] == [run(scratch, stream)]


@pytest.mark.parametrize("handle", [PER_THREAD_STREAM, 77])
def test_two_streams_with_one_handle_do_not_share(cuda, scratch, handle):
    first = run(scratch, handle)
    cuda.stream_ids[handle] = 1000
    assert run(scratch, handle) != first


def test_the_id_of_a_stream_is_not_taken_for_the_legacy_handle(cuda, scratch):
    cuda.stream_ids = {77: LEGACY_STREAM, 78: 0}
    assert len({run(scratch, stream) for stream in (LEGACY_STREAM, 77, 78)}) == 3


@pytest.mark.parametrize(("size", "is_captured"), [(LARGEST + 1, False), (1024, True)])
def test_large_or_captured_memory_is_not_kept(cuda, scratch, size, is_captured):
    kept = run(scratch, 77)
    cuda.capturing = {77} if is_captured else set()
    assert run(scratch, 77, size, is_captured) != kept and [*cuda.pool] == [kept]


@pytest.mark.parametrize("has_run", [False, True])
def test_nothing_is_kept_or_outgrown_in_another_context(cuda, scratch, has_run):
    before = {run(scratch, LEGACY_STREAM): 1024} if has_run else {}
    cuda.thread.contexts = [PRIMARY_CONTEXTS[1]]
    run(scratch, LEGACY_STREAM, 4096)
    assert cuda.pool == before
    cuda.thread.contexts = [PRIMARY_CONTEXTS[0]]
    assert run(scratch, LEGACY_STREAM) in cuda.pool


def test_a_stream_that_could_not_grow_may_later(cuda, scratch):
    run(scratch, 77)
    cuda.failures["cuMemAlloc"] = Status.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(tilec.TileError, match="4096 bytes for scratch space"):
        run(scratch, 77, 4096)
    cuda.failures.clear()
    assert {run(scratch, 77): 1024} == cuda.pool


def test_a_new_stream_inherits_the_memory_of_an_idle_one(cuda, scratch):
    owned = {stream: run(scratch, stream) for stream in CROWD}
    cuda.busy, cuda.capturing = set(CROWD) - {105}, {999}
    addresses = [run(scratch, 77) for _ in range(2 * KEEPING_STREAMS)]
    assert addresses[-1] == owned.pop(105) and not {*addresses} & {*owned.values()}
    assert run(scratch, 105) != addresses[-1]


def test_the_first_streams_record_nothing_and_so_are_never_inherited_from(cuda, scratch):
    lasting = {stream: run(scratch, stream) for stream in CROWD[:LASTING_STREAMS]}
    assert not cuda.events
    later = {run(scratch, stream) for stream in range(200, 200 + 10 * KEEPING_STREAMS)}
    assert later.isdisjoint(lasting.values())
    assert {stream: run(scratch, stream) for stream in lasting} == lasting


@pytest.mark.parametrize("reason", ["busy", "launching", "unrecorded", "recent"])
def test_memory_that_may_be_in_use_is_not_inherited(cuda, scratch, reason):
    owned = {run(scratch, stream) for stream in (LEGACY_STREAM, *CROWD[1:])}
    cuda.busy = set(CROWD) if reason == "busy" else set()
    if reason == "unrecorded":
        cuda.failures["cuEventRecord"] = Status.CUDA_ERROR_INVALID_VALUE
    for turn in range(4 * KEEPING_STREAMS):
        for stream in CROWD[1:] if reason == "recent" or not turn else ():
            taken = scratch.take(1024, stream, False)
            if reason != "launching":
                taken.give_back()
        assert run(scratch, 77) not in owned


def test_many_streams_and_sizes_keep_little_and_share_nothing_in_use(cuda, scratch):
    chance, last_user = random.Random(0), {}
    for _ in range(3000):
        stream, size = chance.randrange(100, 200), chance.randrange(1, LARGEST * 5 // 4)
        address = run(scratch, stream, size)
        assert last_user.get(address, stream) not in cuda.busy - {stream}
        last_user = {at: user for at, user in last_user.items() if at in cuda.pool}
        if address in cuda.pool:
            last_user[address] = stream
            assert cuda.pool[address] >= size
        cuda.busy = {each for each in cuda.busy if chance.random() < 0.98} | {stream}
        assert sum(cuda.pool.values()) <= KEEPING_STREAMS * LARGEST
    assert len(cuda.pool) == len(cuda.events) + LASTING_STREAMS == KEEPING_STREAMS
