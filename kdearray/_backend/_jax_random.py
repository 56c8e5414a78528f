"""Random numbers from a JAX key."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from ._loops import Array, T
from ._random import Random

if TYPE_CHECKING:
    from ._library import Library


class JaxRandom(Random):
    def __init__(self, xp: Library, seed: Array, like: Array) -> None:
        is_number = seed.ndim == 0 and jnp.issubdtype(seed.dtype, jnp.integer)
        super().__init__(xp, jax.random.key(seed) if is_number else seed, like)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self._interior(jax.random.uniform(self._key(), shape, self.like.dtype))

    def normal(self, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(self._key(), shape, self.like.dtype)

    def gamma(self, shapes: Array) -> Array:
        return jax.random.gamma(self._key(), shapes, dtype=shapes.dtype)

    def rows(self, shape: tuple[int, int], count: int, weights: Array) -> Array:
        if weights is None:
            return jax.random.randint(self._key(), shape, 0, count, jnp.int32)
        # Rounding in a parallel sum must not give a row of zero weight a share.
        running = self.xp.cumulative_sum(weights, axis=-1)
        running = jax.lax.cummax(jnp.where(weights > 0, running, 0.0), 1)
        return self.xp.rank_in(running, self.uniform(shape) * running[:, -1:])

    def repeat(self, count: int, step: Callable[[Array, Random, T], T], state: T) -> T:
        key = self._key()

        def run(i: Array, state: T) -> T:
            return step(i, JaxRandom(self.xp, jax.random.fold_in(key, i), self.like), state)

        result: T = jax.lax.fori_loop(0, count, run, state)
        return result

    def _key(self) -> Array:
        self.state, key = jax.random.split(self.state)
        return key
