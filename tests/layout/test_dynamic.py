"""Layouts over run-time values must agree with static ones, and never branch on a value."""

import operator

import pytest

from tilec import cute
from tilec.layout import Basis, ComposedLayout, Layout, LayoutError


class Hidden:
    """An integer that behaves as a kernel's scalars do: it computes, but cannot be inspected."""

    __hash__ = None

    def __init__(self, value, divisibility=1):
        self.value = value
        self.divisibility = divisibility

    def __bool__(self):
        raise AssertionError("branched on a run-time value")


def lift(function):
    return lambda a, b: (
        NotImplemented if isinstance(b, Basis) else Hidden(function(*reveal((a, b))))
    )


for name in ["add", "sub", "mul", "floordiv", "mod", "xor", "and", "rshift", "lshift", "eq", "ne"]:
    function = getattr(operator, f"__{name}__")
    setattr(Hidden, f"__{name}__", lift(function))
    setattr(Hidden, f"__r{name}__", lift(lambda a, b, function=function: function(b, a)))


def reveal(value):
    match value:
        case Hidden():
            return value.value
        case tuple():
            return tuple(map(reveal, value))
        case Basis():
            return Basis(value.axis, reveal(value.scale))
        case Layout():
            return Layout(reveal(value.shape), reveal(value.stride))
        case ComposedLayout():
            return ComposedLayout(value.inner, reveal(value.offset), reveal(value.outer))
    return value


def meaning(value):
    value = reveal(value)
    if isinstance(value, Layout | ComposedLayout):
        return cute.offsets(value).tolist()
    return value


def matrix(m, n):
    return cute.row_major((m, n))


SUPPORTED = {
    "index": lambda m, n, i: matrix(m, n)(i),
    "measures": lambda m, n, i: (cute.size(matrix(m, n)), cute.cosize(matrix(m, n))),
    "idx2crd": lambda m, n, i: cute.idx2crd(i, (2, (m, n))),
    "ceil_div": lambda m, n, i: cute.ceil_div((m, n), (4, i)),
    "coalesce": lambda m, n, i: cute.coalesce(Layout((m, n, 2))),
    "like": lambda m, n, i: cute.make_layout_like(matrix(m, n)),
    "zipped_divide": lambda m, n, i: cute.zipped_divide(matrix(m, n), (4, 8)),
    "run-time tile": lambda m, n, i: cute.zipped_divide(matrix(m, n), (i, 8)),
    "flat divide of a compact layout": lambda m, n, i: cute.logical_divide(Layout((m, n)), 8),
    "divide within a static mode": lambda m, n, i: cute.logical_divide(Layout((4, m), (1, n)), 2),
    "divide across a static mode": lambda m, n, i: cute.logical_divide(Layout((4, m), (1, n)), 8),
    "run-time stride": lambda m, n, i: cute.composition(
        Layout((4, 8), (n, 1)), Layout((2, 8), (16, 1))
    ),
    "transpose": lambda m, n, i: cute.composition(matrix(m, n), matrix(n, m)),
    "complement": lambda m, n, i: cute.complement(Layout(4, 2), n),
    "right_inverse": lambda m, n, i: cute.right_inverse(matrix(m, n)),
    "left_inverse": lambda m, n, i: cute.left_inverse(matrix(m, n)),
    "product": lambda m, n, i: cute.blocked_product(matrix(2, 2), matrix(m, n)),
    "tile_to_shape": lambda m, n, i: cute.tile_to_shape(matrix(2, 4), (m, n)),
    "local_tile": lambda m, n, i: cute.local_tile(matrix(m, n), (2, 4), (i, None)),
    "coordinates": lambda m, n, i: cute.local_tile(cute.make_identity_layout((m, n)), (4, 8), i),
    "local_partition": lambda m, n, i: cute.local_partition(matrix(m, n), matrix(2, 4), i),
    "narrowing recast": lambda m, n, i: cute.recast_layout(8, 32, matrix(m, n)),
    "swizzle": lambda m, n, i: cute.composition(cute.Swizzle(2, 1, 3), matrix(m, n))(i, 5),
}


@pytest.mark.parametrize("name", SUPPORTED)
def test_agrees_with_the_static_result(name):
    values = 10, 12, 3
    assert meaning(SUPPORTED[name](*map(Hidden, values))) == meaning(SUPPORTED[name](*values))


UNSURE = {
    "a tile that may cross a mode": lambda m, n: cute.composition(matrix(m, n), 4),
    "a mode used twice": lambda m, n: cute.composition(matrix(m, n), Layout((m, m), (1, 1))),
    "modes that may overlap": lambda m, n: cute.complement(Layout((4, 4), (1, n)), 64),
    "an element that may be split": lambda m, n: cute.recast_layout(32, 16, matrix(m, n)),
    "a table": lambda m, n: cute.offsets(matrix(m, n)),
}


@pytest.mark.parametrize("name", UNSURE)
def test_refuses_what_it_cannot_prove(name):
    with pytest.raises(LayoutError):
        UNSURE[name](Hidden(10), Hidden(12))


def test_what_is_static_stays_static():
    m, n = Hidden(10), Hidden(12)
    assert cute.zipped_divide(matrix(m, n), (4, 8))[0] == Layout((4, 8), (n, 1))
    assert cute.max_common_vector(Layout((8, m), (1, n)), Layout((8, m))) == 8


def test_known_divisibility_allows_a_widening_recast():
    wide = cute.recast_layout(64, 16, matrix(Hidden(10), Hidden(12, divisibility=4)))
    assert reveal(wide) == matrix(10, 3)
