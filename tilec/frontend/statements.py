"""Executes one call of a kernel or helper, and the statements that are not control flow."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from tilec.frontend.branches import RESULT, Exit
from tilec.frontend.loops import Loops
from tilec.frontend.merging import MISSING
from tilec.frontend.scopes import Closure
from tilec.ir.builder import builder
from tilec.limits import MAX_INLINE_DEPTH
from tilec.ops.builtins import FrozenList
from tilec.ops.tile import describe
from tilec_runtime.errors import TileError


class Frame(Loops):
    """One call of a kernel or helper."""

    def run(self, arguments: dict[str, Any]) -> Any:
        self.variables.values = {**arguments, RESULT: MISSING}
        self.narrow({Exit.NONE})
        self.variables.running = True
        self.block([*self.body, lambda: self.leave(None)])
        self.variables.running = False
        return self.variables.lookup(RESULT)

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
        self.counted(tuple(values.values()))
        body = (
            node.body
            if isinstance(node.body, list)
            else [ast.copy_location(ast.Return(node.body), node)]
        )
        return Frame(helper.source, helper.scope, body, builder().span, self.progress).run(values)

    def leave(self, result: Any) -> None:
        self.variables.values[RESULT] = result
        self.narrow({Exit.RETURN})

    def visit_Return(self, node: ast.Return) -> None:
        result = node.value and self.visit(node.value)
        if result is not None and self.caller is None:
            raise TileError("a kernel returns nothing; write its results with store(...)")
        self.leave(result)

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
        value = None  # any other target is refused by `assign`
        if isinstance(node.target, ast.Name):
            old, operand = self.visit(node.target), self.visit(node.value)
            if isinstance(old, FrozenList) or isinstance(operand, FrozenList):
                name = node.target.id
                raise TileError(
                    "a list cannot be changed in place in a kernel; "
                    f"make a new one, as in `{name} = {name} + [item]`"
                )
            value = self.binary(node.op, old, operand)
        self.assign(node.target, value, self.variables)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        helper: Any = self.closure(node)
        for decorator in reversed(node.decorator_list):
            helper = self.call(self.visit(decorator), [helper], {})
        self.variables.values[node.name] = helper

    def visit_Assert(self, node: ast.Assert) -> None:
        holds = self.condition(node.test)
        if not isinstance(holds, bool):
            raise TileError(
                "an assert must be decidable at compile time; for arguments, use `require`"
            )
        if not holds:
            raise TileError(f"assertion failed: {self.explanation(node)}")

    def explanation(self, node: ast.Assert) -> str:
        if node.msg is None:
            return ast.unparse(node.test)
        parts = node.msg.values if isinstance(node.msg, ast.JoinedStr) else [node.msg]
        values = (self.visit(p.value if isinstance(p, ast.FormattedValue) else p) for p in parts)
        return "".join(value if isinstance(value, str) else describe(value) for value in values)


def _signature(helper: Closure) -> inspect.Signature:
    arguments, kinds = helper.node.args, inspect.Parameter
    groups: list[tuple[Sequence[ast.arg | None], Any]] = [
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
