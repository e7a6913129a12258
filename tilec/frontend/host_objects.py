"""What a kernel may read and call among Python's objects, while it is compiled.

A `.tile` file starts from the language's names, and nothing here leads from those to any others.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from types import BuiltinFunctionType, MappingProxyType, ModuleType, NoneType
from typing import Any

from tilec.frontend.scopes import Captures, Closure, frozen
from tilec.ir.types import DType
from tilec.ops.builtins import BUILTINS, MATH, static_number
from tilec.ops.tile import Array, Tile, describe
from tilec_runtime.errors import TileError

_LANGUAGE_MODULES = ("tilec.ops.", "tilec.layout.", "tilec.cute.")
_DATA = (int, float, str, tuple, MappingProxyType, NoneType)
_DATA_METHODS = {
    *("bit_count", "bit_length", "is_integer", "count", "index"),
    *("get", "items", "keys", "values", "startswith", "endswith"),
}
_INSTEAD = {"print": "store the values in an array, and print that on the host"}


def _module_of(thing: object) -> str:
    return (
        thing.__name__ if isinstance(thing, ModuleType) else str(getattr(thing, "__module__", ""))
    )


def is_ours(thing: object) -> bool:
    return _module_of(thing).partition(".")[0] == "tilec"


def read_attribute(owner: object, name: str, captures: Captures) -> Any:
    private = name.startswith("_" if is_ours(owner) else "__")
    if not private and not isinstance(owner, Closure):
        try:
            value = captures.attribute(owner, name)
        except AttributeError:
            pass
        else:
            if not is_ours(owner) or is_ours(value) or isinstance(value, _DATA):
                return value
    subject = owner.__name__ if isinstance(owner, ModuleType | type) else describe(owner)
    raise TileError(f"{subject} has no attribute '{name}' in a kernel")


def call_on_host(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if not callable(function):
        raise TileError(f"{describe(function)} cannot be called")
    name = getattr(function, "__name__", type(function).__name__)
    meaning = _meaning(function, name)
    if meaning is None:
        advice = _INSTEAD.get(name, "it can call tilec's functions and its own helpers")
        raise TileError(f"a kernel cannot call '{name}'; {advice}")
    try:
        result = meaning(*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, TileError):
            raise
        raise TileError(f"{name}(...): {_misuse(meaning, arguments, keywords) or error}") from error
    return result if isinstance(result, tuple) else frozen(result)


def _meaning(function: Callable[..., Any], name: str) -> Callable[..., Any] | None:
    if isinstance(function, BuiltinFunctionType | type) and function in BUILTINS:
        return BUILTINS[function]
    if isinstance(function, BuiltinFunctionType):
        if function.__self__ is math:
            role = f"the argument of math.{name} (tilec's own functions take tiles)"
            return MATH.get(name) or (
                lambda *numbers, **options: function(
                    *(static_number(number, role) for number in numbers), **options
                )
            )
        return function if isinstance(function.__self__, _DATA) and name in _DATA_METHODS else None
    in_language = f"{_module_of(function)}.".startswith(_LANGUAGE_MODULES)
    return function if in_language and function not in (Tile, Array, DType) else None


def _misuse(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> str:
    """What is wrong with the number or the names of the arguments, if anything."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    except ValueError:  # some built-in functions have no signature
        pass
    return ""
