"""Sums in two and three dimensions that skip the centres too far away to count.

Both sets of points are sorted into groups. A pair of groups is skipped only if their bounding
boxes prove that it is negligible, so this serves any data: gaps, far tails and outliers too.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._backend import Array, library
from ..kernels import Gaussian
from ._images import negligible_depth
from ._leaves import BLOCK, LEAF, Groups, Tiles, heaviest
from ._problem import Operands, Spec, Sums


class _Boxes(NamedTuple):
    """(d, groups) each, whitened, and widened by their rounding error."""

    low: Array
    high: Array


class Neighbours:
    def __init__(self, operands: Operands, spec: Spec) -> None:
        self.xp, self.operands, self.spec = library(operands.centres), operands, spec
        count = operands.centres.shape[-1]
        self.anchor = self.xp.mean(operands.centres, axis=-1, keepdims=True)
        self.leaves = self._sorted(operands.centres, count, LEAF)
        self.boxes = self._boxes(self.leaves.points)
        points, self.log_weights = heaviest(self.leaves, operands, spec)
        self.landmarks = self._boxes(points)

    def sums(self, operands: Operands, count: Array, floor: Array) -> Sums:
        """For the first `count` queries of `operands`, whose centres are those given before."""
        xp = self.xp
        blocks = self._sorted(operands.queries, count, BLOCK)
        boxes, floor = self._boxes(blocks.points), xp.min(xp.look_up(floor, blocks.rows), axis=-1)
        tiles = Tiles(blocks, self.leaves, operands, self.spec)
        leaves, last = self.leaves.rows.shape[0], (count - 1) // BLOCK
        at_once = min(max(2**16 // leaves, 1), blocks.rows.shape[0])

        def add_blocks(i: Array, total: Sums) -> Sums:
            block = i * at_once + xp.count_up(at_once, count)
            known = xp.minimum(block, last)
            chosen = _Boxes(*(xp.look_up(side, known)[:, :, None] for side in boxes))
            relevant = self._relevant(chosen, xp.look_up(floor, known)) & (block <= last)[:, None]

            def add(pair: Array, total: Sums) -> Sums:
                live = pair[0, :] < at_once * leaves
                pair = xp.where(live, pair[0, :], 0)
                return tiles.add(total, i * at_once + pair // leaves, pair % leaves, live)

            return xp.over_selected(xp.reshape(relevant, (1, -1)), add, total, tiles.at_once)

        total = xp.repeat(last // at_once + 1, add_blocks, tiles.empty())
        return tiles.targets.scatter(
            total, operands.centres if self.spec.transposed else operands.queries
        )

    def _relevant(self, blocks: _Boxes, floor: Array) -> Array:
        """(blocks, leaves): false where a leaf cannot matter to any query of a block."""
        xp = self.xp
        low, high = (side[:, None, :] for side in self.boxes)
        gaps = xp.nonnegative(xp.maximum(low - blocks.high, blocks.low - high))
        if not isinstance(self.spec.kernel, Gaussian):
            return xp.all(gaps < 1, axis=0)
        # Compare with one centre nearby. The difference of two squared distances is linear in
        # the query, so it is least at a corner of the block, however far away the block lies.
        apart = (blocks.low + blocks.high) / 2 - self.landmarks.low[:, None, :]
        best = xp.argmax(self.log_weights - 0.5 * xp.sum(apart * apart, axis=0), axis=-1)
        nearest = [xp.look_up(side, best)[:, :, None] for side in self.landmarks]
        excess = []
        for corner in blocks:
            to_leaf = xp.nonnegative(xp.maximum(low - corner, corner - high))
            to_nearest = xp.maximum(corner - nearest[0], nearest[1] - corner)
            excess.append((to_leaf - to_nearest) * (to_leaf + to_nearest))
        depth = negligible_depth(self.operands, self.spec)
        outweighed = (
            0.5 * xp.sum(xp.minimum(*excess), axis=0) + xp.look_up(self.log_weights, best)[:, None]
        )
        buried = 0.5 * xp.sum(gaps * gaps, axis=0) + floor[:, None]
        return ~((outweighed > depth) | (buried > depth))

    def _boxes(self, groups: Array) -> _Boxes:
        xp, (count, dimension, size) = self.xp, groups.shape
        points = xp.reshape(xp.moveaxis(groups, 0, 1), (1, dimension, -1)) - self.anchor
        whitened = xp.reshape(self.operands.whiten(points), (-1, count, size))
        low, high = xp.min(whitened, axis=-1), xp.max(whitened, axis=-1)
        stretch = 1 if self.operands.mix is None else xp.sum(xp.abs(self.operands.mix), axis=None)
        rounding = 4 * xp.epsilon(low) * stretch * xp.max(xp.maximum(-low, high), axis=0)
        return _Boxes(low - rounding, high + rounding)

    def _sorted(self, points: Array, count: Array | int, size: int) -> Groups:
        """The leaves of a k-d tree, which cuts each box in four across its longest side."""
        xp, length = self.xp, points.shape[-1]
        whitened = self.operands.whiten(points - self.anchor)[0, ...]
        groups = -(-length // size)
        levels = max((groups - 1).bit_length() // 2 - 1, 0)
        cuts = [-(-groups // 4**levels), *[4] * levels]
        order = xp.count_up(math.prod(cuts) * size, points)
        boxes = 1
        for cut in cuts:
            order = xp.reshape(order, (boxes, -1))
            inside = xp.look_up(whitened, xp.minimum(order, count - 1))
            longest = xp.argmax(xp.max(inside, axis=-1) - xp.min(inside, axis=-1), axis=0)
            along = xp.look_up(
                xp.reshape(whitened, (-1,)),
                longest[:, None] * length + xp.minimum(order, count - 1),
            )
            # Rows past the count stay at the very end.
            along = xp.where(order < count, xp.where(xp.isfinite(along), along, 0.0), xp.inf)
            order = xp.take_along_axis(order, xp.argsort(along, axis=-1, stable=False), axis=-1)
            boxes *= cut
        return Groups.of(points[0, ...], xp.reshape(order, (-1,))[:length], count, size)
