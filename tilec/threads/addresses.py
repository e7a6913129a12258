"""Addresses as plain integers, which remember the memory that they lead into."""

from __future__ import annotations

from tilec.ir.elementwise import Composite, Elementwise
from tilec.ir.nodes import Value
from tilec.threads.transfers import Memory

_ADDRESS_IN = Composite("address_in", lambda address, _memory: address, fact=lambda fact: fact)


def address_in(memory: Memory, address: Value) -> Value:
    return _ADDRESS_IN(address, _memory=memory)


def memory_of(address: Value) -> Memory | None:
    """The one memory from whose addresses this one is computed by arithmetic, if there is one."""
    found: set[Memory] = set()
    seen, pending = {address}, [address]
    while pending:
        op = pending.pop().op
        if op is not None and op.kind is _ADDRESS_IN:
            found.add(op.attrs["_memory"])
        elif op is not None and isinstance(op.kind, Elementwise):
            pending += set(op.operands) - seen
            seen.update(op.operands)
    return found.pop() if len(found) == 1 else None
