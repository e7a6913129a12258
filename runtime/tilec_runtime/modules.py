"""A plan's code, loaded on one GPU."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tilec_runtime.driver import Device, checked, failure
from tilec_runtime.errors import TileError
from tilec_runtime.plan import Launch, LaunchPlan
from tilec_runtime.streams import LEGACY_STREAM, is_capturing

LaunchValues: TypeAlias = tuple[int, tuple[Any, ...]]
"""The number of blocks of one launch, and the values of its PTX parameters."""

MAX_BLOCKS = 2**31 - 1
_DEFAULT_SHARED_LIMIT = 48 * 1024
_LOG_BYTES = 16 * 1024

# Padded, so that every parameter is aligned.
_FORMATS = {"i32": "i4x", "i64": "q", "u64": "Q", "f64": "d"}


class _ParameterBuffer(threading.local):
    """A launch's parameters and the table of pointers to them that the driver reads.

    Each thread has its own, because the bindings release the GIL during a launch.
    """

    def __init__(self, formats: Sequence[str]) -> None:
        offsets = [0]
        for code in formats:
            offsets.append(offsets[-1] + struct.calcsize(f"={code}"))
        self.values = ctypes.create_string_buffer(offsets.pop())
        start = ctypes.addressof(self.values)
        self.pointers = (ctypes.c_void_p * len(offsets))(*(start + at for at in offsets))
        self.address = ctypes.addressof(self.pointers) if offsets else 0


class _Entry:
    """An entry point of a module, ready to launch."""

    def __init__(self, device: Device, module: Any, launch: Launch, kernel_name: str) -> None:
        cuda = device.cuda
        doing = f"loading kernel '{kernel_name}'"
        self.function = checked(cuda.cuModuleGetFunction(module, launch.entry.encode()), doing)
        self.threads = launch.threads
        self.shared_bytes = launch.shared_bytes
        formats = [_FORMATS[dtype] for dtype, _ in launch.arguments]
        self.pack = struct.Struct("=" + "".join(formats)).pack_into
        self.buffer = _ParameterBuffer(formats)

        if launch.shared_bytes > _DEFAULT_SHARED_LIMIT:
            limit = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            if launch.shared_bytes > limit:
                raise TileError(
                    f"kernel '{kernel_name}' needs {launch.shared_bytes} bytes of shared memory, "
                    f"but a block of the {device.name} has {limit}; use smaller tiles"
                )
            key = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cuda.cuFuncSetAttribute(self.function, key, launch.shared_bytes), doing)


class Module:
    """Loads PTX, and unloads it on dying unless a CUDA graph may still run it."""

    def __init__(self, device: Device, plan: LaunchPlan, ptx: str) -> None:
        self.device = device
        self._name = plan.name
        self._launch_kernel = device.cuda.cuLaunchKernel
        self._in_graph = False
        with device.outside_capture():
            handle = _load(device, ptx, plan.name)
            self._unload = weakref.finalize(self, _unload, device, handle, os.getpid())
            self._unload.atexit = False
            self._entries = [_Entry(device, handle, launch, plan.name) for launch in plan.launches]

    def enqueue(self, launches: Sequence[LaunchValues], stream: int) -> None:
        """Puts the plan's launches on `stream`. The device's context must be current."""
        if stream != LEGACY_STREAM and not self._in_graph and is_capturing(self.device, stream):
            # Nothing tells us when the graph dies.
            self._in_graph = True
            self._unload.detach()
        queue = self.device.stream_object(stream)
        for index, entry in enumerate(self._entries):
            blocks, values = launches[index]
            if not blocks:
                continue
            if not 0 < blocks <= MAX_BLOCKS:
                raise TileError(
                    f"kernel '{self._name}' needs {blocks} blocks, but a launch has at most "
                    f"{MAX_BLOCKS}; use larger tiles or a smaller grid"
                )
            buffer = entry.buffer
            try:
                entry.pack(buffer.values, 0, *values)
            except struct.error as error:
                raise TileError(
                    f"an argument of kernel '{self._name}' does not fit its type: {error}"
                ) from None
            (status,) = self._launch_kernel(
                entry.function,
                blocks,
                1,
                1,
                entry.threads,
                1,
                1,
                entry.shared_bytes,
                queue,
                buffer.address,
                0,
            )
            if status:
                raise failure(status, f"launching kernel '{self._name}'")


def _load(device: Device, ptx: str, kernel_name: str) -> Any:
    cuda = device.cuda
    log = bytearray(_LOG_BYTES)
    options = [
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    status, handle = cuda.cuModuleLoadDataEx(
        ptx.encode() + b"\0", len(options), options, [log, len(log)]
    )
    if status:
        major, minor = device.capability
        doing = f"loading kernel '{kernel_name}' on the {device.name}, an sm_{major}{minor} GPU"
        details = log.partition(b"\0")[0].decode(errors="replace")
        raise TileError(f"{failure(status, doing).message}\n{details}".rstrip())
    return handle


def _unload(device: Device, handle: Any, process: int) -> None:
    # A forked child must leave its parent's modules alone.
    if os.getpid() == process:
        # The collector can run this during a capture, or after a fault. It has no caller to tell.
        with suppress(TileError), device.outside_capture():
            checked(device.cuda.cuModuleUnload(handle), "unloading a kernel")
