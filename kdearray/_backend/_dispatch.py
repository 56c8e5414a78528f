"""Which library an array belongs to."""

from __future__ import annotations

import functools
from typing import Any

import array_api_compat
import numpy as np

from ._library import Library
from ._loops import Array
from ._numpy import NumPy

NUMPY = NumPy()
_by_type: dict[type, Library] = {np.ndarray: NUMPY}


def library(x: Any) -> Library:
    """The library of an array or a `Value`. Lists, numbers, tables and None count as NumPy."""
    return _by_type.get(type(x)) or _look_up(x)


def prevailing(*values: Any) -> Any:
    """The first of these whose library wins. NumPy gives way to any other, and all to JAX."""
    best, rank = None, -1.0
    for value in values:
        if (rival := library(value).rank) > rank:
            best, rank = value, rival
    return best


def move(x: Array, like: Array) -> Array:
    """An array in the library of `like`, and on its device if it has to move."""
    source, target = library(x), library(like)
    return x if source is target else target.adopt(x, source, like)


def match(x: Array, like: Array) -> Array:
    """An array with the library and float type of `like`."""
    if type(x) is type(like) and x.dtype is like.dtype and library(x) is library(like):
        return x
    xp = library(like)
    if xp.traces and isinstance(x, np.ndarray):  # rounded here, or float64 would enter the program
        with np.errstate(over="ignore"):
            x = x.astype(like.dtype, copy=False)
    return xp.astype(move(x, like), like.dtype, copy=False)


def _look_up(x: Any) -> Library:
    if hasattr(type(x), "first_array"):
        return library(x.first_array())
    if array_api_compat.is_torch_array(x):  # one type for every device, so it is not remembered
        return _for_torch(x.device)
    on_numpy = array_api_compat.is_numpy_array(x) or array_api_compat.is_dask_array(x)
    if array_api_compat.is_array_api_obj(x) and not on_numpy:
        found = _for_namespace(array_api_compat.array_namespace(x))
    else:
        found = NUMPY
    _by_type[type(x)] = found
    return found


@functools.cache
def _for_namespace(namespace: Any) -> Library:
    if array_api_compat.is_jax_namespace(namespace):
        from ._jax import Jax
        from ._value import register_pytrees

        register_pytrees()
        return Jax()
    if array_api_compat.is_cupy_namespace(namespace):
        from ._cupy import CuPy

        return CuPy()
    return Library(namespace)


@functools.cache
def _for_torch(device: Any) -> Library:
    from ._torch import Torch

    return Torch(device)
