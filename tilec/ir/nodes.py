"""Values, operations and regions. Control flow is structured, and every region has one exit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from tilec.ir.facts import Fact
from tilec.ir.types import DType, Shape, Type
from tilec_runtime.errors import Span
from tilec_runtime.plan import Expr

Number: TypeAlias = bool | int | float


class Value:
    """An SSA value. Its fact holds for every element, and is always safe to rely on."""

    __slots__ = ("fact", "op", "type")

    def __init__(self, type: Type, op: Op | None = None) -> None:
        self.type = type
        self.op = op
        """The operation that makes it, or that owns the region whose parameter it is."""
        self.fact = Fact.of_type(type.dtype)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def number(self) -> Number | None:
        """What every element equals, for a constant."""
        return None

    def made_by(self, kind: OpKind) -> Op | None:
        return self.op if self.op is not None and self.op.kind is kind else None


class Constant(Value):
    """One number for all elements or, in Thread IR, one for each register. It needs no op."""

    __slots__ = ("key", "numbers")

    def __init__(self, type: Type, numbers: tuple[Number, ...]) -> None:
        super().__init__(type)
        self.numbers = numbers
        # Floats compare by text, to tell -0.0 from 0.0 and to make NaN equal itself.
        self.key = (type, repr(numbers) if type.dtype.is_float else numbers)
        if not type.dtype.is_float:
            self.fact = Fact.of_numbers([int(number) for number in numbers])

    @property
    def number(self) -> Number | None:
        return self.numbers[0] if len(self.numbers) == 1 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Input(Value):
    """A scalar that the host computes and passes to the kernel."""

    __slots__ = ("expr", "name")

    def __init__(self, dtype: DType, name: str, expr: Expr) -> None:
        super().__init__(Type(dtype))
        self.name = name
        self.expr = expr


class Effect(NamedTuple):
    """An access to memory."""

    space: Literal["global", "shared"]
    target: Any
    """The name of an array parameter, or a shared buffer."""
    writes: bool
    owner: object = None
    """Accesses with equal owners, other than None, reach each byte from the same one thread."""


class Flow(NamedTuple):
    """Values that meet across a region's boundary: each target holds one of the sources."""

    sources: tuple[Value, ...]
    targets: tuple[Value, ...]


class OpKind:
    """What an operation means. Passes ask the kind, and never look at its name."""

    pure = True
    """Equal operands give equal results, so one op can stand for another."""
    essential = False
    """It must stay even if it writes nothing and its results are unused."""

    def __init__(self, name: str) -> None:
        self.name = name

    def effects(self, op: Op) -> Sequence[Effect]:
        return ()

    def flows(self, op: Op) -> Sequence[Flow]:
        return ()

    def fact(self, op: Op) -> Fact | None:
        """What the operands' facts prove about the first result, an integer or bool."""
        return None

    def between(self, op: Op, value: Value) -> tuple[Value, Value] | None:
        """Two values `low` and `end` with `low <= value < end`, for a value that the op defines."""
        return None

    def simplify(self, op: Op) -> Value | None:
        """A simpler value equal to the only result, if there is one."""
        return None


@dataclass(eq=False, slots=True)
class Op:
    kind: OpKind
    operands: list[Value]
    attrs: dict[str, Any]
    span: Span | None
    results: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def effects(self) -> Sequence[Effect]:
        return self.kind.effects(self)

    def walk(self) -> Iterator[Op]:
        """This op and all those nested in it, in program order."""
        yield self
        for region in self.regions:
            yield from region.walk()


@dataclass(eq=False, slots=True)
class Region:
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def uses(self) -> Iterator[Value]:
        """Every use of a value in this region and those nested in it."""
        for op in self.ops:
            yield from op.operands
            for region in op.regions:
                yield from region.uses()
        yield from self.yields
