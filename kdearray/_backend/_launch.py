"""A description of one launch of a Triton program, which each GPU library can carry out."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any, NamedTuple

from ._loops import Array


class Program(NamedTuple):
    """Everything that determines the machine code. Constants are (name, value) pairs."""

    function: Any
    #: For each array argument, its name, Triton's name for its type, and whether it is aligned.
    arrays: tuple[tuple[str, str, bool], ...]
    constants: tuple[tuple[str, Any], ...]
    warp_count: int
    stage_count: int


class Launch(NamedTuple):
    program: Program
    grid: tuple[int, int, int]
    #: The program's first array arguments. The rest are its outputs.
    inputs: list[Array]
    #: The shape of each output, and its type in the array library.
    outputs: list[tuple[tuple[int, ...], Any]]


@functools.cache
def supports_triton(capability: int) -> bool:
    """Whether to use the Triton programs on an NVIDIA GPU of this compute capability, such as 90.

    They multiply bfloat16 and float64 on tensor cores, which requires Ampere or later.
    """
    is_enabled = os.environ.get("KDEARRAY_TRITON") == "1"
    return is_enabled and capability >= 80 and importlib.util.find_spec("triton") is not None
