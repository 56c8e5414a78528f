"""Compiling a program for a given GPU, which need not be present."""

from __future__ import annotations

import functools
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .._launch import Program

#: Triton appends this many pointers to scratch memory to the arguments. Our programs use none.
SCRATCH_ARGUMENT_COUNT = 2


@functools.cache
def compile_program(program: Program, capability: int) -> Any:
    """Triton's `CompiledKernel`, which Triton also caches on disk."""
    names = program.function.arg_names
    types = {name: f"*{element_type}" for name, element_type, _ in program.arrays}
    constants = dict(program.constants)
    source = ASTSource(
        program.function,
        {name: types.get(name, "constexpr") for name in names},
        {name: constants.get(name) for name in names if name not in types},
        {
            (names.index(name),): [["tt.divisibility", 16]]
            for name, _, is_aligned in program.arrays
            if is_aligned
        },
    )
    options = {
        "num_warps": program.warp_count,
        "num_stages": program.stage_count,
        "enable_fp_fusion": True,
    }
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
