"""Puts into words the facts from which an access got its width."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilec.analysis.host import host_expr, inputs_of
from tilec.explain.sites import Site, is_address
from tilec.explain.transcript import Transcript
from tilec.ir.facts import Fact
from tilec.ir.nodes import Input, Value
from tilec.ir.remarks import Remark
from tilec.isa.arithmetic import add, mul, sub
from tilec.isa.conversion import convert
from tilec.isa.memory import MAX_ACCESS_BYTES, SHARED_ADDRESS
from tilec.isa.threads import THREAD_INDEX
from tilec.layout.distribution import Distribution
from tilec.lowering.access import Term, View
from tilec.ops.addressing import IndexedRows
from tilec.ops.lanes import Vector
from tilec.threads.transfers import Place
from tilec_runtime.expressions import evaluate

LAYOUT = "layout"
"""The key of the bound that follows from the others, and from the kernel's other accesses."""
_SIGNS = {add: "+", sub: "-", mul: "*"}
_DEEPEST = 3
_OBSERVED = "at this launch"


class Product(NamedTuple):
    """`scale` times some values, which counts bytes."""

    factors: Sequence[Value]
    scale: int = 1


class Bound(NamedTuple):
    key: object
    """Copies of one access have the same keys."""
    width: int
    text: str
    products: Sequence[Product] = ()
    """What would lift it, were they multiples of more."""
    remedy: str = ""
    """For what no declaration can lift, the change to the program that would."""


def bounds_of(transcript: Transcript, site: Site) -> list[Bound]:
    """For each fact, the worst of the access's copies."""
    worst: dict[object, Bound] = {}
    describer = _Describer(transcript, site)
    for bound in (bound for remark in site.remarks for bound in describer.bounds(remark)):
        earlier = worst.get(bound.key, bound._replace(products=()))
        chosen = min(earlier, bound, key=lambda each: each.width)
        worst[bound.key] = chosen._replace(products=(*earlier.products, *bound.products))
    return list(worst.values())


