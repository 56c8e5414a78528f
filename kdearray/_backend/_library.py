"""The array API, and the few operations that we need beyond it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

import array_api_compat
import numpy as np

from . import _progress
from ._loops import Array, Loops, T
from ._random import Random

if TYPE_CHECKING:
    from ._launch import Launch
    from ._operation import Operation


_running = ContextVar("running", default=False)


def _enter() -> None:
    _running.set(True)
    np.seterr(all="ignore")
    # Above this, NumPy copies broadcast rows into buffers, which costs more than it saves.
    np.setbufsize(64)


# NumPy keeps these settings in context variables, so the caller's own are left alone.
_QUIET = Context()
_QUIET.run(_enter)


def _ranks(table: Array, x: Array) -> Array:
    """For many values, bisecting them all in step beats NumPy's mispredicted branches."""
    if len(x) < 4096:
        return np.searchsorted(table, x)
    ranks = np.zeros(len(x), np.intp)
    for power in reversed(range(len(table).bit_length())):
        step = 1 << power
        ranks += step * (table[step - 1 :].take(ranks, mode="clip") < x)
    return np.minimum(ranks, len(table))


class Library(Loops):
    """An array namespace, extended. Any name not defined here is the namespace's own.

    This class serves libraries that run eagerly. Engines keep rows (queries or centres) on the
    last axis and independent problems on the first, and the methods below rely on that.
    """

    #: In a mixed call the library of highest rank wins.
    rank: float = 1
    #: Whether arrays may stand for values that cannot be read yet.
    traces = False
    #: How many rows to take through a chain of elementwise steps at once.
    rows_at_once = 2**15

    def __init__(self, namespace: Any) -> None:
        # Copied, since forwarding through `__getattr__` would slow down every lookup.
        vars(self).update(
            (name, value)
            for name, value in vars(namespace).items()
            if not name.startswith("_") and not hasattr(type(self), name)
        )
        self.linalg, self.fft = namespace.linalg, namespace.fft

    @property
    def accelerated(self) -> bool:
        """Whether the work runs on a GPU, which wants large blocks and few branches."""
        return False

    @property
    def prefers_sorting(self) -> bool:
        """Whether sorting all rows is quicker than a few histograms of them."""
        return self.accelerated

    @property
    def triton_capability(self) -> int:
        """The GPU's compute capability, such as 90, if `run_launch` works. Otherwise 0."""
        return 0

    def run_launch(self, launch: Launch) -> list[Array]:
        """Enqueue a Triton program, and return its outputs."""
        raise NotImplementedError

    # Making and moving arrays

    def place(self, like: Array) -> dict[str, Any]:
        """Keywords that create an array on the device of `like`."""
        return {"device": like.device}

    def constant(self, values: Any, like: Array) -> Array:
        """`values` with the type and device of `like`."""
        return self.asarray(values, dtype=like.dtype, **self.place(like))

    def filled(self, shape: Sequence[int], value: float, like: Array) -> Array:
        return self.full(tuple(shape), value, dtype=like.dtype, **self.place(like))

    def indices(self, values: Any, like: Array) -> Array:
        return self.asarray(np.asarray(values, dtype=np.intp), **self.place(like))

    def count_up(self, stop: int, like: Array) -> Array:
        return self.arange(stop, **self.place(like))

    def as_index(self, x: Array) -> Array:
        return self.astype(x, self.int64)

    def to_numpy(self, x: Array) -> Array:
        return np.from_dlpack(array_api_compat.to_device(x, self.asarray(0).device))

    def from_numpy(self, x: Array, like: Array = None) -> Array:
        return self.asarray(x, **({} if like is None else self.place(like)))

    def adopt(self, x: Array, source: Library, like: Array) -> Array:
        """An array of another library, on the device of `like`."""
        return self.from_numpy(source.to_numpy(x), like)

    def transposed(self, x: Array) -> Array:
        """`x.mT`, laid out so that the new last axis is the fast one."""
        return x.mT

    def sealed(self, x: Array) -> Array:
        """`x`, rounded now: a compiler may not rearrange the arithmetic around it."""
        return x

    def round_to_single(self, x: Array) -> Array:
        """The nearest float32 values, in the type of `x`."""
        return self.astype(self.sealed(self.astype(x, self.float32)), x.dtype)

    def epsilon(self, x: Array) -> float:
        return 2.0**-23 if x.dtype == self.float32 else 2.0**-52

    def largest(self, x: Array) -> float:
        return 3.4e38 if x.dtype == self.float32 else 1.79e308

    # Reading values

    def readable(self, x: Array) -> bool:
        return True

    def count(self, mask: Array) -> int:
        return int(self.count_nonzero(mask))

    def surely(self, mask: Array) -> bool:
        """Whether `mask` is known to hold everywhere. Only for skipping work."""
        return self.count(mask) == math.prod(mask.shape)

    def size_for(self, needed: Array, most: int) -> int:
        """A size that covers `needed` up to `most`: tight where values can be read."""
        return min(int(needed), most)

    def differentiates(self, x: Any) -> bool:
        """Whether a gradient may be taken through `x`. If not, work that serves one can go."""
        return self.traces

    def stop_gradient(self, x: T) -> T:
        return x

    def refuse_gradient(self, x: T, message: str) -> T:
        """`x`, unless it is being differentiated: that is then a `ValueError`."""
        return x

    def tick(self) -> None:
        """Advance the progress bar, when the program gets here."""
        _progress.tick()

    def wait_for_ticks(self) -> None:
        """Return once the work that has been started has made its ticks."""

    # Functions from outside the standard

    def foreign(self, function: Callable[..., Any], *arrays: Array) -> Array:
        """Apply a function that may understand only NumPy, keeping the first array's type."""
        result = np.asarray(function(*map(self.to_numpy, arrays)))
        return self.astype(self.from_numpy(result, arrays[0]), arrays[0].dtype, copy=False)

    def special(self, name: str, x: Array, *parameters: Array | int) -> Array:
        """The function of `scipy.special` by that name, whose last argument is `x`."""
        import scipy.special

        given = (p if isinstance(p, int) else self.to_numpy(p) for p in parameters)
        return self.foreign(functools.partial(getattr(scipy.special, name), *given), x)

    def seed(self, seed: Any) -> Any:
        """A user's seed, as an argument for a compiled function."""
        return np.random.default_rng(seed)

    def random(self, seed: Any, like: Array) -> Random:
        """Draws in the type of `like`, from the result of `seed`."""
        return Random(self, seed, like)

    def rank_in(self, table: Array, x: Array) -> Array:
        """How many of the sorted (b, k) `table` are below each of the (b, m) `x`."""
        ranks = list(map(_ranks, self.to_numpy(table), self.to_numpy(x)))
        return self.from_numpy(np.array(ranks, np.intp).reshape(x.shape), x)

    def power_of_two_below(self, x: Array) -> Array:
        """The largest power of two that is at most x."""
        return self.foreign(lambda x: np.ldexp(0.5, np.frexp(x)[1]), x)

    def nonnegative(self, x: Array) -> Array:
        """max(x, 0), and 0 at NaN."""
        return self.where(x > 0, x, 0.0)

    def piecewise(
        self, mask: Array, function: Callable[[Array], Array], x: Array, otherwise: Array
    ) -> Array:
        """function(x) where `mask` holds, entry by entry. May overwrite `otherwise`."""
        return self.where(mask, function(x), otherwise)

    def log_or_minus_infinity(self, x: Array) -> Array:
        return self.log(self.nonnegative(x))

    def exp_over(self, x: Array) -> Array:
        """exp, which may overwrite its argument."""
        return self.exp(x)

    def decay(self, exponent: Array) -> Array:
        """exp of values that may be very negative. May overwrite its argument."""
        return self.exp(exponent)

    def shifted_decay(self, exponent: Array) -> tuple[Array, Array]:
        """exp(exponent - shift), and a shift for each row that keeps it from underflowing."""
        shift = self.max(self.stop_gradient(exponent), axis=-1, keepdims=True)
        shift = self.maximum(shift, -self.largest(shift))
        exponent -= shift
        return self.decay(exponent), shift[..., 0]

    def product(self, a: Array, b: Array) -> Array:
        """a @ b, for many rows of a, in the calling thread alone."""
        return a @ b

    def contract(self, a: Array, b: Array) -> Array:
        """(b, j, k, n) and (b, j, n) to (b, k, n), summed over j."""
        return self.sum(a * b[:, :, None, :], axis=1)

    def weighted_sums(self, pairs: Array, columns: Array) -> Array:
        """(b, t, s) and (b, c, s) to (b, c, t), summed over s."""
        return columns @ pairs.mT

    def take_rows(self, x: Array, index: Array) -> Array:
        """x[b, ..., index[b, k]], where an index past the end reads the last row."""
        index = self.minimum(index, x.shape[-1] - 1)
        index = self.reshape(index, (index.shape[0], *(1,) * (x.ndim - 2), index.shape[1]))
        index = self.broadcast_to(index, (*x.shape[:-1], index.shape[-1]))
        return self.take_along_axis(x, index, axis=-1)

    def put_rows(self, x: Array, index: Array, values: Array) -> Array:
        """The reverse of `take_rows`; an index past the end is dropped. May overwrite `x`."""
        target, where, rows = map(self.to_numpy, (x, index, values))
        target = np.require(target, requirements="W")
        member, slot = np.nonzero(where < x.shape[-1])
        target[member, ..., where[member, slot]] = rows[member, ..., slot]
        return self.from_numpy(target, x)

    def look_up(self, table: Array, index: Array) -> Array:
        """table[..., index], for an index of any shape that is within bounds."""
        found = self.take(table, self.reshape(index, (-1,)), axis=-1)
        return self.reshape(found, (*table.shape[:-1], *index.shape))

    def scatter_add(self, target: Array, index: Array, values: Array | float) -> Array:
        """Add to target[index], once for each repeat. It is 1-D, and may be overwritten."""
        return self._scatter(np.add, target, index, values)

    def scatter_max(self, target: Array, index: Array, values: Array) -> Array:
        return self._scatter(np.maximum, target, index, values)

    def scatter_add_many(self, target: Array, index: Array, values: Array | float) -> Array:
        """`scatter_add` for thousands of values to a slot, where float32 would drift."""
        if target.dtype != self.float32 or isinstance(values, float):
            return self.scatter_add(target, index, values)
        where, amounts = self.to_numpy(index).ravel(), self.to_numpy(values).ravel()
        sums = np.bincount(where, amounts, target.shape[0]).astype(np.float32)
        return target + self.from_numpy(sums, target)

    def _scatter(self, merge: np.ufunc, target: Array, index: Array, values: Any) -> Array:
        result = np.require(self.to_numpy(target), requirements="W")
        # Only flat arguments of the target's own type take NumPy's fast loop.
        values = result.dtype.type(values) if isinstance(values, float) else self.to_numpy(values)
        merge.at(result, self.to_numpy(index).ravel(), values.ravel() if values.ndim else values)
        return self.from_numpy(result, target)

    def order_by(self, keys: Array, bound: int) -> Array:
        """The indices that sort 1-D integer keys, all of which are below `bound`."""
        host = self.to_numpy(keys)
        if bound <= 2**16:  # radix sort
            return self.from_numpy(np.argsort(host.astype(np.uint16), stable=True), keys)
        return self.argsort(keys, stable=False)

    # Running our own functions

    def run(self, function: Callable[..., T], arrays: Sequence[Any], options: dict[str, Any]) -> T:
        """Call `function` as fast as this library can. See `compiled`."""
        if _running.get():
            return function(*arrays, **options)
        return _QUIET.copy().run(function, *arrays, **options)

    def run_small(self, function: Callable[[Any], Array], summary: Any) -> Array:
        """Call a function of many steps on a tree of arrays whose size is independent of n."""
        return function(summary)

    def forbid(self, bad: Array, message: str, value: Array, axes: int) -> Array:
        if count := self.count(bad):
            raise ValueError(message.replace("{count}", str(count)))
        return value

    def apply(self, operation: Operation, operands: Any, spec: Any) -> tuple[Array, ...]:
        return operation.evaluate(operands, spec)
