"""The runs of neighbouring elements that `cp.async`, `ldmatrix` and `stmatrix` address."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.cute.pointer import AddressSpace, MemoryPointer
from tilec.cute.tensor import Tensor
from tilec.ir.builder import builder
from tilec.ir.nodes import Value
from tilec.lowering.team import TRUE
from tilec.threads.transfers import Place, lowered, runs
from tilec_runtime.errors import TileError


class Vector:
    """A tensor that one instruction moves. Its alignment is proved once the facts are complete."""

    def __init__(self, tensor: Tensor, space: AddressSpace, user: object) -> None:
        pointer, offsets = tensor.pointer, tensor.offsets()
        if not isinstance(pointer, MemoryPointer) or pointer.memspace is not space:
            raise TileError(f"{user} needs a tensor in {space.value} memory here, not {tensor}")
        self.memory: Any = pointer.memory
        self.width = len(offsets) * pointer.dtype.size
        self._places = pointer.places(offsets, [TRUE] * len(offsets))
        self.operands = [place.address for place in self._places]
        self._problem = TileError(
            f"{user} moves {self.width} neighbouring bytes that start at a multiple of "
            f"{self.width}, which cannot be proved of {tensor}",
            builder().span,
        )

    def start(self, operands: Sequence[Value]) -> Place:
        """In a step's recipe, from its values of `operands`."""
        count = len(self._places)
        places = lowered(self._places, [*operands, *[TRUE] * count])
        if list(runs(places, self.width // count, self.width)) != [list(range(count))]:
            raise self._problem
        return places[0]
