"""Integer division and shifts, with Python's rounding and NumPy's results at the edges."""

from __future__ import annotations

from tilec.ir import facts
from tilec.ir.elementwise import Composite
from tilec.ir.nodes import Number, Value
from tilec.ir.numbers import constant
from tilec.isa.arithmetic import (
    add,
    and_,
    eq,
    le,
    lt,
    maximum,
    minimum,
    ne,
    or_,
    quot,
    rem,
    select,
    shl,
    shr,
    sub,
    unit,
    xor,
)


def divide(a: Value, b: Value | Number) -> tuple[Value, Value]:
    """The quotient, rounded down, and the remainder. Both are zero when `b` is."""
    b = b if isinstance(b, Value) else constant(a.dtype, b)
    if a.fact.low >= 0 and a.fact.high < b.fact.low:
        return constant(a.dtype, 0, a.shape), a
    power = b.number
    if isinstance(power, int) and power > 0 and power & (power - 1) == 0:
        return shr(a, power.bit_length() - 1), and_(a, power - 1)
    if a.fact.low >= 0 and b.fact.low > 0:
        return quot(a, b), rem(a, b)
    # LLVM leaves dividing by zero undefined, and the least integer by -1.
    zero = eq(b, 0)
    negates = eq(b, -1) if b.fact.low < 0 else constant(zero.dtype, False)
    safe = select(or_(zero, negates), 1, b)
    quotient, remainder = quot(a, safe), rem(a, safe)
    if a.fact.low < 0 or b.fact.low < 0:
        too_high = and_(ne(remainder, 0), xor(lt(a, 0), lt(b, 0)))
        quotient = select(negates, sub(0, a), select(too_high, sub(quotient, 1), quotient))
        remainder = select(too_high, add(remainder, b), remainder)
    return select(zero, 0, quotient), remainder


def _ceiling(a: Value, b: Value) -> Value:
    if a.fact.low >= 0 and b.fact.low > 0 and facts.add(a.fact, b.fact).fits(a.dtype):
        return divide(add(a, sub(b, 1)), b)[0]
    quotient, remainder = divide(a, b)
    return select(eq(remainder, 0), quotient, add(quotient, 1))


def _shift_fits(amount: Value) -> Value:
    return and_(le(0, amount), lt(amount, amount.dtype.bits))


def _shift_left(a: Value, amount: Value) -> Value:
    return select(_shift_fits(amount), shl(a, and_(amount, a.dtype.bits - 1)), 0)


def _shift_right(a: Value, amount: Value) -> Value:
    last = a.dtype.bits - 1
    if a.dtype.kind == "signed":
        return shr(a, select(_shift_fits(amount), and_(amount, last), last))
    return select(_shift_fits(amount), shr(a, and_(amount, last)), 0)


def clamp(value: Value, low: Value | int, high: Value | int) -> Value:
    return minimum(maximum(value, low), high)


floordiv = Composite(
    "floordiv", lambda a, b: divide(a, b)[0], fact=facts.floordiv, identity=unit(1), host="floordiv"
)
mod = Composite("mod", lambda a, b: divide(a, b)[1], fact=facts.mod, host="mod")
cdiv = Composite("cdiv", _ceiling, fact=facts.cdiv, identity=unit(1), host="cdiv")
shift_left = Composite("lshift", _shift_left, fact=facts.shift_left, identity=unit(0), host="shl")
shift_right = Composite(
    "rshift", _shift_right, fact=facts.shift_right, identity=unit(0), host="shr"
)
absolute = Composite(
    "iabs",
    lambda a: a if a.fact.low >= 0 else maximum(a, sub(0, a)),
    fact=facts.absolute,
    identity=lambda a: a if a.fact.low >= 0 else None,
    host="abs",
)
