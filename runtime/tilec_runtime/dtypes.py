"""Short dtype names, and what NumPy, ml_dtypes and torch call the same types."""

from __future__ import annotations

from typing import Any

import numpy as np

ITEM_SIZES = {
    "bool": 1,
    "i8": 1,
    "i16": 2,
    "i32": 4,
    "i64": 8,
    "u8": 1,
    "u16": 2,
    "u32": 4,
    "u64": 8,
    "f8e4m3": 1,
    "f8e5m2": 1,
    "f16": 2,
    "bf16": 2,
    "tf32": 4,
    "f32": 4,
    "f64": 8,
    "c64": 8,
    "c128": 16,
}

# The three libraries spell these alike.
_SHORT_NAMES = {
    "bool": "bool",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "uint16": "u16",
    "uint32": "u32",
    "uint64": "u64",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
}
_LIBRARY_NAMES = {short: long for long, short in _SHORT_NAMES.items()} | {"tf32": "float32"}


def dtype_name(obj: object) -> str | None:
    """The short name of a NumPy, ml_dtypes or torch type, or None for anything else."""
    if isinstance(obj, np.dtype):
        return _SHORT_NAMES.get(obj.name)
    if isinstance(obj, type) and issubclass(obj, np.generic):
        try:
            return _SHORT_NAMES.get(np.dtype(obj).name)
        except TypeError:  # an abstract type, such as numpy.floating
            return None
    if (type(obj).__module__, type(obj).__name__) == ("torch", "dtype"):
        return _SHORT_NAMES.get(str(obj).removeprefix("torch."))
    return None


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy type that holds values of the named type. `tf32` is held as `float32`."""
    if name in ("bf16", "f8e4m3", "f8e5m2"):
        import ml_dtypes  # takes half a second, so only when needed

        scalar_type: type[np.generic] = getattr(ml_dtypes, _LIBRARY_NAMES[name])
        return np.dtype(scalar_type)
    return np.dtype(_LIBRARY_NAMES[name])
