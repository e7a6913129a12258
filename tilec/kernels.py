"""Kernels as Python objects: binding arguments, choosing compiled code, and launching it."""

from __future__ import annotations

import ast
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from typing import Any, overload

from tilec.compiler import CompiledKernel
from tilec.frontend import text
from tilec.frontend.elaborate import Call, Definition, checked_hint, evaluate_constant
from tilec.frontend.python import capture, kernel_syntax
from tilec.frontend.scopes import constant_key, frozen
from tilec.frontend.syntax import ModuleSyntax
from tilec.target import DEFAULT_ARCH, Target, target_named, target_of_device
from tilec_runtime.arguments import ArrayInfo, read_argument
from tilec_runtime.driver import device_count, get_device
from tilec_runtime.errors import TileError
from tilec_runtime.launcher import Launcher, as_grid
from tilec_runtime.placement import placement


class Kernel:
    """`kernel[grid](...)` launches it. If it declares its grid, so does a plain call."""

    def __init__(self, define: Callable[[], Definition]) -> None:
        self._define = define
        self._variants: dict[object, list[tuple[CompiledKernel, Launcher]]] = {}
        self._compiling = threading.Lock()

    @cached_property
    def definition(self) -> Definition:
        return self._define()

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        self._launch(None, None, *args, **kwargs)

    def __getitem__(self, grid: object) -> Callable[..., None]:
        return partial(self._launch, None, as_grid(grid))

    def compile(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compiles for arguments like these, without launching or needing a GPU.

        With no arguments, it compiles ahead of time from the kernel's declarations, and keywords
        may fix its dimensions and scalars as well as its constants.
        """
        target = target_named(arch or _simulated_arch())
        arrays = any(
            hasattr(v, "__dlpack__") or hasattr(v, "__cuda_array_interface__")
            for v in kwargs.values()
        )
        if not args and not arrays and isinstance(self.definition.home, ModuleSyntax):
            self.check_names(kwargs)
            return CompiledKernel(self.definition, Call(kwargs), target)
        constants, arguments = self._bind(args, kwargs, None)
        return CompiledKernel(self.definition, Call(constants, arguments), target)

    def check_names(self, names: Mapping[str, object]) -> None:
        """Refuses to fix a name that is no constant, dimension or scalar of this kernel."""
        syntax, known = self.definition.syntax, list(getattr(self.definition.home, "constants", ()))
        for parameter in syntax.parameters:
            known += parameter.declared_names() if parameter.is_array else [parameter.name]
        for name in names:
            if name not in known:
                raise TileError(
                    f"kernel '{syntax.name}' has no constant, dimension or scalar '{name}'; "
                    f"it has {', '.join(dict.fromkeys(known)) or 'none'}",
                    syntax.span,
                )

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], stream: object
    ) -> tuple[dict[str, Any], list[Any]]:
        syntax = self.definition.syntax
        names = self._names
        if len(args) > len(names):
            raise self._misuse(f"takes {len(names)} arguments, but was given {len(args)}")
        given = dict(zip(names, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise self._misuse(f"was given '{name}' twice")
            if name not in names and name not in getattr(self.definition.home, "constants", ()):
                raise self._misuse(f"has no parameter '{name}'")
            given[name] = value
        objects = [(p, given.pop(p.name, p)) for p in syntax.parameters if not p.constant]
        arguments = []
        for parameter, value in objects:
            if value is parameter:
                if parameter.default is None:
                    raise self._misuse(f"needs the argument '{parameter.name}'")
                value = evaluate_constant(self.definition, parameter.default, given)
            try:
                arguments.append(read_argument(value, parameter.name, stream))
            except TileError as error:
                error.span = syntax.source.span(parameter.node)
                raise
        return given, arguments

    @cached_property
    def _names(self) -> list[str]:
        return [parameter.name for parameter in self.definition.syntax.parameters]

    @cached_property
    def _argument_names(self) -> list[str]:
        return [p.name for p in self.definition.syntax.parameters if not p.constant]

    def _misuse(self, problem: str) -> TileError:
        syntax = self.definition.syntax
        return TileError(f"kernel '{syntax.name}({', '.join(self._names)})' {problem}", syntax.span)

    def _launch(self, stream: object, grid: Any, /, *args: Any, **kwargs: Any) -> None:
        constants, arguments = self._bind(args, kwargs, stream)
        syntax = self.definition.syntax
        if grid is None and syntax.grid is None:
            raise self._misuse(f"declares no grid, so launch it as {syntax.name}[(blocks,)](...)")
        target, simulated = choose_target(placement(arguments, self._argument_names))
        key = (
            target.name,
            grid is None,
            *[(a.dtype, len(a.shape)) if type(a) is ArrayInfo else type(a) for a in arguments],
            *[
                (name, v if type(v) is int else constant_key(frozen(v)))
                for name, v in constants.items()
            ],
        )
        found = self._find(key, arguments, grid)
        if found is None:
            with self._compiling:
                found = self._find(key, arguments, grid)
                if found is None:
                    # A grid from the caller replaces the declared one, and the proofs from it.
                    definition = self.definition
                    if grid is not None:
                        definition = replace(definition, syntax=replace(syntax, grid=None))
                    compiled = CompiledKernel(definition, Call(constants, arguments, grid), target)
                    found = compiled, compiled.launcher()
                    self._variants.setdefault(key, []).append(found)
        compiled, launcher = found
        grid = grid or launcher.grid(arguments)
        launcher.check(arguments, grid)
        if simulated:
            compiled.simulate(launcher, arguments, grid)
        else:
            launcher.launch(arguments, grid, stream)

    def _find(
        self, key: object, arguments: list[Any], grid: Any
    ) -> tuple[CompiledKernel, Launcher] | None:
        for compiled, launcher in self._variants.get(key, ()):
            if launcher.accepts(arguments, grid) and compiled.captures.unchanged():
                return compiled, launcher
        return None


def _simulated_arch() -> str:
    return os.environ.get("TILEC_ARCH") or DEFAULT_ARCH


def choose_target(ordinal: int | None) -> tuple[Target, bool]:
    """The target for arrays on a GPU, or on the host for None, and whether it is simulated."""
    if ordinal is None:
        wanted = os.environ.get("TILEC_DEVICE") or "auto"
        if wanted not in ("auto", "cpu", "cuda"):
            raise TileError(f"TILEC_DEVICE is {wanted!r}; set it to cpu or cuda, or unset it")
        if wanted == "cpu" or (wanted == "auto" and not device_count()):
            return target_named(_simulated_arch()), True
    return target_of_device(*get_device(ordinal).capability), False


@overload
def kernel(function: Callable[..., Any], /, **hints: int) -> Kernel: ...
@overload
def kernel(**hints: int) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **hints: int) -> Any:
    """Makes a Python function a kernel. It is compiled at its first launch."""
    if function is None:
        return partial(kernel, **hints)
    home = capture(function)
    nodes: dict[str, ast.expr] = {
        name: ast.Constant(checked_hint(name, value, None)) for name, value in hints.items()
    }
    made = Kernel(lambda: Definition(replace(kernel_syntax(home), hints=nodes), home))
    return update_wrapper(made, home, updated=())


def launch(stream: object, grid: object, kernel: Kernel, kernel_args: Sequence[Any], /) -> None:
    """Launches a kernel on a stream. With None, that is the arguments' framework's current one."""
    if not isinstance(kernel, Kernel):
        raise TileError(f"launch needs a kernel, not a {type(kernel).__name__}; use @tilec.kernel")
    if not isinstance(kernel_args, tuple | list):
        raise TileError("launch takes the kernel's arguments as a tuple")
    kernel._launch(stream, None if grid is None else as_grid(grid), *kernel_args)


class _NoSuchKernelError(TileError, AttributeError):
    pass


class Module:
    """The kernels of a `.tile` source, as attributes or by name."""

    def __init__(self, syntax: ModuleSyntax) -> None:
        self.__file = syntax.source.file
        self.__kernels = {
            name: Kernel(partial(Definition, each, syntax)) for name, each in syntax.kernels.items()
        }
        vars(self).update(self.__kernels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__kernels)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.__kernels:
            listed = ", ".join(self.__kernels) or "none"
            raise _NoSuchKernelError(f"{self.__file} has no kernel '{name}'; it has {listed}")
        return self.__kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def from_file(path: str | os.PathLike[str]) -> Module:
    """The kernels of a `.tile` file."""
    return Module(text.parse_file(path))


def from_source(source: str, name: str = "<source>") -> Module:
    """The kernels of `.tile` text. Errors show `name` as the file."""
    if not isinstance(source, str):
        raise TileError(
            f"from_source takes text, not {type(source).__name__}; for a path, use from_file"
        )
    return Module(text.parse(source, name))
