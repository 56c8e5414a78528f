"""Loops whose length depends on values, in steps of fixed shape."""

from __future__ import annotations

from collections.abc import Callable

from .._backend import Array, library


def over_ragged[T](counts: Array, step: Callable[[Array, Array, T], T], state: T, size: int) -> T:
    """Apply `step(owner, rank, state)` to every rank below counts[owner], `size` at a time.

    Owners come in order. A step is filled up with ranks that are not below their owner's count.
    """
    xp = library(counts)
    ends = xp.cumulative_sum(counts)
    starts = ends - counts

    def run(start: Array, length: int, state: T) -> T:
        item = start + xp.count_up(length, counts)
        owner = xp.minimum(xp.searchsorted(ends, item, side="right"), counts.shape[0] - 1)
        return step(owner, item - xp.look_up(starts, owner), state)

    if xp.traces:
        return xp.repeat(-(-ends[-1] // size), lambda i, state: run(i * size, size, state), state)
    total = int(ends[-1])  # read once, since each reading waits for a GPU
    for start in range(0, total, size):
        state = run(start, min(total - start, size), state)
    return state