def counted(number: object, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


class _Describer:
    def __init__(self, transcript: Transcript, site: Site) -> None:
        self.transcript, self.array = transcript, f"`{site.array}`"

    def bounds(self, remark: Remark) -> Iterator[Bound]:
        details = remark.details
        if remark.topic == "run":
            yield from self.run(**details)
        elif remark.topic == "lanes":
            yield from self.lanes(remark)
        elif not isinstance(details["view"], IndexedRows):  # its lanes have a remark of their own
            yield from self.window(details["view"], details.get("layout"))

    def window(self, view: View, layout: Distribution | None) -> Iterator[Bound]:
        item, axis, shape = view.type.dtype.size, view.contiguous_axis, view.type.shape
        if axis is None:
            text = f"no axis of the tile has a stride of 1 in {self.array}"
            yield Bound("axis", item, text if view.type.size > 1 else "it is one element")
            return
        text = f"the tile has {counted(shape[axis], 'element')} side by side"
        yield Bound("axis", _width(shape[axis] * item, item), text)
        others = iter(a for a in range(len(shape)) if a != axis)
        for position, term in enumerate(view.alignment_terms()):
            along = next(others) if term.role == "stride" else axis
            if term.fact.divisor:  # nothing need be said of a zero
                is_row = along == axis or along == next(a for a in view.order if a != axis)
                part = "row" if is_row else "plane"
                text = self.term(term, item, part)
                text += _because(term.fact, term.sources)
                product = Product(term.sources, 1 if term.role == "address" else item)
                width, remedy = _width(term.fact.divisor, item), self.remedy(term, item, part)
                yield Bound((position, term.role), width, text, [product], remedy)
        if layout is not None:
            yield _held(layout, axis, item)

    def term(self, term: Term, item: int, part: str) -> str:
        first, last = term.sources[0], term.sources[-1]
        if term.role == "address":
            return f"{self.array} starts at {_multiple(first.fact.divisor, 'byte')}"
        if term.role == "origin":
            if last.fact.exact is not None:
                return f"the tile starts at element {last.fact.exact}"
            return f"the tile starts at {_multiple(last.fact.divisor, 'element')}"
        if term.role == "extent":
            return f"{self.array} ends after {self.size(first, item)}, which no vector may cross"
        text = f"{part}s of {self.array} are {self.size(first, item)} apart"
        if len(term.sources) > 1 and last.fact.divisor > 1:
            text += f", and the tile starts at {_multiple(last.fact.divisor, part)}"
        return text

    def remedy(self, term: Term, item: int, part: str) -> str:
        multiple = _multiple(MAX_ACCESS_BYTES // item, "element")
        if term.role == "origin" and term.sources[-1].fact.exact is not None:
            return f"start the tile at {multiple}"
        if term.role in ("stride", "extent") and term.sources[0].fact.exact is not None:
            padded = f"the {part}s of {self.array}" if term.role == "stride" else self.array
            return f"pad {padded} to {multiple}"
        return ""

    def size(self, elements: Value, item: int) -> str:
        """In bytes where they are known, and otherwise in the kernel's own names."""
        call, expr = self.transcript.call, host_expr(elements)
        if elements.fact.exact is not None:
            return counted(elements.fact.exact * item, "byte")
        if call.arguments is not None and expr is not None:
            return counted(evaluate(expr, call.arguments, call.grid or (1, 1, 1)) * item, "byte")
        if name := _spelled(elements):
            return f"`{name}` elements"
        divisor = elements.fact.divisor
        return "any number of elements" if divisor == 1 else _multiple(divisor, "element")

    def lanes(self, remark: Remark) -> Iterator[Bound]:
        op, longest = remark.details["op"], remark.details["longest"]
        item, (axis, length) = op.kind.tile(op).dtype.size, op.attrs["vector"]
        if longest * item < MAX_ACCESS_BYTES:
            text = f"no such instruction takes more than {counted(longest, 'element')}"
            yield Bound("instruction", longest * item, text)
        for earlier in self.transcript.at(remark.span, "indices"):
            if earlier.details["op"].attrs.get("array") == op.attrs["array"]:
                yield self.indices(earlier, item)
        if length > 1:
            yield _held(remark.details["layout"], axis, item)

    def indices(self, remark: Remark, item: int) -> Bound:
        op, lanes, runs, vector = map(remark.details.__getitem__, ("op", "lanes", "runs", "vector"))
        width, longer = vector.length * item, Vector(vector.axis, 2 * vector.length)
        text = f"each {vector.length} lanes are neighbours in {self.array}, and aligned"
        if width == MAX_ACCESS_BYTES:
            return Bound("indices", width, text if vector.length > 1 else "an element is that wide")
        if longer not in lanes.vectors(op.attrs["_order"]):
            shape = f"the tile's shape is {lanes.type.shape}"
            return Bound("indices", width, shape if lanes.type.size > 1 else "it is one element")
        obstacle = lanes.obstacle(longer.axis, runs(longer.length), op.kind.takes_ragged)
        hopes = op.kind.useful_divisors(op)
        products = [Product([value], MAX_ACCESS_BYTES // n or 1) for value, n in hopes.items()]
        text = f"{text}, but for {longer.length}, " if vector.length > 1 else ""
        return Bound("indices", width, f"{text}{obstacle}", products)

    def run(
        self, first: Place, places: Sequence[Place], item: int, widest: int, width: int
    ) -> Iterator[Bound]:
        near = {p.offset: p.enabled for p in places if p.address is first.address}
        offsets = {offset for offset, enabled in near.items() if enabled == first.enabled}
        start, end = first.offset, first.offset
        while start - item in offsets:
            start -= item
        while end in offsets:
            end += item
        text = f"the thread moves {counted((end - start) // item, 'element')} side by side"
        text += f", from a constant offset of {start} bytes" * bool(start % MAX_ACCESS_BYTES)
        text += ", as the next has another predicate" * (end in near)
        yield Bound("neighbours", _vector_around(first.offset, range(start, end), item), text)
        if widest < MAX_ACCESS_BYTES:
            yield Bound("atom", max(widest, item), f"the copy's atom moves {widest * 8} bits")
        whole = _width(first.address.fact.divisor, item)
        for position, part in enumerate(_addends(first.address)):
            multiple, name = _multiple(part.fact.divisor, "byte"), _spelled(part)
            if (isinstance(part, Input) and is_address(part)) or part.made_by(SHARED_ADDRESS):
                text = f"{self.array} starts at {multiple}"
            else:
                text = f"{f'the offset `{name}`' if name else 'an offset'} is {multiple}"
            # More may be known of a sum than of its parts.
            allowed = max(_width(part.fact.divisor, item), whole)
            yield Bound(position, allowed, text + _because(part.fact, [part]), [Product([part])])


def _width(divisor: int, item: int) -> int:
    return max(math.gcd(divisor, MAX_ACCESS_BYTES), item)


def _multiple(divisor: int, unit: str) -> str:
    return f"any {unit}" if divisor == 1 else f"a multiple of {divisor} {unit}s"


def _because(fact: Fact, sources: Sequence[Value]) -> str:
    """What keeps a divisor from being larger or, if it is enough, what it rests on."""
    reasons = [fact.reason]
    if fact.divisor % MAX_ACCESS_BYTES == 0:
        reasons = [x.fact.reason for each in sources for x in inputs_of(each) if x.fact.divisor > 1]
    # What a launch showed is in the fact itself.
    shown = dict.fromkeys(_OBSERVED if x.endswith(_OBSERVED) else x for x in reasons if x)
    return f" ({', '.join(shown)})" if shown else ""


def _held(layout: Distribution, axis: int, item: int) -> Bound:
    length = layout.vector_length(axis)
    text = f"in the tile's layout, a thread holds {counted(length, 'element')} side by side"
    return Bound(LAYOUT, _width(length * item, item), text)


def _vector_around(offset: int, within: range, item: int) -> int:
    """The bytes of the widest aligned vector that holds `offset`, and lies within these bytes."""
    width = MAX_ACCESS_BYTES
    while width > item and not within.start <= offset - offset % width <= within.stop - width:
        width //= 2
    return width


def _addends(value: Value) -> list[Value]:
    found, pending = list[Value](), [value]
    while pending:
        part = pending.pop()
        if (op := part.made_by(add)) and len(found) + len(pending) < 2 * _DEEPEST:
            pending += op.operands[::-1]
        else:
            found.append(part)
    return found


def _spelled(value: Value, depth: int = 0) -> str | None:
    """A short expression, in the names that the user knows."""
    op = value.op
    if op is None:
        return value.name if isinstance(value, Input) else str(value.number)
    if op.kind is THREAD_INDEX:
        return "thread"
    if op.kind is convert:
        return _spelled(op.operands[0], depth)
    sign = next((sign for kind, sign in _SIGNS.items() if kind is op.kind), None)
    if sign is None or depth == _DEEPEST:
        return None
    a, b = (_spelled(operand, depth + 1) for operand in op.operands)
    text = f"{a} {sign} {b}"
    return (f"({text})" if depth and op.kind is not mul else text) if a and b else None
