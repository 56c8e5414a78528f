"""An `Operation` as a JAX primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._loops import Array
from ._operation import Operation


class Target(NamedTuple):
    """What a program is being compiled for."""

    accelerated: bool
    devices: int = 1
    #: Such as 90, if the program is only for this process's NVIDIA GPUs. Otherwise 0.
    cuda_capability: int = 0


_target: ContextVar[Target | None] = ContextVar("target", default=None)


def target() -> Target:
    """Within an operation it is known. Elsewhere JAX's default backend stands in."""
    return _target.get() or Target(jax.default_backend() != "cpu", 1, get_cuda_capability())


@functools.cache
def get_cuda_capability() -> int:
    """That of JAX's default device. A program may be lowered for CUDA where there is none."""
    # A CPU has no such attribute, and an AMD GPU has a name such as "gfx942" in it.
    digits = getattr(jax.local_devices()[0], "compute_capability", "").replace(".", "")
    return int(digits) if digits.isdigit() else 0


class _Call(NamedTuple):
    """All that is static in one use of an operation."""

    operation: Operation
    spec: Any
    operands: Any
    names: tuple[str, ...]

    def gather(self, arrays: Sequence[Array]) -> Any:
        given = dict(zip(self.names, arrays, strict=True))
        return self.operands(*(given.get(name) for name in self.operands._fields))

    def __repr__(self) -> str:
        return self.operation.name


def bind(operation: Operation, operands: Any, spec: Any) -> tuple[Array, ...]:
    arrays_by_name = {name: x for name, x in operands._asdict().items() if x is not None}
    call = _Call(operation, spec, type(operands), tuple(arrays_by_name))
    # Under `shard_map`, the transpose of each cast adds up that operand's gradient over the shards.
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays_by_name.values()]
    axis_names = frozenset().union(*varying)
    arrays = (
        array
        if names == axis_names
        else jax.lax.pcast(array, tuple(axis_names - names), to="varying")
        for array, names in zip(arrays_by_name.values(), varying, strict=True)
    )
    return tuple(_primitive.bind(*arrays, call=call))


def _evaluate(*arrays: Array, call: _Call) -> tuple[Array, ...]:
    with jax.default_matmul_precision("highest"):
        return call.operation.evaluate(call.gather(arrays), call.spec)


def _lower(context: Any, *arrays: Any, call: _Call) -> Any:
    # Each shard's work is local, and loops inside need not track what varies between shards.
    inputs, outputs = (
        [each.update(manual_axis_type=jax.sharding.ManualAxisType()) for each in types]
        for types in (context.avals_in, context.avals_out)
    )
    context = context.replace(avals_in=inputs, avals_out=outputs)
    return lower_for_target(functools.partial(_evaluate, call=call), context, arrays)


def lower_for_target(function: Callable[..., Any], context: Any, arrays: Sequence[Any]) -> Any:
    module = context.module_context
    device_count = getattr(module.axis_context, "num_devices", 1)
    capability = get_cuda_capability() if tuple(module.platforms) == ("cuda",) else 0
    token = _target.set(Target("cpu" not in module.platforms, device_count, capability))
    try:  # through a new function each time, since JAX would reuse a trace for another target
        return mlir.lower_fun(lambda *arrays: function(*arrays))(context, *arrays)
    finally:
        _target.reset(token)


@functools.partial(jax.jit, static_argnames="call")
def _alone(*arrays: Array, call: _Call) -> Any:
    return _primitive.bind(*arrays, call=call)


def _run(*arrays: Array, call: _Call) -> Any:
    with jax.disable_jit(False):
        return _alone(*arrays, call=call)


def _describe(*arrays: Any, call: _Call) -> list[Any]:
    shapes = call.operation.shapes(call.gather(arrays), call.spec)
    first = arrays[0]
    if not first.manual_axis_type.varying:
        return [jax.core.ShapedArray(shape, first.dtype) for shape in shapes]
    options = {
        "manual_axis_type": first.manual_axis_type,
        "sharding": first.sharding.update(spec=jax.P()),
    }
    return [jax.core.ShapedArray(shape, first.dtype, **options) for shape in shapes]


def _jvp(arrays: Sequence[Array], tangents: Sequence[Array], *, call: _Call) -> Any:
    changes = call.gather([None if isinstance(t, ad.Zero) else t for t in tangents])
    with jax.default_matmul_precision("highest"):
        return call.operation.tangent(call.gather(arrays), changes, call.spec)


def _transpose(cotangents: Sequence[Array], *arrays: Array, call: _Call) -> list[Array]:
    assert call.operation.transpose is not None
    linear = [ad.is_undefined_primal(array) for array in arrays]
    known = call.gather([None if ad.is_undefined_primal(array) else array for array in arrays])
    result = call.operation.transpose(known, ad.instantiate_zeros(cotangents[0]), call.spec)
    return [result if wanted else None for wanted in linear]


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: _Call) -> Any:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    mapped = {name for name, axis in zip(call.names, axes, strict=True) if axis is not None}
    rows = set(call.operation.rows(call.spec))
    # Where only the rows differ, they join one problem: copies of the rest would be quadratic.
    by_row = mapped <= rows
    merged, length = [], 0
    for name, x, axis in zip(call.names, arrays, axes, strict=True):
        if by_row and name not in rows:
            merged.append(x)
            continue
        x = jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        length = x.shape[-1 if by_row else 1]
        merged.append(
            jax.lax.collapse(jnp.moveaxis(x, 0, -2), -2) if by_row else jax.lax.collapse(x, 0, 2)
        )
    results = _primitive.bind(*merged, call=call)
    if by_row:
        results = [x.reshape(*x.shape[:-1], size, length) for x in results]
        return results, [x.ndim - 2 for x in results]
    return [x.reshape(size, length, *x.shape[1:]) for x in results], [0] * len(results)


_primitive = Primitive("kdearray")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_describe)
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
