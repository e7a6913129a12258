"""Evaluates expressions: constants in Python, and the rest into Tile IR."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType
from typing import Any

from tilec.frontend.merging import from_slots, joined, to_slots
from tilec.frontend.python import function_syntax
from tilec.frontend.scopes import (
    Captures,
    Closure,
    PythonScope,
    Scope,
    Variables,
    assigned_names,
    frozen,
    unknown_name,
)
from tilec.frontend.syntax import LayoutLiteral, Source
from tilec.ir.builder import builder
from tilec.ir.control import IF, emit_control
from tilec.ir.nodes import Region, Value
from tilec.ir.types import DType
from tilec.isa.arithmetic import not_, select
from tilec.layout import Layout
from tilec.limits import MAX_REGION_DEPTH, MAX_STEPS, MAX_UNROLL
from tilec.ops import arithmetic
from tilec.ops.builtins import BUILTINS, static_iter
from tilec.ops.tile import Array, NotConstantError, Tile, describe
from tilec_runtime.errors import Span, TileError

_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: arithmetic.add,
    ast.Sub: arithmetic.sub,
    ast.Mult: arithmetic.mul,
    ast.Div: arithmetic.truediv,
    ast.FloorDiv: arithmetic.floordiv,
    ast.Mod: arithmetic.mod,
    ast.Pow: arithmetic.pow,
    ast.BitAnd: arithmetic.bitwise_and,
    ast.BitOr: arithmetic.bitwise_or,
    ast.BitXor: arithmetic.bitwise_xor,
    ast.LShift: arithmetic.bitwise_lshift,
    ast.RShift: arithmetic.bitwise_rshift,
    ast.Lt: arithmetic.less,
    ast.LtE: arithmetic.less_equal,
    ast.Gt: arithmetic.greater,
    ast.GtE: arithmetic.greater_equal,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_HOST_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Progress:
    """What the calls within one kernel share."""

    captures: Captures = field(default_factory=Captures)
    steps: int = 0
    regions: int = 0


class Evaluator:
    def __init__(
        self, source: Source, scope: Scope, caller: Span | None, progress: Progress
    ) -> None:
        self.source, self.scope, self.caller, self.progress = source, scope, caller, progress

    def visit(self, node: ast.AST) -> Any:
        """Evaluates or executes a node. This is where ops and errors get their source position."""
        current, span = builder(), self.source.span(node, self.caller)
        outer, current.span = current.span, span
        try:
            self.progress.steps += 1
            if self.progress.steps > MAX_STEPS:
                raise TileError(
                    f"the kernel is over the limit of {MAX_STEPS:,} steps once helpers are inlined "
                    "and loops unrolled; use run-time loops over `range`, nested less deeply"
                )
            handler = getattr(self, f"visit_{type(node).__name__}", None)
            if handler is None:
                raise TileError(f"a kernel cannot use this part of Python ({type(node).__name__})")
            return handler(node)
        except TileError as error:
            error.span = error.span or span
            raise
        finally:
            current.span = outer

    @contextmanager
    def nested(self, region: Region) -> Iterator[Region]:
        if self.progress.regions >= MAX_REGION_DEPTH:
            raise TileError(f"run-time branches and loops nest over {MAX_REGION_DEPTH} deep here")
        self.progress.regions += 1
        with builder().inside(region):
            yield region
        self.progress.regions -= 1

    def inline(self, helper: Closure, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, variables: Variables) -> None:
        if isinstance(target, ast.Name):
            variables.values[target.id] = value
            return
        if not isinstance(target, ast.Tuple | ast.List):
            raise TileError(
                "only variables can be assigned, since tiles and tuples are immutable; "
                "write to an array with store(...), or choose elements with where(...)"
            )
        items, targets = list(static_iter(value)), list(target.elts)
        for position, part in enumerate(target.elts):
            if isinstance(part, ast.Starred) and len(items) >= len(targets) - 1:
                end = len(items) - (len(targets) - position - 1)
                items[position:end], targets[position] = [tuple(items[position:end])], part.value
        if len(items) != len(targets):
            raise TileError(f"cannot unpack {len(items)} values into {len(targets)} variables")
        for part, item in zip(targets, items, strict=True):
            self.assign(part, item, variables)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return frozen(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        try:
            return self.scope.lookup(node.id)
        except KeyError:
            raise unknown_name(node.id, self.scope) from None

    def items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            items += (
                static_iter(self.visit(node.value))
                if isinstance(node, ast.Starred)
                else [self.visit(node)]
            )
        return self.counted(static_iter(items))

    def counted(self, value: Any) -> Any:
        """Charges for a tuple's size, since nesting one in another can double it at each step."""
        pending = [value]
        while pending and self.progress.steps <= MAX_STEPS:
            if isinstance(item := pending.pop(), tuple):
                self.progress.steps += len(item) // 2
                pending += item
        return value

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return self.items(node.elts)

    visit_List = visit_Tuple

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        outer, items = self.scope, []
        variables = Variables(assigned_names(part.target for part in node.generators), outer)

        def generate(level: int, iterable: Any) -> None:
            part = node.generators[level]
            for item in static_iter(iterable):
                self.progress.steps += 1
                self.assign(part.target, item, variables)
                if not all(self.visit(condition) for condition in part.ifs):
                    continue
                if level + 1 < len(node.generators):
                    generate(level + 1, self.visit(node.generators[level + 1].iter))
                else:
                    items.append(self.visit(node.elt))

        first = self.visit(node.generators[0].iter)
        self.scope = variables
        generate(0, first)
        self.scope = outer
        return self.counted(static_iter(items))  # type: ignore[no-any-return]

    visit_GeneratorExp = visit_ListComp

    def visit_LayoutLiteral(self, node: LayoutLiteral) -> Layout:
        return Layout(self.visit(node.shape), self.visit(node.stride))

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        positional = [*node.args.posonlyargs, *node.args.args]
        pairs = [
            *zip(
                positional[len(positional) - len(node.args.defaults) :],
                node.args.defaults,
                strict=True,
            ),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.visit(value) for name, value in pairs if value is not None}
        return Closure(node, self.source, self.scope, defaults)

    visit_Lambda = closure

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        try:
            if node.attr.startswith("_") and _is_private(owner, node.attr):
                raise AttributeError(node.attr)
            return self.progress.captures.attribute(owner, node.attr)
        except AttributeError:
            name = getattr(owner, "__name__", None) or describe(owner)
            raise TileError(f"{name} has no attribute '{node.attr}'") from None

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(owner, Array):
            raise TileError(f"read {owner} with load(...), as in load(x, (i,), ()) for one element")
        if not isinstance(owner, Tile | tuple | str | MappingProxyType | Layout):
            raise TileError(f"{describe(owner)} cannot be subscripted")
        if isinstance(key, Tile) and not isinstance(owner, Tile):
            if key._value.number is None:
                raise NotConstantError("an index into a tuple (static_iter unrolls a loop)", key)
            key = key._value.number
        return _on_host(operator.getitem, owner, key)

    def binary(self, symbol: ast.AST, a: Any, b: Any) -> Any:
        if isinstance(symbol, ast.Eq | ast.NotEq):
            return self.equal(a, b) if isinstance(symbol, ast.Eq) else self.unequal(a, b)
        if isinstance(symbol, ast.In | ast.NotIn):
            found: Any = False
            for item in static_iter(b):
                found = arithmetic.bitwise_or(found, self.equal(a, item))
            return found if isinstance(symbol, ast.In) else arithmetic.bitwise_not(found)
        if isinstance(a, tuple) and isinstance(b, tuple) and isinstance(symbol, ast.Add):
            return self.counted(static_iter(a + b))
        for items, count in ((a, b), (b, a)):
            if isinstance(items, tuple) and isinstance(count, int) and isinstance(symbol, ast.Mult):
                return self.counted(static_iter(items * max(min(count, MAX_UNROLL + 1), 0)))
        if type(symbol) not in _BINARY:
            raise TileError("a kernel cannot use this operator")
        return _BINARY[type(symbol)](a, b)

    def equal(self, a: Any, b: Any) -> Any:
        if isinstance(a, Tile | int | float) and isinstance(b, Tile | int | float):
            return arithmetic.equal(a, b)
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            same: Any = True
            for x, y in zip(a, b, strict=True):
                same = arithmetic.bitwise_and(same, self.equal(x, y))
            return same
        return not isinstance(a, Tile) and not isinstance(b, Tile) and bool(a == b)

    def unequal(self, a: Any, b: Any) -> Any:
        return arithmetic.bitwise_not(self.equal(a, b))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.binary(node.op, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            truth = arithmetic.truth(operand)
            return not truth if isinstance(truth, bool) else Tile(not_(truth))
        if isinstance(node.op, ast.UAdd):
            return arithmetic.mul(operand, 1)
        return (arithmetic.negative if isinstance(node.op, ast.USub) else arithmetic.bitwise_not)(
            operand
        )

    def visit_Compare(self, node: ast.Compare) -> Any:
        def rest(left: Any, position: int) -> Any:
            right = self.visit(node.comparators[position])
            holds = self.binary(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return holds
            return self.choose(holds, lambda: rest(right, position + 1), lambda: holds)

        return rest(self.visit(node.left), 0)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        value = self.visit(node.values[0])
        for following in node.values[1:]:
            arms = [lambda node=following: self.visit(node), lambda value=value: value]
            value = self.choose(value, *(arms if isinstance(node.op, ast.And) else arms[::-1]))
        return value

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.choose(
            self.visit(node.test), lambda: self.visit(node.body), lambda: self.visit(node.orelse)
        )

    def choose(self, test: Any, *arms: Callable[[], Any]) -> Any:
        """The value of the first arm if `test` holds, else of the second."""
        condition = arithmetic.truth(test)
        if isinstance(condition, bool):
            return arms[not condition]()
        regions, values = [Region(), Region()], []
        for region, arm in zip(regions, arms, strict=True):
            with self.nested(region):
                values.append(arm())
        try:
            pattern = joined(*values)
        except TileError as error:
            raise TileError(f"this value needs one type and shape, but {error.message}") from None
        for region, value in zip(regions, values, strict=True):
            with builder().inside(region):
                region.yields = list(to_slots(pattern, value))
        return from_slots(pattern, iter(merge_regions(condition, *regions)))

    def visit_Call(self, node: ast.Call) -> Any:
        function, arguments, keywords = self.visit(node.func), list(self.items(node.args)), {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            if keyword.arg is None and not isinstance(value, MappingProxyType):
                raise TileError(f"`**` needs keyword arguments, not {describe(value)}")
            keywords.update(value if keyword.arg is None else {keyword.arg: value})
        return self.call(function, arguments, keywords)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, DType):
            if len(arguments) != 1 or keywords:
                raise TileError(f"{function}(...) converts exactly one value")
            return arithmetic.astype(arguments[0], function)
        if isinstance(function, MethodType) and not _is_ours(function):
            function, arguments = function.__func__, [function.__self__, *arguments]
        if isinstance(function, FunctionType) and not _is_ours(function):
            function = self.python_helper(function)
        if isinstance(function, Closure):
            return self.inline(function, arguments, keywords)
        return self.counted(_call_on_host(function, arguments, keywords))

    def python_helper(self, function: FunctionType) -> Closure:
        captures = self.progress.captures
        code = captures.attribute(function, "__code__")
        source, node = function_syntax(function)
        positional = code.co_varnames[: code.co_argcount]
        values = captures.attribute(function, "__defaults__") or ()
        defaults = dict(zip(reversed(positional), reversed(values), strict=False))
        defaults.update(captures.attribute(function, "__kwdefaults__") or {})
        return Closure(node, source, PythonScope(function, captures), defaults)


def merge_regions(condition: Value, then: Region, otherwise: Region) -> list[Value]:
    """The results of an `if`. Where both arms are only scalar arithmetic, they are selected."""
    ops = then.ops + otherwise.ops
    results = (*then.yields, *(result for op in ops for result in op.results))
    if all(op.kind.pure for op in ops) and not any(v.shape for v in results):
        builder().region.ops += ops
        return [select(condition, a, b) for a, b in zip(then.yields, otherwise.yields, strict=True)]
    return emit_control(IF, [condition], then, otherwise)


def _is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "tilec"


def _is_private(owner: object, name: str) -> bool:
    ours = _is_ours(type(owner)) or _is_ours(owner) or inspect.ismodule(owner)
    return ours or name.startswith("__")


def _on_host(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except _HOST_ERRORS as error:
        raise TileError(f"{type(error).__name__}: {error}") from None


def _call_on_host(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if not callable(function):
        raise TileError(f"{describe(function)} cannot be called")
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, BuiltinMethodType | type) and function in BUILTINS:
        return _on_host(BUILTINS[function], *arguments, **keywords)
    owner = getattr(function, "__self__", None)
    if getattr(function, "__module__", None) == "math" and name not in (
        "comb",
        "factorial",
        "perm",
    ):
        for tile in (argument for argument in arguments if isinstance(argument, Tile)):
            raise NotConstantError(
                f"the argument of math.{name} (tilec's own functions take tiles)", tile
            )
        return _on_host(function, *arguments, **keywords)
    if isinstance(owner, int | float | tuple | MappingProxyType) and name != "to_bytes":
        return _on_host(function, *arguments, **keywords)
    if not (_is_ours(function) or _is_ours(type(function))) or function in (Tile, Array, DType):
        raise TileError(
            f"a kernel cannot call '{name}'; it can call tilec's functions and its own helpers"
        )
    try:
        return function(*arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise TileError(f"{name}(...): {error}") from None
        raise
