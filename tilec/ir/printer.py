"""The text form of both IR levels. It is for reading, and is never parsed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilec.ir.nodes import Constant, Input, Op, Region, Value
from tilec.ir.types import bool_


def print_kernel(name: str, inputs: Sequence[Input], body: Region) -> str:
    printer = _Printer()
    printer.lines.append(f"kernel {name}")
    for value in inputs:
        printer.lines.append(f"  input %{value.name}: {value.type}{_known(value)}")
    printer.region(body, "  ")
    return "\n".join(printer.lines) + "\n"


def _known(value: Input) -> str:
    if not value.dtype.is_integer:
        return ""
    low, high, divisor, _ = value.fact
    bounds = f" in {low}..{high}" if (low, high) != value.dtype.limits else ""
    return bounds + (f", multiple of {divisor}" if divisor > 1 else "")


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[Value, int] = {}

    def use(self, value: Value) -> str:
        if isinstance(value, Constant):
            numbers = [bool(n) if value.dtype is bool_ else n for n in value.numbers]
            return f"{value.type}({', '.join(map(str, numbers))})"
        if isinstance(value, Input):
            return f"%{value.name}"
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.use, values))

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.use(value)}: {value.type}" for value in values)

    def region(self, region: Region, indent: str) -> None:
        for op in region.ops:
            self.op(op, indent)
        if region.yields:
            self.lines.append(f"{indent}yield {self.uses(region.yields)}")

    def op(self, op: Op, indent: str) -> None:
        words = [f"{self.definitions(op.results)} =" if op.results else "", op.kind.name]
        words.append(self.uses(op.operands))
        words += [
            f"{key}={value}"
            for key, value in op.attrs.items()
            if value is not None and not key.startswith("_")
        ]
        self.lines.append(indent + " ".join(filter(None, words)))
        for region in op.regions:
            params = f" ({self.definitions(region.params)})" if region.params else ""
            self.lines.append(f"{indent}  do{params}:")
            self.region(region, indent + "    ")
