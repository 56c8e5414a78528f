"""Eager calls on JAX's CPU arrays, run by NumPy on the same memory.

Compiling the linear engines takes seconds, and on a CPU they then run no faster than NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ._dispatch import NUMPY
from ._loops import Array, T
from ._value import Value


def one_cpu(leaves: Sequence[Any]) -> Any:
    """The CPU that holds all of JAX's arrays among these, or else None."""
    own = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    if any(isinstance(leaf, jax.core.Tracer) for leaf in own):
        return None
    devices: set[Any] = {device for leaf in own for device in leaf.sharding.device_set}
    alone = len(devices) == 1 and jax.sharding.get_abstract_mesh().empty
    return next((device for device in devices if alone and device.platform == "cpu"), None)


def attempt(
    function: Callable[..., T], arrays: Sequence[Any], options: dict[str, Any], light: bool
) -> T | None:
    """The result, or None if this call has to be compiled."""
    leaves, tree = jax.tree.flatten(arrays)
    device = one_cpu(leaves)
    if device is None or not all(light or x.suits_numpy for x in arrays if isinstance(x, Value)):
        return None
    views = [np.asarray(leaf, jax.dtypes.result_type(leaf)) for leaf in leaves]
    with np.errstate(all="ignore"):
        given = jax.tree.unflatten(tree, views)
        given = [x.refreshed() if isinstance(x, Value) else x for x in given]
    if sum(x is None for x in given) > sum(x is None for x in arrays):
        return None
    originals = {id(view): leaf for view, leaf in zip(views, leaves, strict=True)}
    committed = any(getattr(leaf, "committed", False) for leaf in leaves)

    def back(x: Array) -> Array:
        if isinstance(original := originals.get(id(x)), jax.Array):
            return original
        return jax.device_put(x, device if committed else None)

    results = NUMPY.run(function, given, options)
    with jax.default_device(device):
        result: T = jax.tree.map(back, results)
    return result
