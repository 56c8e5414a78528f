"""Compiling a function with JAX, and reading its checks after the fact."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ._loops import Array, T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Faults:
    """How often each check of a compiled function failed."""

    counts: Array
    messages: tuple[str, ...] = field(metadata={"static": True})


# The trace of the function being compiled, if there is one, and the checks that it has met so far.
_checks: ContextVar[tuple[Any, list[tuple[Array, str]]] | None] = ContextVar("checks", default=None)


def run(function: Callable[..., T], arrays: Sequence[Any], options: dict[str, Any]) -> T:
    if _checks.get() is not None:
        return function(*arrays, **options)
    result: T
    result, faults = _jitted(function)(*arrays, **options)
    if faults.messages and not isinstance(faults.counts, jax.core.Tracer):
        for count, message in zip(faults.counts.tolist(), faults.messages, strict=True):
            if count:
                raise ValueError(message.replace("{count}", str(count)))
    return result


def forbid(bad: Array, message: str, value: Array, axes: int) -> Array:
    compiling = _checks.get()
    assert compiling is not None, "checks belong in compiled functions"
    trace, checks = compiling
    if trace == get_opaque_trace_state():  # a count cannot leave a branch or a loop, but NaN can
        checks.append((jnp.count_nonzero(bad), message))
    failed = jnp.any(bad, axis=tuple(range(bad.ndim - axes, bad.ndim)))
    failed = failed.reshape(failed.shape + (1,) * (value.ndim - failed.ndim))
    # A product, since `where(failed, nan, value)` has a zero gradient: it looks converged.
    return value * jnp.where(failed, jnp.nan, jnp.ones((), value.dtype))


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    def checked(*arrays: Any, **options: Any) -> Any:
        checks: list[tuple[Array, str]] = []
        token = _checks.set((get_opaque_trace_state(), checks))
        try:
            with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
                result = function(*arrays, **options)
        finally:
            _checks.reset(token)
        counts = jnp.stack([count for count, _ in checks]) if checks else None
        return result, _Faults(counts, tuple(message for _, message in checks))

    @functools.wraps(function)
    def placed(*arrays: Any, **options: Any) -> Any:
        if jax.device_count() == 1:
            return checked(*arrays, **options)
        from ._jax_shards import with_auto_axes

        return with_auto_axes(functools.partial(checked, **options), arrays)

    return jax.jit(placed, static_argnames=inspect.getfullargspec(function).kwonlyargs)
