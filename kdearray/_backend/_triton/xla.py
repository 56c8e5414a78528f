"""Launching a program from JAX, by embedding its PTX in the compiled computation.

XLA launches it like one of its own kernels, so no Python runs and the host does not wait.
"""

from __future__ import annotations

import jax
import numpy as np
from jaxlib.mlir import ir

from .._launch import Launch
from .._loops import Array
from .compiler import SCRATCH_ARGUMENT_COUNT, compile_program


def embed_launch(launch: Launch, capability: int) -> list[Array]:
    """The outputs of `launch`."""
    kernel = compile_program(launch.program, capability)
    with ir.Context():
        ptx = str(ir.StringAttr.get(kernel.asm["ptx"]))
    grid_x, grid_y, grid_z = launch.grid
    configuration = (
        f'{{name = "{kernel.name}", kernel_type = "ptx", kernel_data = {ptx}, '
        f"grid_x = {grid_x}, grid_y = {grid_y}, grid_z = {grid_z}, "
        f"block_x = {32 * launch.program.warp_count}, block_y = 1, block_z = 1, "
        f"shared_mem_bytes = {kernel.metadata.shared}}}"
    )
    outputs = [*launch.outputs, *[((1,), np.int32)] * SCRATCH_ARGUMENT_COUNT]
    call = jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        [jax.ShapeDtypeStruct(*output) for output in outputs],
        custom_call_api_version=2,
        legacy_backend_config=configuration,
    )
    return list(call(*launch.inputs)[: len(launch.outputs)])
