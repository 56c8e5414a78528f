"""Work on rows that lie in several parts: JAX's shards, or Dask's chunks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._chunks import Across, Chunks, reduce_chunks, refuse
from ._dispatch import library
from ._loops import T


class Axes(NamedTuple):
    """A letter for each axis of each array. One that the results lack is summed over.

    Only axes with a letter may be split. A dot marks the others.
    """

    arrays: Sequence[str]
    results: Sequence[str]


def is_chunked(x: Any) -> bool:
    """Whether each pass over these rows has to read or make them again."""
    return type(x) is Chunks


def in_one_pass(
    function: Callable[..., T], arrays: Sequence[Any], merge: Callable[[T, Across], T]
) -> T:
    """A summary of rows, from those of their chunks. A compiler sees to shards by itself."""
    if Chunks in map(type, arrays):
        return reduce_chunks(function, arrays, merge)
    return function(*arrays)


def in_parts(
    function: Callable[..., T],
    arrays: Sequence[Any],
    merge: Callable[[T, Across], T],
    axes: Axes,
    blank: Callable[[], T],
) -> T:
    """`in_one_pass` for a function that sorts and branches, which no compiler could split.

    It is for use inside an `Operation`. `blank` gives a result of the right shape.
    """
    if library(arrays[0]).traces:
        from ._jax_primitive import target

        if target().devices > 1:
            from ._jax_shards import on_each_device

            return on_each_device(function, arrays, merge, axes, blank)
    for array, letters in zip(arrays, axes.arrays, strict=True):
        if is_chunked(array) and letters[array.axis] in "." + "".join(axes.results):
            refuse()
    return in_one_pass(function, arrays, merge)
