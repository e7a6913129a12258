"""The ways to make pointers, tensors and fragments, and to see them as another dtype."""

from __future__ import annotations

from typing import Any

from tilec.cute.pointer import (
    AddressSpace,
    MemoryPointer,
    Origin,
    Pointer,
    RegisterPointer,
    SwizzledPointer,
)
from tilec.cute.runtime import host_pointer
from tilec.cute.shared import reserve, smem_ptr
from tilec.cute.tensor import Tensor, as_tensor, element
from tilec.cute.values import TensorSSA, static_extents
from tilec.ir.types import DType, u8
from tilec.layout import (
    ComposedLayout,
    Layout,
    LayoutHolder,
    Swizzle,
    cosize,
    leaves,
    make_identity_layout,
    make_ordered_layout,
    recast_layout,
    size,
)
from tilec.layout.layout import innermost
from tilec.layout.tuples import Tree, map_leaves, top_modes, unflatten
from tilec.limits import MAX_UNROLL
from tilec.ops.arithmetic import equal, mod
from tilec.ops.debug import assert_
from tilec.ops.promotion import to_index
from tilec.ops.tile import Array, Tile, as_dtype, describe, static_int
from tilec.threads.addresses import memory_of
from tilec_runtime.dtypes import dtype_name
from tilec_runtime.errors import TileError


def _dtype_and_other(first: Any, second: Any, dtype: Any, other: Any) -> tuple[Any, Any]:
    """Sorts a dtype and another argument, each given by name or by position in either order."""
    for given in (first, second):
        if dtype is None and (isinstance(given, DType | type) or dtype_name(given) is not None):
            dtype = given
        elif other is None:
            other = given
    return dtype, other


def _either(a: Any, b: Any) -> Any:
    return b if a is None else a


def _as_pointer(value: Any) -> Pointer:
    if isinstance(value, Tensor | Array):
        return as_tensor(value).pointer
    if not isinstance(value, Pointer):
        raise TileError(f"expected a pointer, not {describe(value)}")
    return value


def make_ptr(
    first: Any = None,
    second: Any = None,
    /,
    address_space: AddressSpace | None = None,
    *,
    address: Any = None,
    value: Any = None,
    element_type: object = None,
    dtype: object = None,
    mem_space: AddressSpace | None = None,
    assumed_align: int | None = None,
) -> Pointer:
    """A pointer, from `(address, element_type)` or `(dtype, address)`.

    The address is a pointer, a tensor or an integer. In a kernel, an integer must come from a
    pointer's `toint()`, or be an offset into dynamic shared memory.
    """
    own, source = _dtype_and_other(
        first, second, _either(element_type, dtype), _either(address, value)
    )
    space = _either(address_space, mem_space)
    if not isinstance(space, AddressSpace | None):
        raise TileError(f"expected a cute.AddressSpace, not {describe(space)}")
    pointer = _pointer_in_kernel(source, space)
    if pointer is None:
        pointer = host_pointer(source, own, assumed_align)
    else:
        pointer = pointer if own is None else pointer.recast(as_dtype(own))
        if assumed_align is not None and isinstance(pointer, MemoryPointer):
            rest = mod(Tile(pointer.address), static_int(assumed_align, "assumed_align"))
            assert_(equal(rest, 0), f"this address is not aligned to {assumed_align} bytes")
    if space not in (None, pointer.memspace):
        raise TileError(f"this address is in {pointer.memspace.value} memory, not {space.value}")
    return pointer


def _pointer_in_kernel(source: Any, space: AddressSpace | None) -> Pointer | None:
    if isinstance(source, Pointer | Tensor | Array):
        pointer = _as_pointer(source)
        in_kernel = isinstance(pointer, MemoryPointer | RegisterPointer | SwizzledPointer)
        return pointer if in_kernel else None
    if isinstance(source, Tile):
        address = to_index(source, "an address")
        if (memory := memory_of(address)) is not None:
            return MemoryPointer(u8, memory, address)
        if space is not AddressSpace.SHARED:
            raise TileError(
                "it is not known which array this address is in; compute it from a pointer's "
                "toint(), or add an offset to the pointer"
            )
    return smem_ptr(source) if space is AddressSpace.SHARED else None


def recast_ptr(
    ptr: Any, swizzle_: Any = None, dtype: object = None, *, new_element_type: object = None
) -> Pointer:
    """The same address as a pointer to another dtype: `(ptr, dtype)` or `(ptr, swizzle, dtype)`.

    A swizzle acts on the offsets of a tensor that is made on the result.
    """
    pointer, dtype = _as_pointer(ptr), _either(dtype, new_element_type)
    if dtype is None and not isinstance(swizzle_, Swizzle):
        swizzle_, dtype = None, swizzle_
    if not isinstance(swizzle_, Swizzle | None):
        raise TileError(f"expected a swizzle, not {describe(swizzle_)}")
    pointer = pointer if dtype is None else pointer.recast(as_dtype(dtype))
    return pointer if swizzle_ is None else SwizzledPointer(pointer.dtype, pointer, swizzle_)


def _as_layout(layout: Any) -> Layout | ComposedLayout:
    return layout if isinstance(layout, Layout | ComposedLayout) else Layout(layout)


