"""Shared memory that the threads synchronise themselves, and how much of it a kernel needs."""

from __future__ import annotations

from typing import Any

from tilec.cute.pointer import MemoryPointer
from tilec.cute.tensor import Tensor
from tilec.ir.builder import builder
from tilec.ir.nodes import Value
from tilec.ir.types import u8
from tilec.isa.arithmetic import add
from tilec.isa.memory import MAX_ACCESS_BYTES, SHARED_ADDRESS, Buffer
from tilec.layout import ComposedLayout, Layout, Swizzle, cosize, make_layout
from tilec.ops.promotion import to_index
from tilec.ops.tile import KernelObject, as_dtype, static_int
from tilec.target import TARGETS
from tilec_runtime.errors import TileError

_LARGEST_ALIGNMENT = 1024
_LARGEST_SHARED = max(target.shared_bytes for target in TARGETS.values())


def smem_ptr(offset: Any = 0) -> MemoryPointer:
    """A pointer to a byte of the block's dynamic shared memory."""
    pointer: MemoryPointer = MemoryPointer.to_buffer(u8, builder().dynamic_shared) + offset
    return pointer


def get_dyn_smem(element_type: object, alignment: int | None = None) -> MemoryPointer:
    """A pointer to the start of the block's dynamic shared memory."""
    _alignment(alignment)
    return smem_ptr().recast(as_dtype(element_type))


def _alignment(alignment: object) -> int:
    count = MAX_ACCESS_BYTES if alignment is None else static_int(alignment, "an alignment")
    if not 0 < count <= _LARGEST_ALIGNMENT or count.bit_count() > 1:
        raise TileError(
            f"an alignment must be a power of two up to {_LARGEST_ALIGNMENT} bytes, not {count}"
        )
    return max(count, MAX_ACCESS_BYTES)


def alloc_smem(element_type: object, size_in_elems: Any, alignment: Any = None) -> MemoryPointer:
    """A pointer to new shared memory, which lasts as long as the block."""
    dtype, count = as_dtype(element_type), static_int(size_in_elems, "a shared allocation's size")
    if count < 1:
        raise TileError(f"a shared allocation needs at least one element, not {count}")
    buffer = Buffer(
        f"{count} x {dtype}", count * dtype.size, _alignment(alignment), synchronized=True
    )
    return MemoryPointer.to_buffer(dtype, buffer)


def _start(address: Value) -> tuple[int, int] | None:
    """The least and greatest distance of an address from its buffer's first byte."""
    if address.made_by(SHARED_ADDRESS):
        return 0, 0
    op = address.made_by(add)
    for base, step in (op.operands, op.operands[::-1]) if op else ():
        if found := _start(base):
            return found[0] + step.fact.low, found[1] + step.fact.high
    return None


def reserve(pointer: MemoryPointer, layout: Layout | ComposedLayout) -> None:
    """Grows dynamic shared memory to hold a tensor. In a buffer of fixed size, it must fit."""
    buffer, item = pointer.memory, pointer.dtype.size
    if not isinstance(buffer, Buffer):
        return
    first, last = _start(pointer.address) or (0, _LARGEST_SHARED + 1)
    span = to_index(cosize(layout), "a layout's extent").fact
    least, most = first + span.low * item, last + span.high * item
    if buffer is not builder().dynamic_shared:
        if least > buffer.size:
            raise TileError(
                f"a tensor of {pointer.dtype} with layout {layout} ends at byte {least:,}, "
                f"but its shared memory has {buffer.size:,}"
            )
    elif builder().shared_size_given:
        buffer.size = max(buffer.size, least)
    elif most > max(least, _LARGEST_SHARED):
        raise TileError(
            f"it is not known where the shared tensor {layout} ends; make its layout and "
            "offset constants, or give the size as launch(smem=...)"
        )
    else:
        buffer.size = max(buffer.size, most)


class SmemAllocator(KernelObject):
    """Hands out shared memory. The compiler places the pieces and adds up their sizes."""

    def allocate(self, size_in_bytes: Any, byte_alignment: Any = None) -> MemoryPointer:
        return alloc_smem(u8, size_in_bytes, byte_alignment)

    def allocate_array(self, element_type: object, num_elems: Any = 1) -> MemoryPointer:
        return alloc_smem(element_type, num_elems)

    def allocate_tensor(
        self,
        element_type: object,
        layout: Any,
        byte_alignment: Any = None,
        swizzle: Swizzle | None = None,
    ) -> Tensor:
        """`swizzle` acts on the layout's offsets, as that of a composed layout does."""
        dtype, alignment = as_dtype(element_type), _alignment(byte_alignment)
        if not isinstance(layout, Layout | ComposedLayout):
            layout = make_layout(layout)
        if swizzle is not None:
            layout = ComposedLayout(swizzle, 0, layout)
        if isinstance(layout, ComposedLayout) and isinstance(layout.inner, Swizzle):
            # The hardware swizzles addresses, so the pattern must start where theirs does.
            alignment = max(alignment, min(layout.inner.period * dtype.size, _LARGEST_ALIGNMENT))
        return Tensor(alloc_smem(dtype, cosize(layout), alignment), layout)
