import itertools
import math
import operator
from fractions import Fraction

import pytest

from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.errors import TileError
from tilec_runtime.expressions import evaluate

GRID = (5, 6, 7)
BINARY = {
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "lt", "le", "eq", "ne"]},
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "gcd": math.gcd,
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "cdiv": lambda a, b: b and math.ceil(Fraction(a, b)),
    "shl": lambda a, b: a << b if b >= 0 else 0,
    "shr": lambda a, b: a >> (b if b >= 0 else 1000),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_operators_on_literals_and_arguments(name):
    for a, b in itertools.product([-36, -7, -1, 0, 5, 2**70 + 1], [-2, 0, 1, 5]):
        expected = BINARY[name](a, b)
        assert evaluate((name, a, b), [], GRID) == expected
        assert evaluate((name, ("scalar", 0), ("scalar", 1)), [a, b], GRID) == expected


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        (("address", 0), 4096),
        (("extent", 0, 1), 3),
        (("stride", 0, 1), -1),
        (("scalar", 1), 0.5),
        (("grid", 2), 7),
        (("overlap", 0, 0), True),
        (("self_overlap", 0), True),
        (("neg", -3), 3),
        (("abs", -3), 3),
        (("not", 3), False),
        (("select", 0, 1, 2), 2),
        (("select", ("lt", 1, 2), 1, 2), 1),
        (("min", -math.inf, 0.1), -math.inf),
        (("ne", math.nan, math.nan), True),
        (("add", 1, 1), 2),
        (("add", 1.0, 1), 2.0),
    ],
)
def test_leaves_and_other_operators(expr, value):
    result = evaluate(expr, [ArrayInfo(4096, "f32", (2, 3), (0, -1)), 0.5], GRID)
    assert (result, type(result)) == (value, type(value))


def test_deep_shared_operands_are_computed_once():
    expr = ("scalar", 0)
    for _ in range(250):
        expr = ("add", expr, expr)
    assert evaluate(expr, [1], GRID) == 2**250


@pytest.mark.parametrize("expr", ["1", ("scalar", "0"), ("add", "1", 1)])
def test_text_never_enters_the_source(expr):
    with pytest.raises(TypeError):
        evaluate(expr, [1], GRID)


def test_a_huge_shift_is_refused():
    with pytest.raises(TileError, match="shift"):
        evaluate(("shl", 1, ("scalar", 0)), [2**60], GRID)
