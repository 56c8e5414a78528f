"""JAX: the operations beyond the array API, with fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from . import _jax_compile, _progress
from ._jax_loops import JaxLoops
from ._jax_primitive import bind, target
from ._jax_random import JaxRandom
from ._launch import Launch, supports_triton
from ._library import Library
from ._loops import Array, T
from ._operation import Operation
from ._random import Random


class Jax(JaxLoops, Library):
    rank = 2
    traces = True

    def __init__(self) -> None:
        super().__init__(jnp)

    @property
    def accelerated(self) -> bool:
        return target().accelerated

    @property
    def prefers_sorting(self) -> bool:
        return self.accelerated and jax.device_count() == 1  # a sort would gather sharded rows

    @property
    def triton_capability(self) -> int:
        capability = target().cuda_capability
        return capability if supports_triton(capability) else 0

    def run_launch(self, launch: Launch) -> list[Array]:
        from ._triton.xla import embed_launch

        return embed_launch(launch, self.triton_capability)

    @property
    def rows_at_once(self) -> int:  # type: ignore[override]
        return 2**22 if self.accelerated else 2**17

    def tile_size(self, width: int) -> int:
        # On a GPU, some 100 µs of work to hide the launches, and 512 MiB if the pairs are stored.
        return 2**27 if self.accelerated else 2**21

    def place(self, like: Array) -> dict[str, Any]:
        return {}

    def as_index(self, x: Array) -> Array:
        return x.astype(int)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def sealed(self, x: Array) -> Array:
        return lax.optimization_barrier(x)

    def readable(self, x: Array) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def surely(self, mask: Array) -> bool:
        return False

    def size_for(self, needed: Array, most: int) -> int:
        return most

    def stop_gradient(self, x: T) -> T:
        return lax.stop_gradient(x)

    def refuse_gradient(self, x: T, message: str) -> T:
        def refuse(primals: Any, tangents: Any) -> Any:
            raise ValueError(message)

        guarded: Any = jax.custom_jvp(lambda x: x)
        guarded.defjvp(refuse)
        result: T = guarded(x)
        return result

    def tick(self) -> None:
        jax.debug.callback(_progress.tick)

    def wait_for_ticks(self) -> None:
        jax.effects_barrier()

    def foreign(self, function: Callable[..., Any], *arrays: Array) -> Array:
        try:
            return jnp.asarray(function(*arrays), dtype=arrays[0].dtype)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
            return _on_host(function, *arrays)

    def special(self, name: str, x: Array, *parameters: Array | int) -> Array:
        return getattr(jax.scipy.special, name)(*parameters, x)

    def seed(self, seed: Any) -> Any:
        if isinstance(seed, jax.Array):
            return seed
        return np.random.default_rng(seed).integers(2**32, dtype=np.uint32)

    def random(self, seed: Any, like: Array) -> Random:
        return JaxRandom(self, seed, like)

    def cumulative_sum(self, x: Array, **options: Any) -> Array:
        if not self.accelerated:
            return jnp.cumulative_sum(x, **options)
        # The XLA of JAX 0.12.2 cannot compile some GPU fusions that contain a long scan.
        return self.sealed(jnp.cumulative_sum(self.sealed(x), **options))

    def rank_in(self, table: Array, x: Array) -> Array:
        return self.as_index(jax.vmap(jnp.searchsorted)(table, x))

    def power_of_two_below(self, x: Array) -> Array:
        return lax.bitcast_convert_type(
            x.view(f"int{8 * x.itemsize}") & -(1 << np.finfo(x.dtype).nmant), x.dtype
        )

    def weighted_sums(self, pairs: Array, columns: Array) -> Array:
        if columns.shape[1] == 1:  # XLA fuses this with the exponential, but not a product
            return jnp.sum(pairs * columns, axis=-1)[:, None]
        return (pairs @ columns.mT).mT

    def decayed_sums(self, exponent: Array, factors: Sequence[Array]) -> tuple[Array, Array]:
        """Σ factor·exp(exponent - shift) over the last axis, as (b, factors, t), and the shift.

        One reduction carries the greatest exponent so far beside the sums. With a pass of its own
        for that, XLA would store every pair on a GPU. It is not meant to be differentiated.
        """

        def merge(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
            rises, ratio = right[0] > left[0], jnp.exp(-jnp.abs(right[0] - left[0]))
            # Far pairs count for nothing, but their factors may have overflowed.
            return [jnp.maximum(left[0], right[0])] + [
                jnp.where(rises, b, a) + jnp.where(ratio > 0, ratio * jnp.where(rises, a, b), 0)
                for a, b in zip(left[1:], right[1:], strict=True)
            ]

        starts = list(np.array([-self.largest(exponent)] + [0] * len(factors), exponent.dtype))
        operands = list(jnp.broadcast_arrays(exponent, *factors))
        shift, *sums = lax.reduce(operands, starts, merge, (2,))
        return jnp.stack(sums, axis=1), shift

    def take_rows(self, x: Array, index: Array) -> Array:
        return jax.vmap(lambda x, i: jnp.take(x, i, axis=-1, mode="clip"))(x, index)

    def put_rows(self, x: Array, index: Array, values: Array) -> Array:
        return jax.vmap(lambda x, i, v: x.at[..., i].set(v, mode="drop"))(x, index, values)

    def look_up(self, table: Array, index: Array) -> Array:
        return jnp.take(table, index, axis=-1, mode="clip")

    def scatter_add(self, target: Array, index: Array, values: Array | float) -> Array:
        return target.at[index].add(values, mode="drop", wrap_negative_indices=False)

    def scatter_max(self, target: Array, index: Array, values: Array) -> Array:
        return target.at[index].max(values, mode="drop", wrap_negative_indices=False)

    def scatter_add_many(self, target: Array, index: Array, values: Array | float) -> Array:
        if target.dtype != jnp.float32 or isinstance(values, float):
            return self.scatter_add(target, index, values)
        # Equal addends all round the same way. What is left after taking out their mean does not.
        blank = jnp.zeros_like(target)
        counts = self.scatter_add(blank, index, 1.0)
        mean = self.scatter_add(blank, index, values) / jnp.maximum(counts, 1)
        rest = self.scatter_add(blank, index, values - self.look_up(mean, index))
        # Unsealed, XLA would scatter the rest straight onto the large sums, and lose it.
        return target + (mean * counts + self.sealed(rest))

    def order_by(self, keys: Array, bound: int) -> Array:
        # XLA sorts one array of integers several times faster than keys with a payload.
        bits = max(keys.size - 1, 1).bit_length()
        if bound << bits > np.iinfo(keys.dtype).max:
            return jnp.argsort(keys, stable=False)
        return jnp.sort(keys << bits | jnp.arange(keys.size), stable=False) & ((1 << bits) - 1)

    def run(self, function: Callable[..., T], arrays: Sequence[Any], options: dict[str, Any]) -> T:
        return _jax_compile.run(function, arrays, options)

    def forbid(self, bad: Array, message: str, value: Array, axes: int) -> Array:
        return _jax_compile.forbid(bad, message, value, axes)

    def apply(self, operation: Operation, operands: Any, spec: Any) -> tuple[Array, ...]:
        return bind(operation, operands, spec)


def _on_host(function: Callable[[Array], Any], x: Array) -> Array:
    """As raw words, since the thread that runs a callback may not have x64 switched on."""

    def call(words: Array) -> Array:
        values = np.ascontiguousarray(words).view(x.dtype)
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(function(values), x.dtype).view(np.uint32)

    words = x[..., None].view(jnp.uint32)
    return jax.pure_callback(call, words, words, vmap_method="broadcast_all").view(x.dtype)[..., 0]
