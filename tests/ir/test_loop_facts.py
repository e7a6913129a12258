"""Facts found round loops hold on every trip, and narrowing by them changes no result."""

import itertools
import random

import numpy as np
import pytest

from ir.evaluation import BINARY, COMPARISONS, Evaluation, exactly, expanded, unknown
from tilec.analysis.host import LaunchFacts
from tilec.ir.builder import Builder, emit
from tilec.ir.control import FOR, build_region, emit_control, if_else
from tilec.ir.facts import Fact
from tilec.ir.nodes import Value
from tilec.ir.numbers import constant
from tilec.ir.types import Type, i8, i32, i64, index, u32, u64
from tilec.isa import arithmetic as isa
from tilec.isa.base import Instruction
from tilec.isa.conversion import convert
from tilec.numerics import integer
from tilec.passes.facts import complete_facts
from tilec.passes.narrow import narrow_indices

PROGRAMS = 50
SMALL = [0, 1, -1, 2, 3, 4, 7, 8, 16, -24, 31, 32, 33, 63, 64, 100]
LARGE = [
    sign * (2**bits + step) for bits in (30, 31, 32) for step in (-1, 0, 1) for sign in (1, -1)
]
LIMITS = [2**63 - 1, -(2**63)]


class Observe(Instruction):
    """Stands for a store: it keeps a result in sight through a pass."""

    pure = False

    def simulate(self, machine, op, *operands):
        return operands


OBSERVE = Observe("observe")


def loop(begin, end, initial, body):
    params = [Value(Type(index)), *(Value(value.type) for value in initial)]
    return emit_control(FOR, [begin, end, *initial], build_region(body, *params))


def finished(build):
    """A program's body with its facts complete. It ends with an op that takes each result."""
    with Builder().active() as body:
        for value in build():
            emit(OBSERVE, [value], value.type)
    complete_facts(body, LaunchFacts(None))
    return body


def random_values(chance, pool, numbers, depth):
    """Extends `pool` with arithmetic, branches and loops."""
    pool, dtype = list(pool), pool[0].dtype

    def some():
        literal = chance.random() < 0.3
        return constant(dtype, chance.choice(numbers)) if literal else chance.choice(pool[-5:])

    def nested(*more):
        return random_values(chance, [*pool, *more], numbers, depth - 1)[-2:]

    def trip(counter, *carried):
        return nested(convert(counter, to=dtype), *carried)

    for _ in range(4):
        roll, condition = chance.random(), chance.choice(COMPARISONS)(some(), some())
        if roll < 0.25 and depth:
            begin = isa.minimum(convert(some(), to=index), 2**62)
            pool += loop(begin, isa.add(begin, chance.randrange(5)), [some(), some()], trip)
        elif roll < 0.35 and depth:
            pool += if_else(condition, nested, nested)
        elif roll < 0.42:
            pool.append(isa.select(condition, some(), some()))
        elif roll < 0.5:
            pool.append(convert(convert(some(), to=chance.choice([i8, i32, u32, u64])), to=dtype))
        else:
            pool.append(expanded(chance.choice(BINARY), some(), some()))
    return pool


def random_program(seed, dtype, numbers):
    chance = random.Random(seed)
    samples = {name: chance.sample(numbers, 3) for name in "abc"}
    inputs = [unknown(dtype, name, exactly(values)) for name, values in samples.items()]
    body = finished(lambda: random_values(chance, inputs, numbers, depth=2)[3:])
    runs = [{name: np.array([v[i]]) for name, v in samples.items()} for i in range(3)]
    return body, runs


def results(body, inputs):
    evaluation = Evaluation(**inputs)
    evaluation.run(body)
    return [evaluation[op.result].tolist() for op in body.ops if op.kind is OBSERVE]


def test_fixpoints_hold_when_values_wrap_around():
    for seed in range(PROGRAMS):
        body, runs = random_program(seed, i8, [*SMALL, 127, -128])
        for inputs in runs:
            assert len(results(body, inputs)) >= 4  # evaluating checks every fact


@pytest.mark.parametrize("numbers", [SMALL, SMALL + LARGE, SMALL + LARGE + LIMITS], ids=len)
def test_narrowing_changes_no_result(numbers):
    for seed in range(PROGRAMS):
        body, runs = random_program(seed, index, numbers)
        narrowed = narrow_indices(body)
        assert all(value.dtype is not index for value in narrowed.uses())
        for inputs in runs:
            assert results(narrowed, inputs) == results(body, inputs), seed


@pytest.mark.parametrize("kind", BINARY + COMPARISONS, ids=lambda kind: kind.name)
def test_narrowing_each_op_near_the_limits(kind):
    spans = [
        (0, 31),
        (0, 70),
        (-1, 1),
        (1, 2**31 - 1),
        (-(2**31), 2**31 - 1),
        (-(2**31), -1),
        (0, 2**31),
        (2**32 - 1, 2**32),
        (-(2**63), 2**63 - 1),
    ]
    for spanned in itertools.product(spans, repeat=2):
        a, b = (
            np.array([n for n in (*span, *SMALL, *LARGE) if span[0] <= n <= span[1]])
            for span in spanned
        )
        x, y = (unknown(index, name, Fact(*span)) for name, span in zip("ab", spanned, strict=True))
        body = finished(lambda x=x, y=y: [expanded(kind, x, y)])
        inputs = {"a": a[:, None], "b": b[None, :]}
        assert results(narrow_indices(body), inputs) == results(body, inputs), spanned


def test_a_rule_that_stops_applying_leaves_no_fact_behind():
    def trip(_, amount, shifted):
        return [isa.add(amount, 1), isa.shl(1, amount)]

    zero = constant(index, 0)
    body = finished(lambda: loop(zero, constant(index, 41), [zero, zero], trip))
    assert results(narrow_indices(body), {}) == [[41], [2**40]]


def test_loops_keep_divisibility_and_bounded_ranges():
    def trip(_, offset, slot):
        return [isa.add(offset, 48), expanded(integer.mod, isa.add(slot, 1), constant(index, 4))]

    zero = constant(index, 0)
    body = finished(lambda: loop(zero, unknown(index, "n"), [constant(index, 32), zero], trip))
    offset, slot = body.ops[0].results
    assert offset.fact.divisor == 16
    assert slot.fact[:2] == (0, 3)
    assert [result.dtype for result in narrow_indices(body).ops[0].results] == [i64, i32]
