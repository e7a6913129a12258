"""The fact that limits an access, and the advice that lifts it."""

import numpy as np
import pytest

import tilec
from alignment import aligned
from explain.reading import amended, assert_improved, only_kernel
from lowering.harness import kernel_of
from tilec import cute

ROWS = """\
kernel rows(x: f16[M, N]{align}, y: f16[M, 32] align 16, shift: i32):
    grid cdiv(M, 64)
    example M = 64
    {require}
    store(y, (bid(0), 0), load(x, offset=(64 * bid(0), {origin}), shape=(64, 32)))
"""


def rows(align=" align 16", require="", origin="0"):
    return ROWS.format(align=align, require=require and f"require {require}", origin=origin)


def access_to(array, compiled):
    (found,) = (access for access in compiled.explain().accesses if access.array == array)
    return found


def halves(*shape, offset=0):
    return aligned(np.zeros(shape, np.float16), offset)


@pytest.mark.parametrize(
    ("source", "bits", "limit", "advice"),
    [
        (rows(), 16, "rows of `x` are `N` elements apart (nothing is declared about N)", ["N % 8"]),
        (rows(require="N % 2 == 0"), 32, "(`require N % 2 == 0`)", ["N % 8"]),
        (rows("", "N % 8 == 0"), 16, "('x' declares no alignment)", ["`x` with `align 16`"]),
        (rows(" align 8", "N % 8 == 0"), 64, "a multiple of 8 bytes", ["`x` with `align 16`"]),
        (rows("", origin="2"), 16, "`x` starts at", ["`x` with `align 4`", "N % 2"]),
        (rows(require="N % 8 == 0", origin="shift"), 16, "starts at any element", ["shift % 8"]),
        (rows(require="N % 8 == 0", origin="2 * shift"), 32, "multiple of 2", ["shift % 4"]),
        (rows(require="N % 8 == 0", origin="1"), 16, "the tile starts at element 1", []),
        (rows(origin="1"), 16, "the tile starts at element 1", []),
        (rows(require="N % 8 == 0"), 128, None, []),
    ],
)
def test_declarations(source, bits, limit, advice):
    compiled = only_kernel(source).compile()
    load = access_to("x", compiled)
    assert (load.bits, load.place.line) == (bits, 5)
    assert load.limit is None if limit is None else limit in load.limit.text
    assert len(load.advice) == len(advice)
    assert all(words in each.text for words, each in zip(advice, load.advice, strict=True))
    if advice:
        assert_improved(load, compiled, only_kernel(amended(source, load.advice)).compile())


def test_a_launch_is_told_of_its_own_arrays():
    kernel, y = only_kernel(rows(align="")), halves(64, 32)
    compiled = kernel.compile(halves(64, 2050)[:, :32], y, 0)
    load = access_to("x", compiled)
    assert (load.bits, load.limit.text) == (32, "rows of `x` are 4100 bytes apart (at this launch)")
    assert [each.text for each in load.advice] == [
        "make stride 0 of `x` a multiple of 8 (it is 2050)"
    ]
    assert_improved(load, compiled, kernel.compile(halves(64, 2056)[:, :32], y, 0))
    (advice,) = access_to("x", kernel.compile(halves(64, 32, offset=2), y, 0)).advice
    assert advice.text == "start `x` at a multiple of 16 bytes (it is 4 past one)"


def test_no_advice_is_given_that_the_layout_would_waste():
    kernel = kernel_of(
        "x: f32[N], y: f32[N]", "store(y, 0, load(x, 0, 128, layout=(32, 4):(1, 32)))"
    )
    load = access_to("x", kernel.compile())
    assert (load.bits, load.advice) == (32, ())
    assert "a thread holds 1 element" in load.limit.text


def test_an_offset_from_memory_can_be_assumed_divisible():
    def compiled(start):
        parameters = "at: i32[1], x: f16[64, 4096] align 16, y: f16[64, 32] align 16"
        copy = f"store(y, (0, 0), load(x, offset=(0, {start}), shape=(64, 32)))"
        return kernel_of(parameters, "start = load(at, 0, ())", copy).compile()

    load = access_to("x", before := compiled("start"))
    assert [each.text for each in load.advice] == [
        "pass what line 3 loads through `assume_divisible_by(..., 8)`"
    ]
    assert_improved(load, before, compiled("assume_divisible_by(start, 8)"))


