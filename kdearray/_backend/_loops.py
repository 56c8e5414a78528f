"""Branches, loops and blocks, for libraries that run eagerly."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

type Array = Any
T = TypeVar("T")

_in_worker = ContextVar("in_worker", default=False)


class Loops:
    """The part of a `Library` that a compiler needs to see as control flow."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def cond(self, test: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        return if_true() if test else if_false()

    def while_loop(self, going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        while going(state):
            state = step(state)
        return state

    def repeat(self, count: Array, step: Callable[[Array, T], T], state: T) -> T:
        """Apply `step(i, state)` for each i below `count`, an integer array."""
        for i in range(int(count)):
            state = step(self.constant(i, count), state)
        return state

    def implicit(self, residual: Callable[[Array], Array], root: Array) -> Array:
        """A (..., p) root of `residual`, with the derivatives that being one implies."""
        return root

    def implicit_each(self, residual: Callable[[Array], Array], roots: Array) -> Array:
        """The same for a residual that works entry by entry."""
        return roots

    def sum_over(self, count: Array, most: int, term: Callable[[Array], Array]) -> Array:
        """Σ term(i) for i below `count`, which is 1 to `most`. Unlike `repeat` it has gradients."""
        return sum(term(self.constant(i, count)) for i in range(int(count)))

    def recomputed(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, whose intermediate arrays a gradient makes again instead of storing them."""
        return function

    def tile_size(self, width: int) -> int:
        """How many pairs to handle at once, when each is a product of `width` features.

        Small enough for the cache, and for BLAS not to start threads that fight with ours.
        """
        return max(min(2**16, 2**19 // width), 2**12)

    def map_blocks(
        self, function: Callable[..., T], arrays: Sequence[Any], size: int, axis: int = -1
    ) -> T:
        """Apply `function` to blocks of at most `size` along the first or last axis, and join.

        It returns an array or a named tuple of them. Entries of `arrays` may be None.
        """
        length = arrays[0].shape[axis]
        if length <= size:
            return function(*arrays)

        # Blocks are written straight into place, since joining them would double the memory.
        first: Any = function(*_cut(arrays, 0, size, axis))
        several = isinstance(first, tuple)
        wholes = []
        for part in first if several else (first,):
            shape = list(part.shape)
            shape[axis] = length
            wholes.append(self.empty(tuple(shape), dtype=part.dtype, **self.place(part)))

        def run(start: int) -> None:
            stop = min(start + size, length)
            parts: Any = function(*_cut(arrays, start, stop, axis)) if start else first
            for whole, part in zip(wholes, parts if several else (parts,), strict=True):
                whole[window_of(start, stop, axis)] = part

        self.for_each(run, range(0, length, size))
        result: T = type(first)(*wholes) if several else wholes[0]
        return result

    def for_each(self, function: Callable[[int], None], items: range) -> None:
        """Call `function` on each item, in any order."""
        _in_threads(function, items)

    def accumulate(self, step: Callable[..., T], state: T, arrays: Sequence[Any], size: int) -> T:
        """Apply `step(state, fresh, *blocks)` to blocks of at most `size` rows, in turn.

        Blocks may overlap. `fresh` marks the rows not seen before, or is None for all of them.
        """
        length = arrays[0].shape[-1]
        for start in range(0, length, size):
            state = step(state, None, *_cut(arrays, start, min(start + size, length), -1))
        return state

    def over_selected(
        self, selected: Array, step: Callable[[Array, T], T], state: T, size: int
    ) -> T:
        """Apply `step(index, state)` until `index` has covered the true entries of `selected`.

        `selected` is (b, m) and `index` is (b, k), filled up with m. The cost follows the number
        selected. Libraries that need fixed shapes take `size` at a time.
        """
        mask = self.to_numpy(selected)
        member, row = np.nonzero(mask)
        if row.size == 0:
            return state
        counts = np.bincount(member, minlength=len(mask))
        index = np.full((len(mask), counts.max()), mask.shape[1])
        index[np.arange(index.shape[1]) < counts[:, None]] = row
        return step(self.from_numpy(index, selected), state)


def window_of(start: int, stop: int, axis: int) -> tuple[Any, Any]:
    return (slice(start, stop), ...) if axis == 0 else (..., slice(start, stop))


def _cut(arrays: Sequence[Any], start: int, stop: int, axis: int) -> list[Any]:
    window = window_of(start, stop, axis)
    return [None if array is None else array[window] for array in arrays]


def _in_threads(function: Callable[[int], None], items: range) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, len(items) // 4)

    def work(share: range) -> None:
        for item in share:
            function(item)

    if workers < 2 or _in_worker.get():
        return work(items)
    # Several shares for each worker even out the load, and let an interrupt through early.
    step = -(-len(items) // max(4 * workers, len(items) // 64))
    shares = [items[i : i + step] for i in range(0, len(items), step)]
    context = copy_context()
    context.run(_in_worker.set, True)
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda share: context.copy().run(work, share), shares))
    return None
