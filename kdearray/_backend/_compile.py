"""Functions that are compiled where the library can, and the checks inside them."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ._dispatch import library
from ._loops import Array


def compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` under `jit` when its first argument is JAX's.

    Positional arguments are arrays or trees of them; keyword-only ones are static. Overflow
    and the like raise no warnings inside, since masks deal with them.
    """

    @functools.wraps(function)
    def run(*arrays: Any, **options: Any) -> T:
        return library(arrays[0]).run(function, arrays, options)

    return cast("Callable[P, T]", run)


def compiled_if_needed[**P, T](function: Callable[P, T], light: bool = False) -> Callable[P, T]:
    """Like `compiled`, but NumPy runs an eager call on JAX's CPU arrays if their values suit it.

    Any values suit a `light` function. The shapes of the result must not depend on the values.
    """

    @functools.wraps(function)
    def run(*arrays: Any, **options: Any) -> T:
        xp = library(arrays[0])
        if xp.traces:
            from ._jax_host import attempt

            if (result := attempt(function, arrays, options, light)) is not None:
                return result
        return xp.run(function, arrays, options)

    return cast("Callable[P, T]", run)


def forbid(bad: Array, message: str, value: Array, axes: int) -> Array:
    """Return `value` unless `bad` holds somewhere. For use in compiled functions.

    If it does, raise a `ValueError` with `{count}` filled in. Where values cannot be read, turn
    that member of `value` and its gradient into NaN instead. The last `axes` of `bad` lie within
    one member of a batch.
    """
    return library(bad).forbid(bad, message, value, axes)


def call_now(function: Callable[[Array], Any], constants: Array) -> Array:
    """A user's function of NumPy constants, evaluated even in the middle of a JAX trace."""
    jax = sys.modules.get("jax")
    eagerly = jax.ensure_compile_time_eval() if jax else contextlib.nullcontext()
    with eagerly, np.errstate(all="ignore"):
        return np.asarray(function(constants))
