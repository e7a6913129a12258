"""Builds the `ast` node of each expression rule of the grammar, as the parser reduces it."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from lark import Token

from tilec.frontend.nesting import TOO_DEEP
from tilec.frontend.syntax import LayoutLiteral
from tilec.frontend.text.mistakes import Mistake, Position, position_of, quoted
from tilec.limits import MAX_NESTING, MAX_NUMBER_LENGTH

Children = list[Any]
"""A rule's tokens, punctuation included, and what its inner rules returned."""
T = TypeVar("T")
Node = TypeVar("Node", bound=ast.AST)

BINARY_OPERATORS: dict[str, type[ast.operator]] = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "//": ast.FloorDiv,
    "%": ast.Mod,
    "**": ast.Pow,
    "@": ast.MatMult,
    "&": ast.BitAnd,
    "|": ast.BitOr,
    "^": ast.BitXor,
    "<<": ast.LShift,
    ">>": ast.RShift,
}
_UNARY_OPERATORS = {"+": ast.UAdd, "-": ast.USub, "~": ast.Invert, "not": ast.Not}
_RELATIONS = {
    "<": ast.Lt,
    "<=": ast.LtE,
    ">": ast.Gt,
    ">=": ast.GtE,
    "==": ast.Eq,
    "!=": ast.NotEq,
    "in": ast.In,
    "not in": ast.NotIn,
    "is": ast.Is,
    "is not": ast.IsNot,
}
_SINGLETONS: dict[str, Any] = {"True": True, "False": False, "None": None, "...": ...}


def place(node: Node, first: Token | ast.AST) -> Node:
    """Starts `node` where its first child does, with any parentheses around that child."""
    line, column = outer_position(first)
    # Measuring as the tree grows refuses a huge chain without reading it all.
    height = 1 + max((vars(c).get("height", 0) for c in ast.iter_child_nodes(node)), default=0)
    vars(node).update(lineno=line, col_offset=column, height=height)
    if height > MAX_NESTING:
        raise Mistake(TOO_DEEP, node)
    return node


def outer_position(item: Token | ast.AST) -> Position:
    return getattr(item, "parenthesis", None) or position_of(item)


def every(kind: type[T], children: Children) -> list[T]:
    return [child for child in children if isinstance(child, kind)]


def optional(kind: type[T], children: Children) -> T | None:
    return next(iter(every(kind, children)), None)


def refuse_repeats(what: str, names: Iterable[tuple[str, Token | ast.AST]]) -> None:
    lines: dict[str, int] = {}
    for name, where in names:
        if name in lines:
            message = f"{what} {quoted(name)} already appears on line {lines[name]}; keep only one"
            raise Mistake(message, where)
        lines[name] = position_of(where)[0]


def as_target(node: ast.expr) -> ast.expr:
    """Turns an expression into what an assignment or a loop writes to."""
    if isinstance(node, ast.Tuple | ast.List):
        if len(stars := every(ast.Starred, node.elts)) > 1:
            raise Mistake("only one target can be starred; remove this `*`", stars[1])
        for element in node.elts:
            as_target(element)
    elif isinstance(node, ast.Starred):
        as_target(node.value)
    elif not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        message = "cannot assign to this; write a name, an element, or a tuple of those"
        raise Mistake(message, node)
    node.ctx = ast.Store()
    return node


class Annotation(NamedTuple):
    value: ast.expr


class Default(NamedTuple):
    value: ast.expr


class Parameter(NamedTuple):
    first: Token
    """The name, or else `*`, `**` or `/`."""
    node: ast.arg | None
    default: Default | None


def signature(children: Children) -> ast.arguments:
    """Sorts a function's parameters into Python's five kinds."""
    result = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    parameters = every(Parameter, children)
    refuse_repeats("the parameter", ((p.node.arg, p.node) for p in parameters if p.node))
    star = None
    for first, node, default in parameters:
        if result.kwarg:
            raise Mistake(f"`**{result.kwarg.arg}` must be the last parameter", first)
        if first.type != "NAME" and default:
            raise Mistake("a starred parameter cannot have a default; remove it", default.value)
        if first == "**":
            result.kwarg = node
        elif first == "*" and not star:
            star, result.vararg = first, node
        elif first == "/" and result.args and not (star or result.posonlyargs):
            result.posonlyargs, result.args = result.args, []
        elif node is None or first == "*":
            message = f"`{first}` cannot stand here; the order is `a, /, b, *rest, c, **named`"
            raise Mistake(message, first)
        elif star:
            result.kwonlyargs.append(node)
            result.kw_defaults.append(default.value if default else None)
        elif result.defaults and not default:
            raise Mistake(f"{quoted(node.arg)} needs a default, as one before it has", node)
        else:
            result.args.append(node)
            result.defaults += [default.value] if default else []
    if star and not (result.vararg or result.kwonlyargs):
        raise Mistake("a bare `*` must be followed by a named parameter", star)
    return place(result, children[0])


def _number(token: Token) -> int | float | complex:
    text = token.value.lower()
    if len(text) > MAX_NUMBER_LENGTH:
        message = f"this number is longer than {MAX_NUMBER_LENGTH} characters; no type can hold it"
        raise Mistake(message, token)
    try:
        # Python's conversions would take the digits of any script.
        text.encode("ascii")
        if text.endswith("j"):
            return complex(text)
        is_float = "." in text or ("e" in text and not text.startswith("0x"))
        return float(text) if is_float else int(text, 0)
    except ValueError:
        advice = "write it like `12`, `0xff` or `1.5e-3`, with no suffix or leading zero"
        raise Mistake(f"{quoted(token.value)} is not a number; {advice}", token) from None


