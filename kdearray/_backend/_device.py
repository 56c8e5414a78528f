"""Eager libraries whose arrays may be on a GPU, and so must not pass through NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._library import Library
from ._loops import Array, T

#: The largest summary that `run_small` takes to the host.
MAX_HOST_ENTRIES = 2**15


def map_leaves(function: Callable[[Array], Any], tree: Any) -> Any:
    """Apply `function` to each leaf of nested lists and tuples, which may be named ones."""
    if not isinstance(tree, tuple | list):
        return function(tree)
    return getattr(tree, "_make", type(tree))([map_leaves(function, branch) for branch in tree])


class OnDevice(Library):
    def __init__(self, namespace: Any, accelerated: bool) -> None:
        super().__init__(namespace)
        self._accelerated = accelerated
        # Each call costs microseconds before it starts, and a GPU has to be filled as well.
        self.rows_at_once = 2**22 if accelerated else 2**17
        # Arrays on a CPU join those on a GPU, and all still give way to JAX.
        self.rank = 1.5 if accelerated else 1

    @property
    def accelerated(self) -> bool:
        return self._accelerated

    def tile_size(self, width: int) -> int:
        return 2**25 if self.accelerated else 2**18

    def for_each(self, function: Callable[[int], None], items: range) -> None:
        """In turn: these libraries share out each call, and keep their settings by thread."""
        for item in items:
            function(item)

    def run_small(self, function: Callable[[Any], Array], summary: Any) -> Array:
        """On the host, since each step is quicker there than the launch of a kernel."""
        leaves: list[Array] = []
        map_leaves(leaves.append, summary)
        sizes = [math.prod(leaf.shape) for leaf in leaves]
        if not self.accelerated or sum(sizes) > MAX_HOST_ENTRIES or self.differentiates(summary):
            return function(summary)
        like = leaves[0]
        flat = [self.astype(self.reshape(x, (-1,)), like.dtype, copy=False) for x in leaves]
        pieces = iter(np.split(self.to_numpy(self.concat(flat)), np.cumsum(sizes)))

        def take_piece(leaf: Array) -> Array:
            piece = next(pieces).reshape(leaf.shape)
            return piece != 0 if leaf.dtype == self.bool else piece

        return self.from_numpy(function(map_leaves(take_piece, summary)), like)

    def over_selected(
        self, selected: Array, step: Callable[[Array, T], T], state: T, size: int
    ) -> T:
        rows = self.nonzero(selected)[1]
        if rows.shape[0] == 0:
            return state
        if selected.shape[0] == 1:
            return step(rows[None, :], state)
        counts = self.count_nonzero(selected, axis=1)
        real = self.count_up(int(self.max(counts)), rows) < counts[:, None]
        index = self.filled(real.shape, selected.shape[1], rows)
        index[real] = rows
        return step(index, state)

    def put_rows(self, x: Array, index: Array, values: Array) -> Array:
        if not self.accelerated:
            member, slot = self.nonzero(index < x.shape[-1])
            x = self.writable(x)
            x[member, ..., index[member, slot]] = values[member, ..., slot]
            return x
        # Dropped entries go to an extra row, since selecting the others would wait for the GPU.
        length, batch_index = x.shape[-1], self.count_up(x.shape[0], index)[:, None]
        x = self.concat([x, x[..., :1]], axis=-1)
        x[batch_index, ..., self.minimum(index, length)] = self.moveaxis(values, -1, 1)
        return x[..., :length]

    def scatter_add_many(self, target: Array, index: Array, values: Array | float) -> Array:
        if target.dtype != self.float32 or isinstance(values, float):
            return self.scatter_add(target, index, values)
        wide, amounts = self.astype(target, self.float64), self.astype(values, self.float64)
        return self.astype(self.scatter_add(wide, index, amounts), self.float32)

    def order_by(self, keys: Array, bound: int) -> Array:
        return self.argsort(keys)

    def writable(self, x: Array) -> Array:
        """`x` if it can be overwritten, and otherwise a copy."""
        raise NotImplementedError
