"""Turns a `require` into a check at each launch, and into facts for the compiler's proofs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tilec.analysis.host import HOST_ONLY, host_expr
from tilec.frontend.signature import Signature
from tilec.frontend.statements import Frame
from tilec.ir.facts import Fact
from tilec.ir.nodes import Value
from tilec.isa.arithmetic import and_, eq, le, lt, select
from tilec.numerics.casts import CAST
from tilec.numerics.integer import mod
from tilec.ops.tile import Tile
from tilec_runtime.errors import TileError
from tilec_runtime.plan import Check, Expr


def require(node: ast.expr, signature: Signature) -> None:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for part in node.values:
            require(part, signature)
        return
    span, text = signature.syntax.source.span(node), ast.unparse(node)
    frame = Frame(signature.syntax.source, signature.as_passed, (), None, signature.frame.progress)
    holds = frame.condition(node)
    condition = holds if isinstance(holds, bool) else host_expr(holds)
    if condition is None:
        raise TileError(f"`require` {HOST_ONLY}", span)
    message = f"the kernel requires {text}, which is false"
    signature.launch.promise(Check(condition, message, tuple(_shown(node, signature)), span))
    if isinstance(holds, Value):
        _learn(holds, f"`require {text}`")


def _shown(node: ast.expr, signature: Signature) -> Iterator[tuple[str, Expr]]:
    names = {part.id: part for part in ast.walk(node) if isinstance(part, ast.Name)}
    for name in sorted(names.keys() & set(signature.scope.names())):
        value = signature.scope.lookup(name)
        expr = host_expr(value._value) if isinstance(value, Tile) else value
        if isinstance(expr, int | float) or (isinstance(value, Tile) and expr is not None):
            origin = signature.origins.get(name)
            yield (f"{name}, {origin}," if origin else name), expr


def _narrow(value: Value, fact: Fact) -> None:
    if value.number is None and value.dtype.is_integer:
        value.fact = fact.both(value.fact)
        widened = value.made_by(CAST)
        if widened and widened.operands[0].fact.fits(value.dtype):
            _narrow(widened.operands[0], fact)


def _is_conjunction(test: Value, _then: Value, otherwise: Value) -> bool:
    return otherwise is test or otherwise.number == 0


def _learn(truth: Value, reason: str) -> None:
    op = truth.op
    if op is None or op.operands[-1].dtype.is_float:
        return
    if op.kind is and_ or (op.kind is select and _is_conjunction(*op.operands)):
        _learn(op.operands[0], reason)
        _learn(op.operands[1], reason)
    elif op.kind in (lt, le):
        (a, b), gap = op.operands, op.kind is lt
        _narrow(a, Fact(a.fact.low, b.fact.high - gap))
        _narrow(b, Fact(a.fact.low + gap, b.fact.high))
    elif op.kind is eq:
        for a, b in (op.operands, op.operands[::-1]):
            inner = a.made_by(mod) or a.made_by(and_)
            if inner and b.number == 0 and (number := inner.operands[1].number):
                # The mask's lowest run of ones is the part that proves a divisor.
                divisor = abs(int(number)) if inner.kind is mod else int(number) + 1 & ~int(number)
                _narrow(inner.operands[0], Fact(*a.dtype.limits, divisor or 1, reason))
            _narrow(a, b.fact._replace(reason=reason))
