"""Branches, loops and blocks that JAX compiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ._loops import Array, Loops, T


class JaxLoops(Loops):
    def cond(self, test: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        result: T = lax.cond(test, if_true, if_false)
        return result

    def while_loop(self, going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        return lax.while_loop(going, step, state)

    def repeat(self, count: Array, step: Callable[[Array, T], T], state: T) -> T:
        result: T = lax.fori_loop(jnp.zeros_like(count), count, step, state)
        return result

    def implicit(self, residual: Callable[[Array], Array], root: Array) -> Array:
        def solve(linear: Callable[[Array], Array], y: Array) -> Array:
            units = jnp.eye(y.shape[-1], dtype=y.dtype)
            matrix = jax.vmap(lambda e: linear(jnp.broadcast_to(e, y.shape)), out_axes=-1)(units)
            # A parameter that a limit has made idle leaves the matrix singular.
            return (jnp.linalg.pinv(matrix) @ y[..., None])[..., 0]

        return lax.custom_root(residual, lax.stop_gradient(root), lambda _, x: x, solve)

    def implicit_each(self, residual: Callable[[Array], Array], roots: Array) -> Array:
        def solve(linear: Callable[[Array], Array], y: Array) -> Array:
            slope = linear(jnp.ones_like(y))
            return y * jnp.where(slope == 0, 0.0, 1 / jnp.where(slope == 0, 1.0, slope))

        return lax.custom_root(residual, lax.stop_gradient(roots), lambda _, x: x, solve)

    def sum_over(self, count: Array, most: int, term: Callable[[Array], Array]) -> Array:
        # Reverse mode needs loops of fixed length. Nesting lets most of their rounds be skipped.
        term = jax.jit(term)
        shape = term.eval_shape(count)
        zero = jnp.zeros(shape.shape, shape.dtype)

        def part(first: Array, length: int) -> Array:
            if length == 1:
                return term(first)
            rounds = min(length, 16)
            stride = length // rounds

            @jax.checkpoint
            def some(start: Array) -> Array:
                return lax.cond(start < count, lambda: part(start, stride), lambda: zero)

            return lax.fori_loop(0, rounds, lambda i, total: total + some(first + i * stride), zero)

        return part(jnp.zeros_like(count), 1 << (most - 1).bit_length())

    def recomputed(self, function: Callable[..., T]) -> Callable[..., T]:
        return jax.checkpoint(function, prevent_cse=False)

    def map_blocks(
        self, function: Callable[..., T], arrays: Sequence[Any], size: int, axis: int = -1
    ) -> T:
        length = arrays[0].shape[axis]
        if length <= size:
            return function(*arrays)
        blocks = _Blocks.of(arrays, size, axis)
        run = jax.jit(lambda i: function(*blocks.cut(arrays, i)))

        def blank(part: Any) -> Array:
            shape = list(part.shape)
            shape[axis] = length
            return jnp.zeros(shape, part.dtype)

        def step(i: Array, whole: T) -> Any:
            return jax.tree.map(functools.partial(blocks.paste, i), whole, run(i))

        blanks = jax.tree.map(blank, run.eval_shape(0))
        result: T = lax.fori_loop(0, blocks.rounds, step, blanks)
        return result

    def accumulate(self, step: Callable[..., T], state: T, arrays: Sequence[Any], size: int) -> T:
        if arrays[0].shape[-1] <= size:
            return step(state, None, *arrays)
        blocks = _Blocks.of(arrays, size, -1)

        def run(i: Array, state: T) -> T:
            return step(state, blocks.fresh(i), *blocks.cut(arrays, i))

        result: T = lax.fori_loop(0, blocks.rounds, run, state)
        return result

    def over_selected(
        self, selected: Array, step: Callable[[Array, T], T], state: T, size: int
    ) -> T:
        members, length = selected.shape
        count, size = _even_blocks(length, size)
        rank = self.cumulative_sum(selected, axis=1)
        index = self.put_rows(
            jnp.full((members, count * size), length),
            jnp.where(selected, rank - 1, count * size),
            jnp.broadcast_to(jnp.arange(length), selected.shape),
        )
        return self.repeat(
            -(-jnp.max(rank[:, -1]) // size),
            lambda i, state: step(lax.dynamic_slice_in_dim(index, i * size, size, 1), state),
            state,
        )


def _even_blocks(length: int, size: int) -> tuple[int, int]:
    count = -(-length // size)
    return count, -(-length // count)


class _Blocks(NamedTuple):
    """Equal blocks along one axis, of which the last overlaps the one before.

    On a mesh each block takes a piece from every lane, so that no shard has to move.
    """

    axis: int
    lanes: int
    #: The rows of one lane: in all, and in a block.
    length: int
    size: int
    rounds: int

    @staticmethod
    def of(arrays: Sequence[Any], size: int, axis: int) -> _Blocks:
        length = arrays[0].shape[axis]
        meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays))
        devices = max(math.prod(mesh.shape[name] for name in mesh.auto_axes) for mesh in meshes)
        lanes = math.gcd(length, devices) if size >= devices else 1
        rounds, size = _even_blocks(length // lanes, size // lanes)
        return _Blocks(axis, lanes, length // lanes, size, rounds)

    def start(self, i: Array) -> Array:
        return jnp.minimum(i * self.size, self.length - self.size)

    def fresh(self, i: Array) -> Array:
        return jnp.tile(self.start(i) + jnp.arange(self.size) >= i * self.size, self.lanes)

    def cut(self, arrays: Sequence[Any], i: Array) -> Any:
        slice_ = functools.partial(lax.dynamic_slice_in_dim, slice_size=self.size)
        return jax.tree.map(lambda x: self._in_lanes(slice_, i, x), arrays)

    def paste(self, i: Array, whole: Array, part: Array) -> Array:
        return self._in_lanes(lax.dynamic_update_slice_in_dim, i, whole, part)

    def _in_lanes(self, function: Callable[..., Array], i: Array, *arrays: Array) -> Array:
        axis = self.axis % arrays[0].ndim
        if self.lanes == 1:
            return function(*arrays, self.start(i), axis=axis)
        split = (
            x.reshape(
                *x.shape[:axis], self.lanes, x.shape[axis] // self.lanes, *x.shape[axis + 1 :]
            )
            for x in arrays
        )
        return lax.collapse(function(*split, self.start(i), axis=axis + 1), axis, axis + 2)
