"""Every fact rule and simplification, by brute force over 8-bit operands."""

import random

import numpy as np
import pytest

from ir.evaluation import BINARY, COMPARISONS, Evaluation, exactly, expanded, holds, unknown
from tilec.ir.builder import Builder
from tilec.ir.facts import Fact
from tilec.ir.numbers import constant, storage
from tilec.ir.types import bool_, i8, i16, i64, u8, u64
from tilec.isa import arithmetic as isa
from tilec.isa.conversion import convert
from tilec.numerics import integer
from tilec.numerics.casts import CAST

TRIALS = 150
NUMPY = {
    integer.floordiv: np.floor_divide,
    integer.mod: np.mod,
    integer.cdiv: lambda a, b: a // b + (a % b != 0),
    integer.shift_left: np.left_shift,
    integer.shift_right: np.right_shift,
}


def some_numbers(chance, dtype):
    """Evenly spaced numbers, whose ends are often where rules change."""
    low, high = dtype.limits
    near = [
        n for n in (low, low + 1, -8, -2, -1, 0, 0, 1, 2, 3, 7, 8, 64, high) if low <= n <= high
    ]
    ends = [chance.choice([*near, chance.randint(low, high)]) for _ in range(2)]
    if chance.random() < 0.3:
        return np.array(ends[:1], storage(dtype))
    step = chance.choice([1, 1, 1, 2, 3, 4, 6, 16])
    multiples = [n for n in range(min(ends), max(ends) + 1) if n % step == 0]
    return np.array(multiples or ends, storage(dtype))


def operand(dtype, name, numbers):
    single = numbers.size == 1
    return (
        constant(dtype, numbers.item()) if single else unknown(dtype, name, exactly(numbers.flat))
    )


def outcome(build, dtype, **inputs):
    """What `build` makes of operands that have the tightest facts, and the code that it emits."""
    with Builder().active() as body:
        body.yields = [build(*(operand(dtype, *named) for named in inputs.items()))]
    return body


def trials(dtype):
    chance = random.Random(0)
    for _ in range(TRIALS):
        yield some_numbers(chance, dtype)[:, None], some_numbers(chance, dtype)[None, :]


@pytest.mark.parametrize("dtype", [i8, u8], ids=str)
@pytest.mark.parametrize("kind", BINARY + COMPARISONS, ids=lambda kind: kind.name)
def test_binary_rules_identities_and_expansions(kind, dtype):
    for a, b in trials(dtype):
        with np.errstate(all="ignore"):
            want = (NUMPY.get(kind) or kind.compute)(a, b)
        (result,) = outcome(kind, dtype, a=a, b=b).yields
        assert holds(result.fact, want), (a, b, result.fact)
        if result.op is None:  # simplified to an operand or a constant
            assert (Evaluation(a=a, b=b)[result] == want).all(), (a, b)
        body = outcome(lambda x, y: expanded(kind, x, y), dtype, a=a, b=b)
        assert (Evaluation(a=a, b=b).run(body)[0] == want).all(), (a, b)


@pytest.mark.parametrize("dtype", [i8, u8], ids=str)
def test_truncating_division(dtype):
    for a, b in trials(dtype):
        b = np.where((b == 0) | (b == -1), 1, b)
        whole = np.trunc(a / b)
        for kind, want in ((isa.quot, whole), (isa.rem, a - whole * b)):
            assert (Evaluation(a=a, b=b).run(outcome(kind, dtype, a=a, b=b))[0] == want).all()


@pytest.mark.parametrize("dtype", [i8, u8], ids=str)
def test_magnitudes_and_conversions(dtype):
    for a, _ in trials(dtype):
        assert holds(outcome(integer.absolute, dtype, a=a).yields[0].fact, abs(a))
        (got,) = Evaluation(a=a).run(outcome(integer.absolute.expand, dtype, a=a))
        assert (got == abs(a)).all()
        for kind in (CAST, convert):
            for new in (i8, u8, i16, i64, u64):
                with Builder().active():
                    fact = kind(operand(dtype, "a", a), to=new).fact
                assert holds(fact, a.astype(storage(new)))


def test_choices():
    for a, b in trials(i8):
        body = outcome(lambda x, y: isa.select(isa.lt(x, 3), x, y), i8, a=a, b=b)
        assert (Evaluation(a=a, b=b).run(body)[0] == np.where(a < 3, a, b)).all()


@pytest.mark.parametrize("kind", [isa.and_, isa.or_, isa.xor, *COMPARISONS], ids=lambda k: k.name)
def test_rules_on_bools(kind):
    for a, b in trials(bool_):
        (got,) = Evaluation(a=a, b=b).run(outcome(kind, bool_, a=a, b=b))
        assert (got == kind.compute(a, b)).all()


def test_combining_facts():
    for a, b in trials(i8):
        first, second = exactly(a.flat), exactly(b.flat)
        assert holds(first.either(second), np.union1d(a, b))
        if (shared := np.intersect1d(a, b)).size:
            assert holds(first.both(second), shared)


def test_rules_keep_what_alignment_needs():
    with Builder().active():
        row = isa.mul(unknown(i64, "row", Fact(0, 1000)), 48)
        assert isa.add(row, 32).fact[:3] == (32, 48032, 16)
        assert integer.floordiv(row, 4).fact[:3] == (0, 12000, 12)
        assert integer.mod(row, 16).number == 0
        assert isa.mul(unknown(i64, "any"), 48).fact.divisor == 16  # it may wrap around
