"""Finds the text that a Python function was compiled from.

A file may be edited, or a notebook cell run again, while its functions live on. So every version
of a file that was seen is kept, and a function gets the one that compiles to its code.
"""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import linecache
import warnings
import weakref
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, MethodType
from typing import Any

from tilec.frontend.nesting import TOO_DEEP, too_deep
from tilec.frontend.syntax import Source
from tilec_runtime.errors import Span, TileError

Definition = ast.FunctionDef | ast.Lambda
_AnyDefinition = Definition | ast.AsyncFunctionDef

_versions: dict[str, dict[tuple[str, ...], _Version]] = {}
# By identity, because code objects from different files can be equal.
_found: dict[int, tuple[Source, Definition]] = {}


def remember_source(function: FunctionType | MethodType) -> None:
    """Keeps the present text of the function's file."""
    file = function.__code__.co_filename
    linecache.checkcache(file)
    if lines := tuple(linecache.getlines(file, getattr(function, "__globals__", None))):
        versions = _versions.setdefault(file, {})
        if lines not in versions:
            versions[lines] = _Version(Source(file, tuple(line.rstrip("\r\n") for line in lines)))


def function_syntax(function: FunctionType | MethodType) -> tuple[Source, Definition]:
    """The function's file and definition. Take its defaults from the function, not the node."""
    code = function.__code__
    if id(code) not in _found:
        remember_source(function)
        _found[id(code)] = _search(code)
        weakref.finalize(code, _found.pop, id(code), None)
    return _found[id(code)]


def _search(code: CodeType) -> tuple[Source, Definition]:
    versions = list(_versions.get(code.co_filename, {}).values())
    if not versions:
        raise TileError(
            f"the source of `{code.co_name}` is not available (it comes from {code.co_filename}); "
            "define it in a file or a notebook cell, or give kernel text to `tilec.from_source`"
        )
    for version in reversed(versions):
        source, node = version.source, version.definition(code)
        if node is None:
            continue
        if isinstance(node, ast.AsyncFunctionDef):
            raise TileError("device code cannot be `async`; use a plain `def`", source.span(node))
        if deep := too_deep(node):
            raise TileError(TOO_DEEP, source.span(_in_characters(deep, source, alone=True)))
        return source, _in_characters(node, source)
    line = code.co_firstlineno
    text = "".join(versions[-1].source.lines[line - 1 : line])
    raise TileError(
        f"this file does not match the `{code.co_name}` that Python loaded from it; if it was "
        "edited, reload the module or restart, and for generated code use `tilec.from_source`",
        Span(code.co_filename, line, 1, text),
    )


class _Version:
    """One text of a file. It is parsed once, and only the statements asked about are compiled."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._compiled: dict[tuple[ast.stmt, int], list[CodeType]] = {}

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(self.source.lines)).body
        except (SyntaxError, ValueError):
            return []
        except (RecursionError, MemoryError):
            raise TileError(f"in {self.source.file}, {TOO_DEEP}") from None

    def definition(self, code: CodeType) -> _AnyDefinition | None:
        """The node that compiles to `code`, if this text has one."""
        line = code.co_firstlineno
        for statement in self._statements:
            if not _first_line(statement) <= line <= (statement.end_lineno or line):
                continue
            nodes = [
                node
                for node in ast.walk(statement)
                if isinstance(node, _AnyDefinition)
                and (_first_line(node), getattr(node, "name", "<lambda>")) == (line, code.co_name)
            ]
            if not nodes:
                continue
            node = max(nodes, key=lambda node: (_instructions_inside(code, node), node.col_offset))
            if too_deep(node) or any(
                _same_program(code, compiled, node) for compiled in self._compile(statement, code)
            ):
                return node
        return None

    def _compile(self, statement: ast.stmt, like: CodeType) -> list[CodeType]:
        flags = like.co_flags & __future__.annotations.compiler_flag
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        if (statement, flags) not in self._compiled:
            module = ast.Module([statement], [])
            try:
                with warnings.catch_warnings(action="ignore"):
                    code = compile(module, self.source.file, "exec", flags, dont_inherit=True)
            except SyntaxError:
                return []
            except RecursionError:
                raise TileError(TOO_DEEP, self.source.span(statement)) from None
            self._compiled[statement, flags] = list(_with_nested(code))
        return self._compiled[statement, flags]


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _instructions_inside(code: CodeType, node: _AnyDefinition) -> int:
    """Tells apart the lambdas of one line."""
    if not isinstance(node, ast.Lambda):
        return 0
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return sum(
        start <= (line or 0, column or 0) and (end_line or 0, end_column or 0) <= end
        for line, end_line, column, end_column in code.co_positions()
    )


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _same_program(loaded: CodeType, compiled: CodeType, node: ast.AST) -> bool:
    if _header(loaded) != _header(compiled):
        return False
    # pytest rewrites asserts, using names that no source can spell.
    rewritten = any(name[0] == "@" for code in _with_nested(loaded) for name in code.co_names)
    skipped = {
        line
        for statement in (ast.walk(node) if rewritten else ())
        if isinstance(statement, ast.Assert)
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }
    return _fingerprint(loaded, skipped) == _fingerprint(compiled, skipped)


def _header(code: CodeType) -> object:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return code.co_name, code.co_firstlineno, code.co_argcount, parameters


_NAMING = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_COMPUTING = ("BINARY_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "BUILD_")
_CALLING = ("PUSH_NULL", "PRECALL", "CALL", "KW_NAMES", "EXTENDED_ARG")


def _fingerprint(function: CodeType, skipped_lines: set[int]) -> set[object]:
    """Each name, constant and operator, with its place in the text.

    Bytecode itself will not do: a call of `module.f` compiles differently when the import is in
    the same file, as it is not for a notebook cell or for one statement alone.
    """
    marks: set[object] = set()
    for code in _with_nested(function):
        for instruction in dis.get_instructions(code):
            where = instruction.positions
            if where is None or where.lineno is None or where.lineno in skipped_lines:
                continue
            if instruction.opname.startswith(_CALLING):
                where = None
            marks.add(where)
            if instruction.opcode in dis.hasconst:
                marks.add((where, _bytecode_literal_key(code.co_consts[instruction.arg or 0])))
            elif instruction.opcode in _NAMING:
                marks.add((where, instruction.argval))
            elif instruction.opname.startswith(_COMPUTING):
                marks.add((where, instruction.opname, instruction.arg))
    return marks


def _bytecode_literal_key(value: object) -> object:
    if isinstance(value, CodeType):
        return _header(value)
    # As text, NaN equals itself and 0.0 differs from -0.0; but a set's text has no fixed order.
    return value if isinstance(value, int | frozenset) else repr(value)


def _in_characters(node: Any, source: Source, alone: bool = False) -> Any:
    """A copy of `node` whose columns count characters, where Python's count UTF-8 bytes."""
    if isinstance(node, list):
        return [_in_characters(item, source) for item in node]
    if not isinstance(node, ast.AST):
        return node
    result = copy.copy(node)
    fields = vars(result)
    for line, column in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
        if line in fields and not (text := source.lines[fields[line] - 1]).isascii():
            fields[column] = len(text.encode()[: fields[column]].decode(errors="ignore"))
    if not alone:
        fields.update((name, _in_characters(v, source)) for name, v in ast.iter_fields(node))
    return result
