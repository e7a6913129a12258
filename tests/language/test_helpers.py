"""Helpers, closures and captured Python state."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pytest

import tilec as ct


class Pair(NamedTuple):
    scale: int
    terms: list


def gather(first, /, *rest, scale=2, **named):
    return (first + sum(rest)) * scale + named.get("shift", 0)


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def twice(function):
    return lambda x: function(function(x))


def late_binding(n):
    def read():
        return n

    for _ in range(3):
        if n % 2:
            n += 3
        n += read()
    return read()


def decorated(n):
    @twice
    def step(x, by=n):
        return x * 2 + by

    return step(1)


def unpacking(n):
    first, *middle, (last, _) = [n, 2, 3, (n + 1, 0)]
    return first + len(middle) * last + sum(i * j for i in middle for j in range(i) if j != 1)


def find(n):
    for i in range(n):
        for j in range(i):
            if i * j == 6:
                return i * 10 + j
    return -1


PAIR, TABLE, SPAN = Pair(3, [4, 5]), {"a": 7}, range(2, 5)
SHIFTED = functools.partial(gather, 1, shift=5)

FUNCTIONS = {
    "arguments": lambda n: gather(n, *(1, 2), shift=n, **TABLE),
    "recursion": lambda n: power(n, 5),
    "returned closure": lambda n: twice(lambda x: x * n + 1)(2),
    "late binding": late_binding,
    "decorator": decorated,
    "unpacking": unpacking,
    "return from loops": find,
    "partial": lambda n: SHIFTED(n),
    "containers": lambda n: n * PAIR.scale + PAIR.terms[-1] + TABLE["a"] + sum(SPAN),
    "math": lambda n: math.prod((n, 2)) + math.comb(5, 2) + math.lcm(4, 6) + int(math.log2(8)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_helper_matches_python(device, name):
    helper = FUNCTIONS[name]

    @ct.kernel
    def run(out):
        ct.store(out, (ct.bid(0),), ct.full((1,), helper(ct.bid(0)), ct.i64))

    out = np.zeros(6, np.int64)
    run[6](out)
    assert out.tolist() == [helper(n) for n in range(6)]


def test_a_change_to_captured_state_is_seen(device):
    pair, members, factor = Pair(1, [2]), {1}, 1

    @ct.kernel
    def run(out):
        ct.store(out, (0,), ct.full((1,), factor * pair.terms[0] + len(members), ct.i64))

    def result():
        out = np.zeros(1, np.int64)
        run[1](out)
        return out[0]

    assert result() == 3
    pair.terms[0] = 5
    assert result() == 6
    members.add(2)
    assert result() == 7
    factor = 2
    assert result() == 12


def test_tile_file_definitions_come_in_any_order(device):
    kernel = ct.from_source("""
kernel run(out: i32[4]):
    grid 1
    fn add(x, by=WIDTH): return x + by
    store(out, (0,), apply(add, arange(WIDTH, dtype=i32), **options(times=2)))
fn options(**named): return named
fn apply(f, x, *, times): return apply(f, f(x), times=times - 1) if times else x
const WIDTH = HALF * 2
const HALF = (lambda: 2)()
""").run
    out = np.zeros(4, np.int32)
    kernel(out)
    assert out.tolist() == [8, 9, 10, 11]
