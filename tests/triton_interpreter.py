"""Makes the CPU behave as a GPU with Triton, whose programs then run in Triton's interpreter."""

import threading

import jax
import numpy as np

from kdearray._backend._jax import Jax

# The interpreter patches Triton's modules while it runs, and JAX calls back from several threads.
_INTERPRETER_LOCK = threading.Lock()


def install_interpreter(monkeypatch):
    import triton
    from triton.runtime.interpreter import InterpreterBuilder

    from kdearray._backend._torch import Torch

    assert triton.knobs.runtime.interpret, "Set TRITON_INTERPRET=1 to run these tests."
    for backend, run_launch in ((Torch, _launch_from_torch), (Jax, _launch_from_jax)):
        monkeypatch.setattr(backend, "accelerated", True)
        monkeypatch.setattr(backend, "triton_capability", property(lambda _: 90))
        monkeypatch.setattr(backend, "run_launch", run_launch)

    # The interpreter stores bfloat16 as uint16, and would multiply those integers.
    create_dot = InterpreterBuilder.create_dot
    monkeypatch.setattr(
        InterpreterBuilder,
        "create_dot",
        lambda self, a, b, *rest: create_dot(self, _widen(a), _widen(b), *rest),
    )


def _widen(handle):
    import triton.language as tl

    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return type(handle)((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _launch_from_torch(_, launch):
    import torch

    types = {"i32": torch.int32, "fp16": torch.float16, "bf16": torch.bfloat16}
    types |= {"fp32": torch.float32, "fp64": torch.float64}
    outputs = [torch.empty(shape, dtype=dtype) for shape, dtype in launch.outputs]
    for output in outputs:
        output.view(torch.uint8).fill_(255)  # NaN, in any entry that the program does not write
    program, tensors = launch.program, [x.contiguous() for x in launch.inputs] + outputs
    arguments = dict.fromkeys(program.function.arg_names) | dict(program.constants)
    for (name, element_type, _), tensor in zip(program.arrays, tensors, strict=True):
        arguments[name] = tensor.view(types[element_type])
    with _INTERPRETER_LOCK, np.errstate(all="ignore"):
        program.function[launch.grid](**arguments)
    return outputs


def _launch_from_jax(_, launch):
    import torch

    outputs = [(shape, getattr(torch, np.dtype(dtype).name)) for shape, dtype in launch.outputs]
    description = launch._replace(inputs=None, outputs=outputs)

    def interpret(*inputs):
        tensors = [torch.from_numpy(np.array(x)) for x in inputs]
        return [x.numpy() for x in _launch_from_torch(None, description._replace(inputs=tensors))]

    shapes = [jax.ShapeDtypeStruct(*output) for output in launch.outputs]
    return jax.pure_callback(interpret, shapes, *launch.inputs)
