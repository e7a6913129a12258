"""Takes a tensor out of a DLPack capsule, with or without a version."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

from tilec_runtime.errors import TileError

# Values of DLDeviceType: ordinary and pinned host memory, then device and managed memory.
HOST_DEVICE_TYPES = (1, 3)
CUDA_DEVICE_TYPES = (2, 13)

_VERSION = (1, 1)
_READ_ONLY_FLAG = 1
_COPIED_FLAG = 2

# By DLDataTypeCode and width in bits.
_DTYPES = {
    **{(0, bits): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"f{bits}" for bits in (16, 32, 64)},
    (4, 16): "bf16",
    (5, 64): "c64",
    (5, 128): "c128",
    (6, 8): "bool",
    (10, 8): "f8e4m3",
    (12, 8): "f8e5m2",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (
        ("tensor", _Tensor),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _capsule_function(name: str, result: Any) -> Any:
    # A prototype of our own, as the attributes of ctypes.pythonapi are shared by all libraries.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_pointer_in = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
_rename = _capsule_function("PyCapsule_SetName", ctypes.c_int)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

# A capsule does not copy its name, so these must outlive it.
_USED_NAMES = {b"dltensor_versioned": b"used_dltensor_versioned", b"dltensor": b"used_dltensor"}


class ImportedTensor:
    """The tensor that `producer` exports, given back to it when this object dies.

    The producer makes the data ready on `stream`, which is None for host memory.
    """

    def __init__(self, producer: Any, stream: int | None) -> None:
        try:
            capsule = producer.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:  # the producer is older than versioned capsules
            capsule = producer.__dlpack__(stream=stream)
        managed = self._take(capsule)
        self.readonly = False
        if isinstance(managed, _ManagedVersioned):
            if managed.major != _VERSION[0]:
                raise TileError(f"it uses DLPack {managed.major}, and tilec reads {_VERSION[0]}")
            # What a kernel wrote to a copy would never reach the caller.
            self.readonly = bool(managed.flags & (_READ_ONLY_FLAG | _COPIED_FLAG))

        tensor = managed.tensor
        if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _DTYPES:
            raise TileError(
                f"its DLPack type (code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes) "
                "is not one that kernels support"
            )
        self.dtype = _DTYPES[tensor.code, tensor.bits]
        self.address: int = tensor.data + tensor.byte_offset
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.ndim])
        self.strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None

    def _take(self, capsule: object) -> _Managed | _ManagedVersioned:
        """Marks the capsule as used, which makes calling the deleter our duty."""
        for name, used_name in _USED_NAMES.items():
            if _is_named(capsule, name):
                address = _pointer_in(capsule, name)
                layout = _Managed if name == b"dltensor" else _ManagedVersioned
                managed = layout.from_address(address)
                _rename(capsule, used_name)
                if managed.deleter:
                    # At exit, the producer's library may be gone already.
                    weakref.finalize(self, _Deleter(managed.deleter), address).atexit = False
                return managed
        raise TileError("its __dlpack__ did not return an unused DLPack capsule")