def make_tensor(ptr: Any, layout: Any) -> Tensor:
    """A pointer seen through a layout. With a coordinate for a pointer, a tensor of coordinates."""
    layout = _as_layout(layout)
    if isinstance(ptr, tuple | int | Tile | Origin):
        return Tensor(ptr if isinstance(ptr, Origin) else Origin(ptr), layout).with_layout(layout)
    pointer = _as_pointer(ptr)
    if innermost(layout).has_basis:
        raise TileError(f"{layout} gives coordinates, but a pointer needs offsets")
    if isinstance(pointer, SwizzledPointer):
        return make_tensor(pointer.base, ComposedLayout(pointer.swizzle, pointer.start, layout))
    if isinstance(pointer, MemoryPointer):
        reserve(pointer, layout)
    return Tensor(pointer, layout).with_layout(layout)


def make_identity_tensor(shape: Tree) -> Tensor:
    """The tensor whose elements are their own coordinates."""
    layout = make_identity_layout(shape)
    return Tensor(Origin(map_leaves(lambda _: 0, layout.shape)), layout)


def recast_tensor(tensor: Any, dtype: object = None, *, new_element_type: object = None) -> Tensor:
    """The same bytes as elements of another dtype. The contiguous mode changes its extent."""
    old, new = as_tensor(tensor), as_dtype(_either(dtype, new_element_type))
    layout = recast_layout(new.size * 8, old.element_type.size * 8, old.layout)
    return Tensor(old.pointer.recast(new), layout)


def domain_offset(coord: Tree, tensor: Any) -> Tensor:
    """The tensor whose first element is `tensor`'s at `coord`. Its shape stays."""

    def moved(holder: Any) -> Any:
        layout = holder.layout
        if isinstance(layout, LayoutHolder):
            return holder.with_layout(moved(layout))
        return holder.with_layout(layout, layout(coord))

    return moved(as_tensor(tensor))  # type: ignore[no-any-return]


def make_fragment(
    first: Any = None,
    second: Any = None,
    /,
    *,
    layout: Any = None,
    layout_or_shape: Any = None,
    element_type: object = None,
    dtype: object = None,
) -> Tensor:
    """A tensor in this thread's registers, from a dtype and a layout or shape in either order."""
    own, given = _dtype_and_other(
        first, second, _either(element_type, dtype), _either(layout, layout_or_shape)
    )
    given = _as_layout(given)
    if isinstance(given, Layout):
        given = Layout(static_extents(given.shape), given.stride)
    count = static_int(cosize(given), "a fragment's size")
    if count > MAX_UNROLL:
        raise TileError(f"one thread cannot hold {given}, which spans over {MAX_UNROLL} elements")
    return Tensor(RegisterPointer.allocate(as_dtype(own), count), given)


def _fragment_layout(like: Layout) -> Layout:
    """Compact, with a partition's first mode innermost and the rest in the order of strides."""
    shape = static_extents(like.shape)
    own = len(leaves(top_modes(shape)[0]))
    strides = [abs(s) if isinstance(s, int) else 1 << 62 for s in leaves(like.stride)[own:]]
    return make_ordered_layout(shape, unflatten([-1] * own + strides, shape))


def make_fragment_like(src: Any, dtype: object = None) -> Tensor:
    """A fragment with the shape of a tensor, a layout or values, and by default its dtype."""
    src = as_tensor(src) if isinstance(src, Array) else src
    if not isinstance(src, Layout | LayoutHolder | TensorSSA):
        raise TileError(f"expected a tensor or a layout, not {describe(src)}")
    if dtype is None and not isinstance(src, Tensor | TensorSSA):
        raise TileError(f"a fragment like the layout {src} needs a dtype")
    like = Layout(src.shape) if isinstance(src, TensorSSA) else innermost(src)
    own = src.element_type if dtype is None and isinstance(src, Tensor | TensorSSA) else dtype
    return make_fragment(layout=_fragment_layout(like), dtype=own)


make_rmem_tensor, make_rmem_tensor_like = make_fragment, make_fragment_like


def full(
    layout: Any, value: Any, element_type: object = None, *, dtype: object = None
) -> Tensor | TensorSSA:
    """One value throughout: a fragment if given a layout, and immutable values if given a shape."""
    own = as_dtype(_either(element_type, dtype))
    if isinstance(layout, Layout | ComposedLayout):
        return _filled(make_fragment(own, layout), value)
    shape = static_extents(Layout(layout).shape)
    if size(shape) > MAX_UNROLL:
        raise TileError(f"one thread cannot hold {size(shape)} values, which is over {MAX_UNROLL}")
    return TensorSSA.of([element(value, own)] * size(shape), shape)


def _filled(fragment: Tensor, value: Any) -> Tensor:
    fragment.fill(value)
    return fragment


def full_like(a: Any, value: Any, dtype: object = None) -> Tensor | TensorSSA:
    """One value throughout: a fragment like a tensor, or values like values."""
    if isinstance(a, TensorSSA):
        return full(a.shape, value, _either(dtype, a.dtype))
    return _filled(make_fragment_like(a, dtype), value)


def zeros_like(a: Any, dtype: object = None) -> Tensor | TensorSSA:
    """`full_like(a, 0)`."""
    return full_like(a, False, dtype)


def ones_like(a: Any, dtype: object = None) -> Tensor | TensorSSA:
    """`full_like(a, 1)`."""
    return full_like(a, True, dtype)


empty_like = zeros_like
"""Zeros that are overwritten cost nothing, so nothing need be left undefined."""
