"""Random numbers, and an evenly spread substitute for them."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._loops import Array, T

if TYPE_CHECKING:
    from ._library import Library


class Random:
    """A stream of draws in the library and float type of an array. NumPy makes them."""

    def __init__(self, xp: Library, state: Any, like: Array) -> None:
        self.xp, self.state, self.like = xp, state, like

    def uniform(self, shape: tuple[int, ...]) -> Array:
        """Never exactly 0 or 1."""
        return self._interior(self._adopt(self.state.random(shape)))

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self._adopt(self.state.standard_normal(shape))

    def gamma(self, shapes: Array) -> Array:
        """One draw for each shape parameter, which is at least one."""
        xp = self.xp
        draws = self._adopt(self.state.standard_gamma(xp.to_numpy(shapes)))
        if not xp.differentiates(shapes):
            return draws
        # As its shape changes, each draw keeps its probability.
        shares = xp.special("gammainc", draws, xp.stop_gradient(shapes))
        return xp.implicit_each(lambda x: xp.special("gammainc", x, shapes) - shares, draws)

    def log_gamma(self, shapes: Array) -> Array:
        """The logarithms of such draws, which do not underflow at small shapes."""
        xp, small = self.xp, shapes < 1
        logs = xp.log(self.gamma(xp.where(small, shapes + 1, shapes)))
        if xp.surely(~small):
            return logs
        return logs + xp.where(small, xp.log(self.uniform(shapes.shape)) / shapes, 0.0)

    def rows(self, shape: tuple[int, int], count: int, weights: Array) -> Array:
        """(b, size) indices below `count`, with these (b, count) weights or equal ones."""
        if weights is None:
            return self.xp.from_numpy(self.state.integers(count, size=shape), self.like)
        running = np.cumsum(self.xp.to_numpy(weights), axis=-1, dtype=np.float64)
        # A search for sorted values stays in the cache, which more than repays the shuffle.
        shares = (1 - np.sort(self.state.random(shape))[:, ::-1]) * running[:, -1:]
        rows = np.array(list(map(np.searchsorted, running, shares)), np.intp).reshape(shape)
        return self.xp.from_numpy(self.state.permuted(rows, axis=-1, out=rows), self.like)

    def repeat(self, count: int, step: Callable[[Array, Random, T], T], state: T) -> T:
        """`Library.repeat`, with fresh draws in each round."""
        return self.xp.repeat(
            self.xp.indices(count, self.like), lambda i, state: step(i, self, state), state
        )

    def within_batch(self) -> Random:
        """The same stream, for requests with one more batch axis."""
        return self

    def _adopt(self, values: Array) -> Array:
        return self.xp.astype(self.xp.from_numpy(values, self.like), self.like.dtype, copy=False)

    def _interior(self, shares: Array) -> Array:
        epsilon = self.xp.epsilon(shares)
        return self.xp.clip(shares, epsilon / 4, 1 - epsilon / 2)


class Even(Random):
    """Fixed points that fill space evenly along the last axis, so that averages converge faster.

    Each request takes further coordinates of a Kronecker sequence. A batch shares them.
    """

    def __init__(self, xp: Library, like: Array, batch: int) -> None:
        super().__init__(xp, None, like)
        self.batch, self.primes, self.stratified = batch, _primes(), False

    def within_batch(self) -> Random:
        inner = copy.copy(self)
        inner.batch += 1
        return inner

    def uniform(self, shape: tuple[int, ...]) -> Array:
        xp, own = self.xp, shape[self.batch :]
        steps = [math.sqrt(next(self.primes)) for _ in range(math.prod(own[:-1]))]
        # Two short tables keep the sequence exact in float32, without a large constant.
        coarse, fine = (
            xp.constant(np.outer(steps, ranks) % 1, self.like)
            for ranks in (np.arange(0, own[-1], 512), np.arange(512) + 0.5)
        )
        shares = xp.reshape(coarse[:, :, None] + fine[:, None, :], (len(steps), -1)) % 1
        return xp.broadcast_to(self._interior(xp.reshape(shares[:, : own[-1]], own)), shape)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.xp.special("ndtri", self.uniform(shape))

    def gamma(self, shapes: Array) -> Array:
        """Wilson and Hilferty's quantiles, and Newton's method where shapes are too small."""
        xp, shares = self.xp, self.uniform(shapes.shape)
        root = 1 - 1 / (9 * shapes) + xp.special("ndtri", shares) / xp.sqrt(9 * shapes)
        a = xp.where(shapes < 200, shapes, 1.0)
        log_factorial = xp.special("gammaln", a + 1)
        x = xp.maximum(a * root**3, xp.exp((xp.log(shares) + log_factorial) / a))
        x = xp.where(shapes < 200, x, 1.0)
        for _ in range(2):
            slope = a * xp.exp(a * xp.log(x) - x - log_factorial)
            x = x * xp.exp(xp.clip((shares - xp.special("gammainc", x, a)) / slope, -0.5, 0.5))
        return xp.where(shapes < 200, x, shapes * root**3)

    def rows(self, shape: tuple[int, int], count: int, weights: Array) -> Array:
        xp = self.xp
        ranks = xp.astype(xp.count_up(shape[1], self.like), self.like.dtype)
        # Only one choice can follow the ranks. A further one would repeat it.
        shares = (
            self.uniform((1,) * self.batch + shape[1:])
            if self.stratified
            else (ranks + 0.5) / shape[1]
        )
        shares, self.stratified = xp.broadcast_to(xp.reshape(shares, (-1,)), shape), True
        if weights is None:
            return xp.minimum(xp.as_index(shares * count), count - 1)
        running = xp.cumulative_sum(weights, axis=-1)
        return xp.rank_in(running, shares * running[:, -1:])


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
