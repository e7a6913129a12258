"""The prover of linear inequalities proves the usual bounds, and never a false one."""

import itertools
import random

import numpy as np
import pytest

from ir.evaluation import unknown
from tilec.analysis.linear import Prover, Window
from tilec.ir.builder import Builder, emit
from tilec.ir.control import counted_loop
from tilec.ir.facts import Fact
from tilec.ir.numbers import constant
from tilec.ir.types import Type, i8, index
from tilec.isa.arithmetic import add, maximum, minimum, mul, sub
from tilec.numerics.casts import cast
from tilec.numerics.integer import cdiv, floordiv, mod
from tilec.ops.creation import BLOCK_ID
from tilec_runtime.expressions import evaluate

TRIALS = 40
NUMPY = {
    add: np.add,
    sub: np.subtract,
    mul: np.multiply,
    minimum: np.minimum,
    maximum: np.maximum,
    mod: lambda a, b: np.where(b == 0, 0, a % np.where(b == 0, 1, b)),
    floordiv: np.floor_divide,
    cdiv: lambda a, b: -(-a // b),
}


def block_below(count):
    return emit(BLOCK_ID, [count], Type(index), axis=0)


class Launch:
    """Answers for one value of the only argument."""

    def __init__(self, n):
        self.n = n

    def observe(self, expr):
        return evaluate(expr, [self.n], (1, 1, 1))


def size_argument(fact):
    value = unknown(index, "n", fact)
    value.expr = ("scalar", 0)
    return value


def random_terms(chance):
    """Values made of a size and a block below some fraction of it, with all that they can be."""
    step, tile, rounding = (
        chance.choice([1, 2, 8]),
        chance.choice([1, 3, 4, 8]),
        chance.choice([floordiv, cdiv]),
    )
    sizes, blocks = np.array(
        [(n, b) for n in range(0, 161, step) for b in range(NUMPY[rounding](n, tile))]
    ).T
    size = size_argument(Fact(0, 160, step))
    block = block_below(rounding(size, tile))
    terms = [(size, sizes), (block, blocks), (mul(block, tile), blocks * tile)]
    for _ in range(4):
        kind, (a, first), (b, second) = chance.choice(list(NUMPY)), *chance.choices(terms, k=2)
        if kind in (floordiv, cdiv) or chance.random() < 0.5:
            second = chance.choice([-3, -1, 2, 3, 4, 8])
            b = constant(index, second)
        terms.append((kind(a, b), NUMPY[kind](first, second)))
    wrapped, numbers = chance.choice(terms)
    terms.append((cast(cast(wrapped, i8), index), numbers.astype(np.int8).astype(np.int64)))
    return terms


@pytest.mark.parametrize("launched", [False, True])
def test_nothing_false_is_proved(launched):
    proofs = 0
    for seed in range(TRIALS):
        chance = random.Random(seed)
        with Builder().active():
            terms = random_terms(chance)
        n = int(chance.choice(terms[0][1]))
        prover = Prover(Launch(n) if launched else None)
        cases = terms[0][1] == n if launched else slice(None)
        for (origin, starts), (extent, ends) in itertools.product(terms, repeat=2):
            room = (ends - starts)[cases]
            # The first size that is too large.
            assert not prover.ends_inside(Window(origin, extent, int(room.min()) + 1)), seed
            proofs += prover.ends_inside(Window(origin, extent, int(room.min())))
            if prover.starts_inside(Window(origin, extent, 1)):
                assert starts[cases].min() >= 0, seed
            if prover.alike(Window(origin, extent, 4), Window(terms[2][0], terms[0][0], 4)):
                lanes = np.arange(4)[:, None]
                one, other = (
                    ((first + lanes >= 0) & (first + lanes < end))[:, cases]
                    for first, end in ((starts, ends), (terms[2][1], terms[0][1]))
                )
                assert (one == other).all(), seed
    assert proofs > TRIALS * 8 * 8 / 2


@pytest.mark.parametrize(
    ("rounding", "divisor", "launch", "inside"),
    [
        (floordiv, 1, None, True),
        (cdiv, 1, None, False),
        (cdiv, 128, None, True),
        (cdiv, 64, None, False),
        (cdiv, 1, Launch(1024), True),
        (cdiv, 1, Launch(1000), False),
    ],
)
def test_a_blocks_tile_lies_inside_its_array(rounding, divisor, launch, inside):
    with Builder().active():
        size = size_argument(Fact(0, 2**40, divisor))
        origin = mul(block_below(rounding(size, 128)), 128)
    assert Prover(launch).inside(Window(origin, size, 128)) == inside


@pytest.mark.parametrize("least", [0, 1])
def test_a_clamped_or_wrapped_index_needs_a_positive_size(least):
    with Builder().active():
        size, head = size_argument(Fact(least, 2**31)), unknown(index, "h", Fact(0, 2**31))
        origins = minimum(floordiv(head, 4), sub(size, 1)), mod(head, size)
    assert [Prover().inside(Window(origin, size, 1)) for origin in origins] == [least > 0] * 2


@pytest.mark.parametrize(("low", "high"), [(0, 9), (-9, 0), (-9, 9), (-1, -1), (-3, -3)])
def test_a_strided_counter_stops_short_of_its_distance(low, high):
    covered = []
    with Builder().active():
        distance = size_argument(Fact(-99, 99))
        step = constant(index, low) if low == high else unknown(index, "step", Fact(low, high))
        trips = cdiv(distance, step)
        counted_loop(constant(index, 0), trips, [], lambda n: covered.append(mul(n, step)))
    prover = Prover()
    for pair, holds in (((*covered, distance), low >= 0), ((distance, *covered), high <= 0)):
        assert prover.ends_inside(Window(*pair, 1)) == holds
        assert not prover.ends_inside(Window(*pair, 2))
