"""Calls into libdevice, NVIDIA's library of mathematical functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.ir.nodes import Op
from tilec.ir.numbers import Array
from tilec.ir.types import f32
from tilec.isa.base import Writer, llvm_type
from tilec.isa.lanewise import Lanewise

LIBRARY_PREFIX = "__nv_"


def library_function(name: str, reference: Callable[..., Array], exact: bool = False) -> Lanewise:
    """A function of f32 or f64. The simulator rounds the f64 result of `reference`."""

    def form(out: Writer, op: Op, *registers: str) -> str:
        type = llvm_type(op.result.dtype)
        symbol = LIBRARY_PREFIX + name + ("f" if op.result.dtype is f32 else "")
        return out.call(type, symbol, *(f"{type} {x}" for x in registers))

    def compute(*operands: Array) -> Array:
        return reference(*(operand.astype(np.float64) for operand in operands))

    return Lanewise(f"libdevice.{name}", form, compute, exact=exact)
