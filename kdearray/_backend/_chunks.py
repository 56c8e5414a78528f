"""Rows that stay in a Dask array, and pass for a NumPy array wherever they are treated one by one.

Work on single rows is put off. A reduction over the rows runs at once, and gives NumPy's own.
Anything that needs all rows together is refused.
"""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ._loops import Array, T

# Longer chunks are split, so that the temporaries of one stay small.
_MOST_VALUES = 2**22
_MERGED_AT_ONCE = 8
_BY_ROW = {
    *(np.concatenate, np.stack, np.where, np.clip, np.moveaxis),
    *(np.full_like, np.ones_like, np.zeros_like),
}


class Across(NamedTuple):
    """Reductions of one part's array with the same array of the other parts."""

    sum: Callable[[Array], Array]
    max: Callable[[Array], Array]
    min: Callable[[Array], Array]


class Chunks(NDArrayOperatorsMixin):
    def __init__(self, array: Any, axis: int) -> None:
        self.array, self.axis = array, axis % array.ndim
        self.shape, self.ndim, self.size = array.shape, array.ndim, array.size
        self.dtype, self.itemsize = array.dtype, array.itemsize

    @staticmethod
    def of(array: Any, axis: int) -> Chunks:
        """From a user's array, with its rows along `axis`."""
        most = max(_MOST_VALUES * array.shape[axis] // max(array.size, 1), 1)
        rows = [min(most, n - i) for n in array.chunks[axis] for i in range(0, n, most)]
        chunks = dict.fromkeys(range(array.ndim), -1) | {axis % array.ndim: tuple(rows) or -1}
        return Chunks(array.rechunk(chunks), axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)
        if method == "reduce":
            reduce = functools.partial(ufunc.reduce, **options)
            return self._reduced(reduce, options.get("axis", 0), ufunc)
        mixes_rows = ufunc.signature and (type(inputs[0]) is Chunks or self.axis < self.ndim - 1)
        return refuse() if method != "__call__" or mixes_rows else by_rows(ufunc, inputs)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        bound = functools.partial(function, **options)
        if function is np.count_nonzero:
            return self._reduced(bound, options.get("axis"), np.add)
        if function is np.broadcast_to:
            return self if tuple(inputs[1]) == self.shape else refuse()
        if function not in _BY_ROW:
            refuse()
        if isinstance(inputs[0], list | tuple):
            return by_rows(lambda *arrays: bound(arrays), inputs[0])
        return by_rows(bound, inputs)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        axes = [entry for entry in key if entry is not None]
        if not all(isinstance(entry, int | slice) or entry is ... for entry in axes):
            refuse()
        gap = axes.index(...) if ... in axes else len(axes)
        rest = axes[gap + 1 :]
        whole = [slice(None)] * (self.ndim - gap - len(rest))
        if [*axes[:gap], *whole, *rest][self.axis] == slice(None):
            return by_rows(lambda x: x[key], (self,))
        some = self.array[key]
        return some.compute() if some.size <= _MOST_VALUES else refuse()

    def compute(self) -> Array:
        """All of it, in memory."""
        return self.array.compute()

    def __repr__(self) -> str:
        return f"Chunks({self.array!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Dask's own, for the local functions in the graph

        return _unpickled, (cloudpickle.dumps(self.array), self.axis)

    @property
    def mT(self) -> Any:
        return by_rows(np.matrix_transpose, (self,))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self if dtype == self.dtype else Chunks(self.array.astype(dtype), self.axis)

    def reshape(self, shape: Sequence[int]) -> Any:
        if self.axis < self.ndim - 1 or shape[-1] != self.shape[-1]:
            refuse()
        return by_rows(lambda x: x.reshape(*shape[:-1], x.shape[-1]), (self,))

    def clip(self, low: Any, high: Any) -> Any:
        return by_rows(np.clip, (self, low, high))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            refuse()
        raise AttributeError(name)

    def __bool__(self) -> NoReturn:
        refuse()

    def __iter__(self) -> NoReturn:
        refuse()

    def __len__(self) -> int:
        return int(self.shape[0])

    def _reduced(self, function: Callable[[Array], Array], axis: Any, merge: np.ufunc) -> Any:
        if axis is not None and self.axis not in np.atleast_1d(axis) % self.ndim:
            return by_rows(function, (self,))
        return _reduce(function, (self,), merge.reduce)


def _unpickled(array: bytes, axis: int) -> Chunks:
    return Chunks(pickle.loads(array), axis)


def refuse() -> NoReturn:
    raise ValueError(
        "This needs all rows at once, but the data is a Dask array. For those, `kde` gives pdf, "
        "logpdf, cdf and grid, with a symmetric kernel, reflection or a transform, and a given "
        "bandwidth, a rule or a plug-in. For anything else, pass data.compute() or a sample of it."
    )


def by_rows(function: Callable[..., Array], arrays: Sequence[Any]) -> Array:
    """Apply a function that treats each row on its own. On chunks, that is put off."""
    lazy = [x for x in arrays if type(x) is Chunks]
    if not lazy:
        return function(*arrays)
    import dask.array

    # A trial on a number of rows that no other axis has shows the shape, and where the rows go.
    rows = 1 + 2 * max(
        length
        for x in arrays
        for axis, length in enumerate((*getattr(x, "shape", ()), 32))
        if type(x) is not Chunks or axis != x.axis
    )
    # An array in memory with an entry for each row cannot be cut along with the chunks.
    whole = lazy[0].shape[lazy[0].axis]
    if whole > 32 and any(type(x) is np.ndarray and x.shape[-1:] == (whole,) for x in arrays):
        refuse()
    call = _OnBlocks(function, arrays)
    trial = call(*(np.ones(_with_rows(x.shape, x.axis, rows), x.dtype) for x in lazy))
    if trial.shape.count(rows) != 1:
        refuse()
    axis = trial.shape.index(rows)
    labels = _with_rows(range(1, trial.ndim + 1), axis, 0)
    labelled = [
        entry
        for k, x in enumerate(lazy, 1)
        for entry in (x.array, _with_rows(range(100 * k, 100 * k + x.ndim), x.axis, 0))
    ]
    array = dask.array.blockwise(
        call,
        labels,
        *labelled,
        new_axes={label: size for label, size in zip(labels, trial.shape, strict=True) if label},
        concatenate=True,
        meta=np.empty((0,) * trial.ndim, trial.dtype),
        name=f"rows-{uuid.uuid4().hex}",
    )
    return Chunks(array, axis)


def reduce_chunks(
    function: Callable[..., T], arrays: Sequence[Any], merge: Callable[[T, Across], T]
) -> T:
    """One pass, in which `function` gives a named tuple of arrays for each chunk."""
    across = Across(np.add.reduce, np.maximum.reduce, np.minimum.reduce)
    result: T = _reduce(function, arrays, lambda stacked: merge(stacked, across))
    return result


def _reduce(function: Callable[..., Any], arrays: Sequence[Any], merge: Any) -> Any:
    import dask

    call = _OnBlocks(function, arrays)
    lazy = [x.array for x in arrays if type(x) is Chunks]
    # Fused one by one, arrays that come from the same source would each read it again.
    blocks = [x.to_delayed(optimize_graph=False).ravel() for x in lazy]
    summarise, join = dask.delayed(call), dask.delayed(functools.partial(_join, merge))
    parts = [summarise(*row) for row in zip(*blocks, strict=True)]
    while len(parts) > 1:
        starts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [join(*parts[i : i + _MERGED_AT_ONCE]) for i in starts]
    return parts[0].compute()


def _join(merge: Callable[[Any], Any], *parts: Any) -> Any:
    if not isinstance(parts[0], tuple):
        return merge(np.stack(parts))
    stacked = type(parts[0])(*map(np.stack, zip(*parts, strict=True)))
    with np.errstate(all="ignore"):
        return merge(stacked)


class _OnBlocks:
    """A function of one block of each `Chunks` among its arguments. It holds only the others."""

    def __init__(self, function: Callable[..., Any], arrays: Sequence[Any]) -> None:
        self.function, self.count = function, len(arrays)
        self.fixed = {k: x for k, x in enumerate(arrays) if type(x) is not Chunks}

    def __call__(self, *blocks: Array) -> Any:
        rest = iter(blocks)
        arrays = [self.fixed[k] if k in self.fixed else next(rest) for k in range(self.count)]
        with np.errstate(all="ignore"):
            return self.function(*arrays)


def _with_rows(entries: Sequence[int], axis: int, rows: int) -> tuple[int, ...]:
    return (*entries[:axis], rows, *entries[axis + 1 :])
