"""From data as users hold it to arrays of floats, and from arrays to text."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from ._chunks import Chunks, by_rows
from ._dispatch import NUMPY, library, prevailing
from ._loops import Array

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def as_floats(values: Any, name: str) -> Array:
    """`values` as float32 or float64, in their own array library or else in NumPy.

    Missing entries become NaN. The result may share memory with `values`.
    """
    if type(values) is np.ndarray and values.dtype in _FLOATS:
        return values
    if type(values) is Chunks:
        return values
    if library(values) is not NUMPY:
        return _from_library(values, name)
    if hasattr(values, "columns"):
        columns = [as_floats(values[c], f"column {c!r} of {name}") for c in _labels(values, name)]
        return np.stack(columns, axis=-1) if columns else np.empty((len(values), 0))
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_floats(values.data, name))
    if isinstance(values, list | tuple):
        return _from_list(values, name)
    return _from_numpy(np.asarray(values), name)


def as_coordinates(values: Any, name: str) -> Array:
    """Like `as_floats`, but integers go to NumPy's float64 where float32 would round them."""
    if type(values) is np.ndarray and values.dtype in _FLOATS:
        return values
    xp = library(values)
    if xp.traces and xp.readable(values) and xp.isdtype(values.dtype, "integral"):
        return xp.to_numpy(values).astype(np.float64)
    return as_floats(values, name)


def as_rows(values: Any, name: str) -> Array:
    """Like `as_coordinates`, but a Dask array or table stays in its chunks."""
    if not hasattr(values, "__dask_graph__") or values.ndim == 0:
        return as_coordinates(values, name)
    array = _as_dask(values)
    return by_rows(functools.partial(as_floats, name=name), [Chunks.of(array, -min(array.ndim, 2))])


def as_weights(values: Any, rows: Array) -> Any:
    """Weights in the same chunks as the (*batch, n, d) `rows`, if those have any."""
    if values is None or type(rows) is not Chunks:
        return values
    import dask.array

    lazy = hasattr(values, "__dask_graph__")
    array = _as_dask(values) if lazy else dask.array.from_array(as_floats(values, "the weights"))
    if array.shape not in (rows.shape[:-1], rows.shape[-2:-1]):
        return Chunks(array, -1) if array.ndim else values  # for its reader to refuse
    array = dask.array.broadcast_to(array, rows.shape[:-1]).rechunk(rows.array.chunks[:-1])
    return by_rows(functools.partial(as_floats, name="the weights"), [Chunks(array, -1)])


def _as_dask(values: Any) -> Any:
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def row_labels(values: Any) -> tuple[Hashable, ...] | None:
    """The labels of a pandas Series, which may be one row of a table."""
    labels = getattr(values, "index", None)
    return tuple(labels) if hasattr(labels, "__iter__") else None  # type: ignore[arg-type]


def column_names(values: Any) -> tuple[Hashable, ...] | None:
    """Those of a table, or the name of a single column."""
    if hasattr(values, "columns"):
        return tuple(values.columns)
    name = getattr(values, "name", None) if hasattr(values, "to_frame") else None
    return None if name is None else (name,)


def _labels(table: Any, name: str) -> tuple[Hashable, ...]:
    labels = tuple(table.columns)
    if len(set(labels)) < len(labels):
        raise ValueError(f"The column names of {name} repeat: {labels}. Make them unique.")
    return labels


def _from_list(values: Sequence[Any], name: str) -> Array:
    if _holds_special_arrays(values):
        rows = [as_floats(row, name) for row in values]
        if len({row.shape for row in rows}) > 1:
            raise _ragged(name)
        return library(prevailing(*rows)).asarray(rows)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise _ragged(name) from error
    return _from_numpy(array, name)


def _holds_special_arrays(values: Sequence[Any]) -> bool:
    """Whether `np.asarray` would lose a mask, or take an array away from JAX or PyTorch."""
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    if kinds <= {float, int} or sys.modules.keys().isdisjoint(("jax", "torch")):
        return False
    return any(
        _holds_special_arrays(x)
        if isinstance(x, list | tuple)
        else is_jax_array(x) or is_torch_array(x)
        for x in values
    )


def _ragged(name: str) -> ValueError:
    return ValueError(
        f"The rows of {name} differ in length. Pad them to one length, "
        "and give padded observations a weight of zero."
    )


def _from_library(array: Array, name: str) -> Array:
    xp = library(array)
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError(f"Expected real numbers in {name}, but found {array.dtype}.")
    if array.dtype in (xp.float32, xp.float64):
        return array
    if xp.isdtype(array.dtype, "real floating"):
        return xp.astype(array, xp.float32)
    return xp.astype(array, xp.asarray(0.0).dtype)


def _from_numpy(array: Array, name: str) -> Array:
    kind = array.dtype.kind
    if kind in "fiub":
        narrow = kind == "f" and array.dtype.itemsize <= 4
        return array.astype(np.float32 if narrow else np.float64, copy=False)
    if kind == "O":
        return np.array([_number(entry, name) for entry in array.flat]).reshape(array.shape)
    if kind in "mM":
        raise ValueError(f"Found times in {name}. Convert them to numbers, such as seconds.")
    found = "text" if kind in "SUT" else array.dtype
    raise ValueError(f"Expected real numbers in {name}, but found {found}. Convert or drop it.")


def _number(entry: Any, name: str) -> float:
    if entry is None or entry is np.ma.masked or type(entry).__name__ == "NAType":
        return np.nan
    if isinstance(entry, numbers.Real | Decimal | np.bool_):
        return float(entry)
    found = "text" if isinstance(entry, str) else f"a {type(entry).__name__}"
    raise ValueError(
        f"Expected real numbers in {name}, but found {found}: {entry!r:.40}. Convert or drop it."
    )


def describe(array: Any) -> str:
    """A short text for a `repr`."""
    xp = library(array)
    if not xp.readable(array):
        return repr(array)
    text = np.array2string(
        np.asarray(xp.to_numpy(array)),
        separator=", ",
        threshold=8,
        edgeitems=2,
        formatter={"float_kind": "{:.4g}".format},
    )
    return " ".join(text.split())
