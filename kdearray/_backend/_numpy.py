"""NumPy, without the layers of Python that dominate the cost of a small estimate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._chunks import Chunks, by_rows
from ._library import Library
from ._loops import Array

# NumPy's exp is ten times slower where its result underflows, so we stop short of that.
_FLOOR = {np.dtype(np.float32): -80.0, np.dtype(np.float64): -700.0}


class NumPy(Library):
    rank = 0

    def __init__(self) -> None:
        super().__init__(np)
        self.sum, self.max, self.min = np.add.reduce, np.maximum.reduce, np.minimum.reduce
        self.round = np.rint
        self.all, self.any = np.logical_and.reduce, np.logical_or.reduce
        # Until glibc has seen a block this large freed, it returns each of our temporaries to
        # the system, and faulting them in again doubles the time. The block is never touched.
        np.empty(2**25 - 2**16, np.uint8)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def astype(self, x: Array, dtype: Any, copy: bool = True) -> Array:
        return x.astype(dtype, copy=copy)

    def sort(self, x: Array, axis: int, stable: bool) -> Array:
        x = x.copy()
        x.sort(axis, stable=stable)
        return x

    def count(self, mask: Array) -> int:
        return int(np.count_nonzero(mask)) if mask.size != 1 else 1 if mask else 0

    def surely(self, mask: Array) -> bool:
        if type(mask) is Chunks:  # finding out would take a pass
            return False
        return bool(mask if mask.size == 1 else np.count_nonzero(mask) == mask.size)

    def epsilon(self, x: Array) -> float:
        return 2.0**-23 if x.itemsize == 4 else 2.0**-52

    def filled(self, shape: Sequence[int], value: float, like: Array) -> Array:
        x = np.empty(shape, like.dtype)
        x.fill(value)
        return x

    def place(self, like: Array) -> dict[str, Any]:
        return {}

    def to_numpy(self, x: Array) -> Array:
        return x

    def transposed(self, x: Array) -> Array:
        if type(x) is Chunks:
            return by_rows(np.ascontiguousarray, [x.mT])
        return np.ascontiguousarray(x.mT)

    def foreign(self, function: Callable[..., Any], *arrays: Array) -> Array:
        return by_rows(lambda *x: np.asarray(function(*x), x[0].dtype), arrays)

    def nonnegative(self, x: Array) -> Array:
        if x.size < 1000 or type(x) is Chunks:
            return np.fmax(x, 0.0)
        # Only arrays get the vectorised loop; a scalar bound is four times slower.
        return np.fmax(x, np.zeros(x.shape[-1:], x.dtype))

    def piecewise(
        self, mask: Array, function: Callable[[Array], Array], x: Array, otherwise: Array
    ) -> Array:
        if type(x) is Chunks:
            return super().piecewise(mask, function, x, otherwise)
        index, result = np.flatnonzero(mask), np.asarray(otherwise)
        result.put(index, function(x.take(index)))
        return result

    def log_or_minus_infinity(self, x: Array) -> Array:
        result = self.nonnegative(x)
        return np.log(result, out=result)

    def exp_over(self, x: Array) -> Array:
        return np.exp(x, out=x)

    def decay(self, exponent: Array) -> Array:
        floor = np.full(exponent.shape[-1], _FLOOR[exponent.dtype], exponent.dtype)
        np.maximum(exponent, floor, out=exponent)
        np.exp(exponent, out=exponent)
        exponent -= np.exp(floor[:1])
        return exponent

    def shifted_decay(self, exponent: Array) -> tuple[Array, Array]:
        if exponent.item(exponent.argmin()) > 0.7 * _FLOOR[exponent.dtype]:
            return np.exp(exponent, out=exponent), np.zeros(exponent.shape[:-1], exponent.dtype)
        return super().shifted_decay(exponent)

    def product(self, a: Array, b: Array) -> Array:
        # BLAS starts threads above this size, and they would fight with ours.
        step = max((2**19 - 1) // (b.shape[-2] * b.shape[-1]), 1)
        if a.shape[-2] <= step:
            return a @ b
        result = np.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        for i in range(0, a.shape[-2], step):
            np.matmul(a[..., i : i + step, :], b, out=result[..., i : i + step, :])
        return result

    def contract(self, a: Array, b: Array) -> Array:
        return np.einsum("bjkn,bjn->bkn", a, b)

    def put_rows(self, x: Array, index: Array, values: Array) -> Array:
        if len(x) > 1 or not x.flags.writeable:
            return super().put_rows(x, index, values)
        kept = index[0] < x.shape[-1]
        if not kept.all():
            index, values = index.compress(kept, axis=-1), values.compress(kept, axis=-1)
        for row in np.ndindex(x.shape[:-1]):
            x[row][index[0]] = values[row]
        return x

    def unstack(self, x: Array, axis: int) -> tuple[Array, ...]:
        before = (slice(None),) * (axis % x.ndim)
        return tuple([x[(*before, k)] for k in range(x.shape[axis])])

    def clip(self, x: Array, low: Any, high: Any) -> Array:
        return x.clip(low, high)

    def look_up(self, table: Array, index: Array) -> Array:
        return table.take(index, axis=-1)

    def take_rows(self, x: Array, index: Array) -> Array:
        if len(x) == 1:
            return x.take(index[0], axis=-1, mode="clip")
        return super().take_rows(x, index)
