"""Running a fit that is written for one sample on each member of a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._backend import Array, library

_NO_GRADIENT = (
    "`estimate` counts rows in cells and chooses among fits, so a gradient through the fit would "
    "be wrong. Differentiate its result, use jax.lax.stop_gradient on the data, or use `kde`."
)


def for_each_member[T: tuple[Any, ...]](
    fit: Callable[..., T], batch: tuple[int, ...], *arrays: Array
) -> T:
    """`fit` takes arrays without the batch, or None, and returns a named tuple of arrays."""
    xp = library(arrays[0])
    arrays = xp.refuse_gradient(arrays, _NO_GRADIENT)
    if not batch:
        return fit(*arrays)

    def one(*arrays: Array) -> Any:
        found: Any = fit(*(None if x is None else x[0, ...] for x in arrays))
        return type(found)(*(x[None, ...] for x in found))

    flat = [
        None if x is None else xp.reshape(x, (math.prod(batch), *x.shape[len(batch) :]))
        for x in arrays
    ]
    found = xp.map_blocks(one, flat, 1, axis=0)
    result: T = type(found)(*(xp.reshape(x, (*batch, *x.shape[1:])) for x in found))
    return result
