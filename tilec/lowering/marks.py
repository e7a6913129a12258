"""Marks on absent lanes: those that a load found outside its array and padded by default."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilec.analysis.linear import Prover, Window
from tilec.ir.nodes import Value
from tilec_runtime.errors import Span, TileError


class Cause(NamedTuple):
    """A load's window along one axis, or along several that a reshape has merged."""

    windows: tuple[Window, ...]
    earlier: bool = False
    """It was loaded in an earlier iteration of a loop that moves the window."""


@dataclass(frozen=True)
class Mark:
    axes: frozenset[int]
    present: Value | None
    """A bool tile that broadcasts to the marked one. None when no lane can be absent."""
    causes: tuple[Cause, ...]
    stretched: bool = False
    """The axis had extent 1 when it was loaded, so all of its lanes go together."""
    clash: Span | None = None
    """Where operands whose marks may differ were combined."""

    @property
    def key(self) -> tuple[frozenset[int], bool]:
        return self.axes, self.stretched

    def moved(self, axes: Iterable[int], present: Value | None) -> Mark:
        return replace(self, axes=frozenset(axes), present=present)

    def require_clear(self, prover: Prover, user: Span | None) -> None:
        """Refuses a reduction whose result would depend on a guess."""
        if self.clash is None:
            return
        first = self.causes[0]
        if all(_alike(prover, first, cause) for cause in self.causes[1:]):
            return
        if all(prover.inside(window) for cause in self.causes for window in cause.windows):
            return
        raise TileError(
            "these operands may run off their arrays at different lanes, and the result is then "
            f"reduced along that axis (line {user.line if user else '?'}), so it is unclear which "
            "lanes count; give their loads a padding_mode, such as padding_mode=PaddingMode.ZERO",
            self.clash,
        )


def _alike(prover: Prover, a: Cause, b: Cause) -> bool:
    return (
        a.earlier == b.earlier
        and len(a.windows) == len(b.windows)
        and all(map(prover.alike, a.windows, b.windows))
    )


def causes_of(marks: Iterable[Mark]) -> tuple[Cause, ...]:
    return tuple(dict.fromkeys(cause for mark in marks for cause in mark.causes))
