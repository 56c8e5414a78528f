"""Launching a program on PyTorch's or CuPy's memory, through the CUDA driver.

Triton's own launcher would require a C compiler at run time, and PyTorch even for CuPy arrays.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from .._launch import Launch, Program
from .compiler import SCRATCH_ARGUMENT_COUNT, compile_program

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # CUfunction_attribute


def launch_on_stream(
    launch: Launch, pointers: Sequence[int], capability: int, device_index: int, stream: int
) -> None:
    """Enqueue `launch` on `stream`. The device `device_index` must be current."""
    function, shared_bytes = _load_function(launch.program, capability, device_index)
    count = len(pointers) + SCRATCH_ARGUMENT_COUNT
    values = (ctypes.c_void_p * count)(*pointers)
    first = ctypes.addressof(values)
    addresses = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
    block = (32 * launch.program.warp_count, 1, 1)
    configuration = (*launch.grid, *block, shared_bytes, ctypes.c_void_p(stream))
    _call_driver("cuLaunchKernel", function, *configuration, addresses, None)


@functools.cache
def _load_function(program: Program, capability: int, device_index: int) -> tuple[Any, int]:
    """The function in the current device's context, and its shared memory in bytes."""
    kernel = compile_program(program, capability)
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call_driver("cuModuleLoadData", ctypes.byref(module), kernel.asm["cubin"])
    _call_driver("cuModuleGetFunction", ctypes.byref(function), module, kernel.name.encode())
    shared_bytes = kernel.metadata.shared
    _call_driver("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    return function, shared_bytes


def _call_driver(name: str, *arguments: Any) -> None:
    if status := getattr(_load_driver(), name)(*arguments):
        raise RuntimeError(
            f"{name} failed with CUDA error {status}. To run without the Triton kernels, set the "
            "environment variable KDEARRAY_TRITON=0."
        )


@functools.cache
def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
