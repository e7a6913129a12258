"""Executes statements. `break`, `continue` and `return` become data, so regions keep one exit."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import Any

from tilec.frontend.expressions import Evaluator, Progress, merge_regions
from tilec.frontend.merging import (
    MISSING,
    from_slots,
    joined,
    opened,
    same_pattern,
    settled,
    to_slots,
)
from tilec.frontend.scopes import Closure, Scope, Undefined, Variables, assigned_names
from tilec.frontend.syntax import Source
from tilec.ir.builder import builder
from tilec.ir.control import FOR, WHILE, counter_fact, emit_control
from tilec.ir.nodes import Region, Value
from tilec.ir.numbers import constant
from tilec.ir.types import Type, bool_, i32, index
from tilec.isa.arithmetic import add, lt, mul, sub
from tilec.limits import MAX_INLINE_DEPTH
from tilec.numerics.integer import cdiv
from tilec.ops import arithmetic
from tilec.ops.builtins import Range, static_iter
from tilec.ops.promotion import to_index, to_value
from tilec.ops.tile import Tile
from tilec_runtime.errors import Span, TileError


class Exit(IntEnum):
    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


# Hidden variables. No user's name can start with a space.
_EXIT, _RESULT = " exit", " result"


def _exits(statements: Iterable[ast.AST], kinds: tuple[type, ...]) -> bool:
    """Whether any of these statements leaves the loop or function around them."""
    for node in statements:
        if isinstance(node, kinds):
            return True
        if isinstance(node, ast.For | ast.While):
            returns = tuple(kind for kind in kinds if kind is ast.Return)
            if _exits(node.body, returns) or _exits(node.orelse, kinds):
                return True
        elif isinstance(node, ast.If) and _exits([*node.body, *node.orelse], kinds):
            return True
    return False


def _always_exits(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _always_exits(last.body) and _always_exits(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


class Frame(Evaluator):
    """One call of a kernel or helper."""

    def __init__(
        self,
        source: Source,
        outer: Scope,
        body: Sequence[ast.stmt],
        caller: Span | None,
        progress: Progress,
    ) -> None:
        self.variables = Variables(assigned_names(body), outer)
        super().__init__(source, self.variables, caller, progress)
        self.body = body
        self.loops = 0

    def run(self, arguments: dict[str, Any]) -> Any:
        self.variables.values = {**arguments, _EXIT: Exit.NONE, _RESULT: MISSING}
        self.block(self.body, lambda: self.leave(None))
        return self.variables.lookup(_RESULT)

    def inline(self, helper: Closure, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        node, depth, caller = helper.node, 0, builder().span
        while caller is not None:
            depth, caller = depth + 1, caller.caller
        if depth > MAX_INLINE_DEPTH:
            raise TileError(
                f"helpers call one another over {MAX_INLINE_DEPTH} deep; they are inlined, so "
                "recursion must end on a condition known at compile time"
            )
        try:
            bound = _signature(helper).bind(*arguments, **keywords)
        except TypeError as error:
            raise TileError(f"{getattr(node, 'name', 'lambda')}(...): {error}") from None
        bound.apply_defaults()
        values = {
            k: MappingProxyType(v) if isinstance(v, dict) else v for k, v in bound.arguments.items()
        }
        body = (
            node.body
            if isinstance(node.body, list)
            else [ast.copy_location(ast.Return(node.body), node)]
        )
        return Frame(helper.source, helper.scope, body, builder().span, self.progress).run(values)

    def block(
        self, statements: Sequence[ast.stmt], then: Callable[[], None] = lambda: None
    ) -> None:
        """Executes statements and `then`, each only if nothing before it has left."""
        for position, statement in enumerate(statements):

            def rest(position: int = position) -> None:
                self.block(statements[position + 1 :], then)

            if isinstance(statement, ast.If):
                if self.visit(_Conditional(statement, rest)):
                    return
            else:
                self.visit(statement)
            if not self.still_running(rest):
                return
        then()

    def still_running(self, rest: Callable[[], None]) -> bool:
        """False if control may have left, in which case `rest` has run under that condition."""
        exit = self.variables.values[_EXIT]
        if not isinstance(exit, Tile):
            return exit == Exit.NONE  # type: ignore[no-any-return]

        def resume() -> None:
            self.variables.values[_EXIT] = Exit.NONE
            rest()

        def stay_out() -> None:
            self.variables.values[_EXIT] = exit if self.loops else Exit.RETURN

        self.branch(exit == 0, resume, stay_out, second_has_left=True)
        return False

    def visit__Conditional(self, node: _Conditional) -> bool:
        """Returns whether the statements after the `if` have been run as part of it."""
        statement, rest = node.statement, node.rest
        condition = self.visit(statement.test)
        arms = statement.body, statement.orelse
        # If one arm always leaves, what follows belongs to the other, where constants survive.
        absorbs = any(map(_always_exits, arms)) and not isinstance(
            arithmetic.truth(condition), bool
        )
        after = rest if absorbs else lambda: None
        self.branch(
            condition, lambda: self.block(arms[0], after), lambda: self.block(arms[1], after)
        )
        return absorbs

    def branch(self, test: Any, *arms: Callable[[], None], second_has_left: bool = False) -> None:
        condition = arithmetic.truth(test)
        if isinstance(condition, bool):
            arms[not condition]()
            return
        before, regions, ends = self.variables.values, [Region(), Region()], []
        for region, arm in zip(regions, arms, strict=True):
            self.variables.values = dict(before)
            with self.nested(region):
                arm()
            ends.append(self.variables.values)
        line = getattr(builder().span, "line", 0)
        patterns, paths = {}, {}
        for name in dict.fromkeys([*ends[0], *ends[1]]):
            paths[name] = [
                _on_path(name, end, second_has_left and end is ends[1], line) for end in ends
            ]
            kept = name in before and all(v is before[name] or v is MISSING for v in paths[name])
            try:
                patterns[name] = _Kept(before[name]) if kept else joined(*paths[name])
            except TileError as error:
                patterns[name] = Undefined(
                    f"{_subject(name)} needs one type and shape after the `if` on line {line}, but {error.message}"
                )
        for side, region in enumerate(regions):
            with builder().inside(region):
                for name, pattern in patterns.items():
                    region.yields += to_slots(pattern, paths[name][side])
        results = iter(merge_regions(condition, *regions))
        self.variables.values = {
            name: pattern.value if isinstance(pattern, _Kept) else from_slots(pattern, results)
            for name, pattern in patterns.items()
        }

    def leave(self, result: Any) -> None:
        self.variables.values.update({_EXIT: Exit.RETURN, _RESULT: result})

    def visit_Return(self, node: ast.Return) -> None:
        result = node.value and self.visit(node.value)
        if result is not None and self.caller is None:
            raise TileError("a kernel returns nothing; write its results with store(...)")
        self.leave(result)

    def visit_Break(self, node: ast.Break) -> None:
        self.variables.values[_EXIT] = Exit.BREAK

    def visit_Continue(self, node: ast.Continue) -> None:
        self.variables.values[_EXIT] = Exit.CONTINUE

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value, self.variables)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.visit(node.value), self.variables)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        current = self.visit(node.target) if isinstance(node.target, ast.Name) else 0
        self.assign(
            node.target, self.binary(node.op, current, self.visit(node.value)), self.variables
        )

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        helper: Any = self.closure(node)
        for decorator in reversed(node.decorator_list):
            helper = self.call(self.visit(decorator), [helper], {})
        self.variables.values[node.name] = helper

    def visit_Assert(self, node: ast.Assert) -> None:
        holds = arithmetic.truth(self.visit(node.test))
        if not isinstance(holds, bool):
            raise TileError(
                "an assert must be decidable at compile time; for arguments, use `require`"
            )
        if not holds:
            raise TileError("assertion failed" + (f": {self.visit(node.msg)}" if node.msg else ""))

    def iteration(self, body: Sequence[ast.stmt]) -> None:
        """Runs a loop's body once. Afterwards the exit is NONE, BREAK or RETURN."""
        self.loops += 1
        self.block(body)
        self.loops -= 1
        if _exits(body, (ast.Continue,)):
            self.forget(Exit.CONTINUE)

    def forget(self, handled: Exit) -> None:
        exit = self.variables.values[_EXIT]
        if isinstance(exit, Tile):
            self.variables.values[_EXIT] = arithmetic.where(exit == int(handled), 0, exit)
        elif exit == handled:
            self.variables.values[_EXIT] = Exit.NONE

    def after_loop(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            self.loops += 1
            exit = self.variables.values[_EXIT]

            def finished() -> None:
                self.variables.values[_EXIT] = Exit.NONE
                self.block(node.orelse)

            def broke() -> None:
                self.forget(Exit.BREAK)

            self.branch(arithmetic.equal(exit, 0), finished, broke)
            self.loops -= 1
        elif _exits(node.body, (ast.Return,)):
            self.forget(Exit.BREAK)
        else:
            self.variables.values[_EXIT] = Exit.NONE

    def visit_For(self, node: ast.For) -> None:
        iterable = self.visit(node.iter)
        if isinstance(iterable, Range):
            self.counted_loop(node, iterable)
        else:
            self.loops += 1
            self.unroll(node, static_iter(iterable))
            self.loops -= 1
        self.after_loop(node)

    def unroll(self, node: ast.For, items: Sequence[Any]) -> None:
        for position, item in enumerate(items):
            self.assign(node.target, item, self.variables)
            self.iteration(node.body)
            if not _exits(node.body, (ast.Break, ast.Return)):
                self.variables.values[_EXIT] = Exit.NONE
            if not self.still_running(lambda at=position: self.unroll(node, items[at + 1 :])):  # type: ignore[misc]
                return

    def counted_loop(self, node: ast.For, bounds: Range) -> None:
        start, stop, step = (
            to_index(x, "a bound") for x in (bounds.start, bounds.stop, bounds.step)
        )
        plain = step.number == 1
        begin, end = (start, stop) if plain else (constant(index, 0), cdiv(sub(stop, start), step))
        enters = lt(begin, end)

        def body(counter: Value) -> None:
            value = counter if plain else add(start, mul(counter, step))
            self.assign(node.target, Tile(value), self.variables)
            self.iteration(node.body)

        if not _exits(node.body, (ast.Break, ast.Return)):
            counter = Value(Type(index))
            counter.fact = counter_fact(begin, end)
            self.loop(node, enters, [begin, end], counter, lambda: body(counter))
            return
        name = f" counter{id(node)}"
        self.variables.values[name] = Tile(begin)

        def step_once() -> Any:
            current = self.variables.values[name]._value
            current.fact = counter_fact(begin, end)
            self.variables.values[name] = Tile(following := add(current, 1))
            body(current)
            return self.unless_left(lambda: Tile(lt(following, end)))

        self.loop(node, enters, [enters], None, step_once, name)

    def unless_left(self, test: Callable[[], Any]) -> Any:
        return self.choose(arithmetic.equal(self.variables.values[_EXIT], 0), test, lambda: False)

    def visit_While(self, node: ast.While) -> None:
        def test() -> Any:
            holds = arithmetic.truth(self.visit(node.test))
            return holds if isinstance(holds, bool) else Tile(holds)

        def body() -> Any:
            self.iteration(node.body)
            if not _exits(node.body, (ast.Break, ast.Return)):
                self.variables.values[_EXIT] = Exit.NONE
            again = self.unless_left(test)
            if again is True:
                raise TileError(
                    "this loop never ends; give it a condition that changes, or a `break`"
                )
            return again

        enters = to_value(test(), bool_)
        self.loop(node, enters, [enters], None, body)
        if (
            isinstance(node.test, ast.Constant)
            and node.test.value
            and not _exits(node.body, (ast.Break,))
        ):
            self.variables.values[_EXIT] = Exit.RETURN
        self.after_loop(node)

    def loop(
        self,
        node: ast.For | ast.While,
        enters: Value,
        controls: list[Value],
        counter: Value | None,
        body: Callable[[], Any],
        *hidden: str,
    ) -> None:
        """Elaborates the body until the types that it yields are those that it started with."""
        if enters.number == 0:
            return
        before, leaves = self.variables.values, counter is None
        names = dict.fromkeys(
            [*assigned_names([node]), *hidden, *([_EXIT, _RESULT] if leaves else [])]
        )
        defined = (
            name for name in names if name != _EXIT and before.get(name, MISSING) is not MISSING
        )
        patterns = {name: opened(before[name], numbers=True) for name in defined}
        while True:
            initial = [
                value for name in patterns for value in to_slots(patterns[name], before[name])
            ]
            params = [Value(value.type) for value in initial]
            with self.nested(Region([counter, *params] if counter else params)) as region:
                carried = iter(params)
                self.variables.values = before | {
                    n: from_slots(p, carried) for n, p in patterns.items()
                }
                again = body()
            after = self.variables.values
            grown = {name: _carried(name, patterns[name], after[name], node) for name in patterns}
            if all(map(same_pattern, grown.values(), patterns.values())):
                grown = {name: settled(pattern) for name, pattern in grown.items()}
                if all(map(same_pattern, grown.values(), patterns.values())):
                    break
            patterns = grown
        # What the loop alone defines is carried out too, from a value that is never read.
        fresh = {}
        for name in (name for name in names if name in after and name not in patterns):
            if name == _EXIT:
                after[name] = Tile(to_value(after[name], i32))
            sure = name.startswith(" ") or enters.number == 1
            fresh[name] = (
                opened(after[name], numbers=False)
                if sure
                else Undefined(
                    f"'{name}' is assigned only inside the loop on line {node.lineno}, which may not run; give it a value before the loop"
                )
            )
            blanks = list(to_slots(fresh[name], MISSING))
            initial += blanks
            region.params += [Value(blank.type) for blank in blanks]
        patterns |= fresh
        with builder().inside(region):
            region.yields = [to_value(again, bool_)] if leaves else []
            region.yields += [v for name in patterns for v in to_slots(patterns[name], after[name])]
        results = iter(emit_control(WHILE if leaves else FOR, [*controls, *initial], region))
        self.variables.values = before | {n: from_slots(p, results) for n, p in patterns.items()}


class _Conditional(ast.stmt):
    """An `if`, with the way to run the statements that follow it."""

    def __init__(self, statement: ast.If, rest: Callable[[], None]) -> None:
        self.statement, self.rest = statement, rest
        self.lineno, self.col_offset = statement.lineno, statement.col_offset


class _Kept:
    def __init__(self, value: Any) -> None:
        self.value = value


def _subject(name: str) -> str:
    return "the returned value" if name == _RESULT else f"'{name}'"


def _on_path(name: str, end: dict[str, Any], has_left: bool, line: int) -> Any:
    """A variable at the end of one arm of a branch, or MISSING if it cannot be read from there."""
    exit = end[_EXIT]
    known = not isinstance(exit, Tile)
    if known and exit == Exit.RETURN and name not in (_EXIT, _RESULT):
        return MISSING
    if name in end:
        return end[name]
    if name.startswith(" ") or ((has_left or known) and exit is not Exit.NONE):
        return MISSING
    return Undefined(
        f"'{name}' is assigned on only one path through the `if` on line {line}; give it a value before"
    )


def _carried(name: str, pattern: Any, yielded: Any, node: ast.stmt) -> Any:
    try:
        return joined(pattern, yielded)
    except TileError as error:
        return Undefined(
            f"{_subject(name)} needs one type and shape round the loop on line {node.lineno}, but {error.message}"
        )


def _signature(helper: Closure) -> inspect.Signature:
    arguments, kinds = helper.node.args, inspect.Parameter
    groups = [
        (arguments.posonlyargs, kinds.POSITIONAL_ONLY),
        (arguments.args, kinds.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg], kinds.VAR_POSITIONAL),
        (arguments.kwonlyargs, kinds.KEYWORD_ONLY),
        ([arguments.kwarg], kinds.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [
            kinds(name.arg, kind, default=helper.defaults.get(name.arg, kinds.empty))
            for names, kind in groups
            for name in names
            if name is not None
        ]
    )
