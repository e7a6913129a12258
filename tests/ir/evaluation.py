"""Integer programs built op by op, and their values on the simulator."""

import math

import numpy as np

from tilec.ir.control import FOR, IF
from tilec.ir.facts import Fact
from tilec.ir.nodes import Constant, Input
from tilec.ir.numbers import storage, stored
from tilec.isa import arithmetic as isa
from tilec.numerics import integer

BINARY = [
    *(isa.add, isa.sub, isa.mul, isa.minimum, isa.maximum, isa.and_, isa.or_, isa.xor),
    *(integer.floordiv, integer.mod, integer.cdiv, integer.shift_left, integer.shift_right),
]
COMPARISONS = [isa.lt, isa.le, isa.eq, isa.ne]


def unknown(dtype, name, fact=None):
    value = Input(dtype, name, name)
    value.fact = fact or value.fact
    return value


def exactly(numbers):
    return Fact.of_numbers([int(number) for number in numbers])


def holds(fact, numbers):
    actual = exactly(set(numbers.ravel().tolist()))
    divides = math.gcd(actual.divisor, fact.divisor) == fact.divisor
    return fact.low <= actual.low and actual.high <= fact.high and divides


class Evaluation:
    """Runs instructions on arrays, one for each input by name, and checks every value's fact.

    Conditions and loop bounds must be single numbers.
    """

    def __init__(self, **inputs):
        self.inputs, self.values = inputs, {}

    def __getitem__(self, value):
        if isinstance(value, Input):
            return self.inputs[value.name].astype(storage(value.dtype))
        return stored(value) if isinstance(value, Constant) else self.values[value]

    def bind(self, values, arrays):
        for value, numbers in zip(values, arrays, strict=True):
            assert holds(value.fact, numbers), (value.op.kind.name, value.fact, numbers)
            self.values[value] = numbers

    def run(self, region, *params):
        self.bind(region.params, params)
        for op in region.ops:
            operands = [self[operand] for operand in op.operands]
            if op.kind is IF:
                results = self.run(op.regions[0 if operands[0].item() else 1])
            elif op.kind is FOR:
                begin, end, *results = operands
                for counter in range(begin.item(), end.item()):
                    results = self.run(op.regions[0], np.array([counter], begin.dtype), *results)
            else:
                with np.errstate(all="ignore"):
                    results = op.kind.simulate(None, op, *operands)
            self.bind(op.results, results)
        return [self[value] for value in region.yields]


def expanded(kind, *operands):
    """An op as machine instructions."""
    return getattr(kind, "expand", kind)(*operands)
