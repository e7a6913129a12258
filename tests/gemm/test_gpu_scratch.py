"""Runs that are under way together never share scratch memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemm.test_gpu import exact, planned
from tilec_runtime.driver import checked, get_device
from tilec_runtime.scratch import KEEPING_STREAMS, LASTING_STREAMS, Scratch
from tilec_runtime.streams import LEGACY_STREAM, PER_THREAD_STREAM

pytestmark = pytest.mark.gpu
DELAY_CYCLES = 20_000_000


@pytest.fixture
def gpu(torch):
    torch.zeros(1, device="cuda")  # which makes its context current
    return get_device(0)


def counting(torch):
    """A split-K plan that adds its product to D, so that one wrong run shows at the end."""
    plan, a, b, d = planned(torch, "cuda", "split-K")
    plan.C, plan.beta = d, 1.0
    plan.run()
    d.zero_()
    torch.cuda.synchronize()
    return plan, exact(a, b)


def address_on(scratch, stream):
    taken = scratch.take(1024, stream, False)
    taken.give_back()
    return taken.address


@pytest.mark.parametrize("kind", ["legacy", "per thread", "side"])
def test_threads_run_on_one_handle(torch, gpu, kind):
    stream = {"legacy": LEGACY_STREAM, "per thread": PER_THREAD_STREAM, "side": torch.cuda.Stream()}
    plans, together = [counting(torch) for _ in range(3)], threading.Barrier(3, timeout=30)

    def work(plan):
        with gpu.current():
            together.wait()
            for _ in range(300):
                last = plan.run(sync=False, stream=stream[kind])
            last.sync()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [plan for plan, _ in plans]))
    assert all(torch.equal(plan.D, 300 * product) for plan, product in plans)


def test_each_thread_keeps_its_own_for_the_per_thread_stream(gpu):
    scratch = Scratch(gpu)

    def twice():
        with gpu.current():
            return {address_on(scratch, PER_THREAD_STREAM) for _ in range(2)}

    with ThreadPoolExecutor(1) as thread:
        ours, theirs = twice(), thread.submit(twice).result()
    assert len(ours) == len(theirs) == 1 and ours != theirs


def test_streams_are_destroyed_with_runs_pending(torch, gpu):
    plans, cuda = [counting(torch) for _ in range(KEEPING_STREAMS + 4)], gpu.cuda
    for _ in range(3):  # the later streams inherit from the earlier
        torch.cuda._sleep(DELAY_CYCLES)  # which blocking streams wait for, and then start together
        for plan, _ in plans:
            stream = checked(cuda.cuStreamCreate(0), "making a stream")
            for _ in range(5):
                plan.run(sync=False, stream=stream)
            checked(cuda.cuStreamDestroy(stream), "destroying a stream")
        torch.cuda.synchronize()
    assert all(torch.equal(plan.D, 15 * product) for plan, product in plans)


def test_a_graph_does_not_use_what_its_stream_keeps(torch):
    (plan, product), (other, other_product) = counting(torch), counting(torch)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    for _ in range(4):  # until its launches are packed for this stream
        plan.run(stream=side)
    with torch.cuda.graph(graph, stream=side):
        plan.run()
    torch.cuda._sleep(DELAY_CYCLES)
    side.wait_stream(torch.cuda.current_stream())
    for _ in range(50):
        graph.replay()
        other.run(sync=False, stream=side)
    torch.cuda.synchronize()
    assert torch.equal(plan.D, 54 * product) and torch.equal(other.D, 50 * other_product)


def test_streams_come_and_go_during_the_capture_of_another(torch, gpu):
    plan, product = counting(torch)
    scratch, graph, count = Scratch(gpu), torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    captured, side, *others = (torch.cuda.Stream() for _ in range(KEEPING_STREAMS + 2))
    others.insert(1 + LASTING_STREAMS, captured)  # the first that can be inherited from
    owned = {each: address_on(scratch, each.cuda_stream) for each in others[1:]}
    with torch.cuda.graph(graph, stream=captured):
        count += 1
        for _ in range(2 * KEEPING_STREAMS):
            inherited = address_on(scratch, others[0].cuda_stream)
            plan.run(sync=False, stream=side)
    graph.replay()
    torch.cuda.synchronize()
    assert inherited == owned[captured] and count.item() == 1
    assert torch.equal(plan.D, 2 * KEEPING_STREAMS * product)