def _string(token: Token) -> str:
    prefix = token.value.partition(token.value[-1])[0]
    if prefix.lower() not in ("", "r", "u"):
        raise Mistake(f"only plain strings are supported; remove the `{prefix}`", token)
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(token.value))
    except (SyntaxError, ValueError):
        message = "this string has a bad escape or character; write a backslash as `\\\\`"
        raise Mistake(message, token) from None


class Expressions:
    """One method for each rule, found by its name."""

    def name(self, children: Children) -> ast.expr:
        return place(ast.Name(children[0].value, ast.Load()), children[0])

    def number(self, children: Children) -> ast.expr:
        return place(ast.Constant(_number(children[0])), children[0])

    def string(self, children: Children) -> ast.expr:
        kind = "u" if children[0].startswith("u") else None
        return place(ast.Constant("".join(map(_string, children)), kind), children[0])

    def singleton(self, children: Children) -> ast.expr:
        return place(ast.Constant(_SINGLETONS[children[0]]), children[0])

    def parenthesized(self, children: Children) -> Any:
        opener, inner, _ = children
        inner.parenthesis = position_of(opener)
        return inner

    def layout(self, children: Children) -> ast.expr:
        return place(LayoutLiteral(*every(ast.expr, children)), children[0])

    def tuple_display(self, children: Children) -> ast.expr:
        return place(ast.Tuple(every(ast.expr, children), ast.Load()), children[0])

    def list_display(self, children: Children) -> ast.expr:
        return place(ast.List(every(ast.expr, children), ast.Load()), children[0])

    def starred(self, children: Children) -> ast.expr:
        return place(ast.Starred(children[1], ast.Load()), children[0])

    def list_comprehension(self, children: Children) -> ast.expr:
        return place(ast.ListComp(children[1], children[2:-1]), children[0])

    def generator(self, children: Children) -> ast.expr:
        return place(ast.GeneratorExp(children[1], children[2:-1]), children[0])

    def comprehension(self, children: Children) -> ast.comprehension:
        target, items, *conditions = every(ast.expr, children)
        return place(ast.comprehension(as_target(target), items, conditions, 0), children[0])

    def unary(self, children: Children) -> ast.expr:
        operator, operand = children
        return place(ast.UnaryOp(_UNARY_OPERATORS[operator](), operand), operator)

    def binary(self, children: Children) -> ast.expr:
        left, operator, right = children
        return place(ast.BinOp(left, BINARY_OPERATORS[operator](), right), left)

    def boolean(self, children: Children) -> ast.expr:
        operator = ast.And() if children[1] == "and" else ast.Or()
        return place(ast.BoolOp(operator, children[::2]), children[0])

    def relation(self, children: Children) -> ast.cmpop:
        return _RELATIONS[" ".join(children)]()

    def comparison(self, children: Children) -> ast.expr:
        return place(ast.Compare(children[0], children[1::2], children[2::2]), children[0])

    def conditional(self, children: Children) -> ast.expr:
        chosen, test, otherwise = children[::2]
        return place(ast.IfExp(test, chosen, otherwise), chosen)

    def lambda_function(self, children: Children) -> ast.expr:
        return place(ast.Lambda(signature(children), children[-1]), children[0])

    def parameter(self, children: Children) -> Parameter:
        name = next((token for token in every(Token, children) if token.type == "NAME"), None)
        annotation = optional(Annotation, children)
        node = None
        if name:
            node = place(ast.arg(name.value, annotation.value if annotation else None), name)
        return Parameter(children[0], node, optional(Default, children))

    def annotation(self, children: Children) -> Annotation:
        return Annotation(children[1])

    def default(self, children: Children) -> Default:
        return Default(children[1])

    def attribute(self, children: Children) -> ast.expr:
        owner, _, name = children
        return place(ast.Attribute(owner, name.value, ast.Load()), owner)

    def call(self, children: Children) -> ast.expr:
        function, *arguments = every(ast.expr, children)
        keywords = every(ast.keyword, children)
        refuse_repeats("the argument", ((k.arg, k) for k in keywords if k.arg))
        named = spread = False
        for child in children[1:]:
            if isinstance(child, ast.keyword):
                named, spread = True, spread or child.arg is None
            elif isinstance(child, ast.expr) and (
                spread if isinstance(child, ast.Starred) else named
            ):
                raise Mistake("move this positional argument before the named ones", child)
        return place(ast.Call(function, arguments, keywords), function)

    def keyword(self, children: Children) -> ast.keyword:
        name, _, value = children
        return place(ast.keyword(name.value, value), name)

    def spread_keywords(self, children: Children) -> ast.keyword:
        return place(ast.keyword(None, children[1]), children[0])

    def subscript(self, children: Children) -> ast.expr:
        owner, _, index, _ = children
        return place(ast.Subscript(owner, index, ast.Load()), owner)

    def indices(self, children: Children) -> Any:
        if len(children) == 1 and not isinstance(children[0], ast.Starred):
            return children[0]
        return self.tuple_display(children)

    def slice(self, children: Children) -> ast.expr:
        bounds: list[ast.expr | None] = [None]
        for child in children:
            if isinstance(child, Token):
                bounds.append(None)
            else:
                bounds[-1] = child
        return place(ast.Slice(*bounds), children[0])