GATHER = """\
kernel pick(ids: i32[64], x: f16[M, N] align 16, y: f16[64, 64] align 16):
    grid 1
    example M = 64
    store(y, (0, 0), gather(x, (load(ids, 0, 64)[:, None], {columns})))
"""


def test_a_gather_names_the_condition_that_fails():
    source = GATHER.format(columns="arange(64)")
    gather = access_to("x", compiled := only_kernel(source).compile())
    assert (gather.bits, gather.way) == (128, "realigned")
    assert gather.limit.text == "the array's rows are not known to be aligned"
    assert_improved(gather, compiled, only_kernel(amended(source, gather.advice)).compile())
    gather = access_to("x", only_kernel(GATHER.format(columns="2 * arange(64)")).compile())
    assert "not known to count up" in gather.limit.text and not gather.advice


@cute.kernel
def copy_rows(x, y):
    thread, _, _ = cute.arch.thread_idx()
    source, target = (cute.local_tile(each, (1, 8), (thread, 0)) for each in (x, y))
    target.store(source.load())


def test_a_thread_level_kernel_is_told_what_to_pass():
    def compiled(align, divisibility):
        x = cute.from_dlpack(halves(32, 64), align).mark_compact_shape_dynamic(
            1, None, divisibility
        )
        return copy_rows(x, cute.from_dlpack(halves(32, 64), 16)).compile(block=32)

    load = access_to("x", before := compiled(4, 1))
    assert load.bits == 16 and "with divisibility 1" in load.limit.text
    assert {(each.kind, each.multiple) for each in load.advice} == {
        ("assumed_align", 16),
        ("divisibility", 8),
    }
    assert_improved(load, before, compiled(16, 8))


def test_copies_of_a_helper_with_different_widths_are_told_apart():
    source = (
        "fn part(x, at):\n    return load(x, offset=(0, at), shape=(64, 32))\n"
        "kernel k(x: f16[64, 64] align 16, y: f16[64, 32] align 16):\n    grid 1\n"
        "    store(y, (0, 0), part(x, 0) + part(x, 8))\n    store(y, (0, 0), part(x, 2))\n"
    )
    loads = [x for x in tilec.from_source(source).k.compile().explain().accesses if x.array == "x"]
    assert [(x.place.line, x.place.caller.line, x.bits) for x in loads] == [(2, 5, 128), (2, 6, 32)]


@pytest.mark.parametrize(
    ("columns", "origin", "remedy"),
    [(1025, 0, "pad the rows of `x`"), (1028, 1, "start the tile at"), (1028, 4, None)],
)
def test_a_constant_limit_comes_with_the_change_that_lifts_it(columns, origin, remedy):
    kernel = kernel_of(
        f"x: f32[64, {columns}] align 16, y: f32[64, 16] align 16",
        f"store(y, (0, 0), load(x, offset=(0, {origin}), shape=(64, 16)))",
    )
    load = access_to("x", kernel.compile())
    assert (load.bits, load.advice) == (32 if remedy else 128, ())
    assert [remedy in x and x.endswith("of 4 elements") for x in load.notes] == [True][
        : bool(remedy)
    ]


def test_a_compiled_host_function_explains_its_one_kernel():
    def host(*alignments):
        for each in alignments:
            copy_rows(*(cute.from_dlpack(halves(32, 64), each) for _ in "xy")).launch(block=32)

    load = access_to("x", cute.compile(host, 2, 2))
    assert (load.bits, load.advice[0].text) == (16, "pass `x` with `assumed_align=16`")
    assert access_to("x", cute.compile(host, 16)).bits == 128
    with pytest.raises(tilec.TileError, match="launches copy_rows, copy_rows"):
        cute.compile(host, 2, 16).explain()
    with pytest.raises(tilec.TileError, match="launches none"):
        cute.compile(host).explain()
