"""Gaussian sums in one dimension for any data, by sorting: gaps, far tails and outliers.

Each block of queries takes only the run of centres that can matter to it. Where many queries
share a short run, as in the tail beyond a dense edge, the sum is taken at 32 Chebyshev points
and its logarithm is interpolated, which keeps the whole linear in the number of points.
"""

from __future__ import annotations

import math

import numpy as np

from .._backend import Array, library
from ._images import negligible_depth
from ._leaves import BLOCK, LEAF, Groups, Tiles, heaviest
from ._problem import Operands, Spec, Sums
from ._ragged import over_ragged

_CHEBYSHEV = -np.cos(np.pi * np.arange(BLOCK) / (BLOCK - 1))


class Line:
    def __init__(self, operands: Operands, spec: Spec) -> None:
        self.xp, self.spec, self.scale = library(operands.centres), spec, operands.scale[0, 0]
        centres = operands.centres[0, ...]
        order, count = self.xp.argsort(centres[0, :], stable=False), centres.shape[-1]
        self.interpolates = operands.columns is None and not spec.leave_out
        if self.interpolates:
            order, count, weights = _merge_ties(
                centres[0, :], operands.common_weights()[0, 0, :], order
            )
            operands = operands._replace(weights=weights[None, :])
        self.weights, self.last_leaf = operands.weights, (count - 1) // LEAF
        self.leaves = Groups.of(centres, order, count, LEAF)
        self.starts, self.ends = self.leaves.points[:, 0, 0], self.leaves.points[:, 0, -1]
        points, self.log_weights = heaviest(self.leaves, operands, spec)
        self.landmarks = points[:, 0, :].mT
        self.depth = negligible_depth(operands, spec)

    def sums(self, operands: Operands, count: Array, floor: Array) -> Sums:
        """For the first `count` queries of `operands`, whose centres are those given before."""
        xp, queries = self.xp, operands.queries[0, ...]
        operands = operands._replace(weights=self.weights)
        counted = xp.count_up(queries.shape[-1], queries) < count
        order = xp.argsort(xp.where(counted, queries[0, :], xp.inf), stable=False)
        blocks = Groups.of(queries, order, count, BLOCK)
        floor = xp.min(xp.look_up(floor, blocks.rows), axis=-1)
        if self.interpolates:
            total = self._interpolated(blocks, (count - 1) // BLOCK, floor, operands)
        else:
            total = self._near(blocks, blocks.live[:, 0], floor, operands)
        if self.spec.transposed:
            return self.leaves.scatter(total, operands.centres)
        return blocks.scatter(total, operands.queries)

    def _near(self, blocks: Groups, wanted: Array, floor: Array, operands: Operands) -> Sums:
        xp = self.xp
        ends = blocks.points[:, 0, 0], blocks.points[:, 0, -1]
        left, right = self._limits(*ends, xp.sqrt(2 * xp.nonnegative(self.depth - floor)))
        first = xp.searchsorted(self.ends, left)
        stop = xp.minimum(xp.searchsorted(self.starts, right, side="right"), self.last_leaf + 1)
        counts = xp.where(wanted, stop - first, 0)
        tiles = Tiles(blocks, self.leaves, operands, self.spec)

        def add(block: Array, rank: Array, total: Sums) -> Sums:
            live = rank < xp.look_up(counts, block)
            return tiles.add(total, block, xp.where(live, xp.look_up(first, block) + rank, 0), live)

        total = tiles.empty()
        if self.spec.cumulative:  # the leaves that were skipped on the left count in full
            weights = xp.sum(tiles.columns[:, 0, :], axis=-1)
            passed = xp.take(xp.cumulative_sum(weights, include_initial=True), first)
            passed = xp.reshape(xp.broadcast_to(passed[:, None], blocks.rows.shape), (1, -1))
            total = Sums(passed[:, None, :], xp.where(passed > 0, 0.0, total.shift))
        return over_ragged(xp.maximum(counts, 0), add, total, tiles.at_once)

    def _limits(self, low: Array, high: Array, most: Array | float) -> tuple[Array, Array]:
        """Outside these, centres cannot matter to any query between `low` and `high`."""
        xp = self.xp
        ends = xp.stack([low, high])
        after = xp.reshape(
            xp.searchsorted(self.landmarks[0, :], xp.reshape(ends, (-1,))), ends.shape
        )
        beside = xp.minimum(xp.maximum(xp.stack([after - 1, after]), 0), self.last_leaf)
        distance = xp.max(xp.abs(xp.look_up(self.landmarks, beside) - ends), axis=0) / self.scale
        depth = xp.sqrt(2 * (self.depth - xp.look_up(self.log_weights, beside)))
        radius = xp.minimum(xp.min(xp.hypot(distance, depth), axis=0), most) * self.scale
        radius += 4 * xp.epsilon(radius) * (radius + xp.abs(ends))
        return low - radius[0, ...], high + radius[1, ...]

    def _interpolated(self, blocks: Groups, last: Array, floor: Array, operands: Operands) -> Sums:
        xp, points = self.xp, blocks.points[:, 0, :]
        own = xp.count_up(points.shape[0], points)
        leader, middle, half = self._runs(points[:, 0], points[:, -1], last)
        shared = half > 0
        nodes = middle[:, None] + half[:, None] * xp.constant(_CHEBYSHEV, points)
        at = blocks._replace(points=xp.where(shared[:, None], nodes, points)[:, None, :])
        wanted = (own <= last) & (leader == own)
        found = self._near(at, wanted, xp.where(shared, -xp.inf, floor), operands)

        terms = len(self.spec.terms)
        means = found.values[0, 1:, :] / found.values[0, :1, :]
        table = xp.reshape(xp.concat([found.level(), means]), (terms, -1, BLOCK))
        table = xp.moveaxis(table, 0, 1)

        def fill(block: Array, total: Sums) -> Sums:
            known = xp.minimum(block[0, :], last)
            arrays = [xp.take(x, known, axis=0) for x in (points, nodes, half)]
            arrays.append(xp.take(table, xp.take(leader, known), axis=0))
            values = xp.map_blocks(_barycentric, arrays, 64 * (1 + 15 * xp.traces), axis=0)
            values = xp.reshape(xp.moveaxis(values, 1, 0), (1, terms, -1))
            level = values[:, 0, :]
            rows = xp.reshape(block.mT * BLOCK + xp.count_up(BLOCK, block), (1, -1))
            values = xp.concat([xp.ones_like(level[:, None, :]), values[:, 1:, :]], axis=1)
            return total.put(rows, Sums(values, level))

        return xp.over_selected((shared & (own <= last))[None, :], fill, found, 256)

    def _runs(self, low: Array, high: Array, last: Array) -> tuple[Array, Array, Array]:
        """For each block, the longest aligned run of blocks that one interpolant can serve.

        Gives the run's first block, its middle, and its half-width, which is zero for no run.
        """
        xp, count = self.xp, low.shape[0]
        own = xp.count_up(count, low)
        lengths = xp.indices(2 ** np.arange(1, count.bit_length() + 1), own)[:, None]
        first = own // lengths * lengths
        low, high = xp.look_up(low, first), xp.look_up(high, xp.minimum(first + lengths - 1, last))
        middle = (low + high) / 2
        # The nodes have to stay distinct when they are rounded.
        half = xp.maximum((high - low) / 2, 1e3 * xp.epsilon(low) * (xp.abs(middle) + self.scale))
        left, right = self._limits(middle - half, middle + half, xp.inf)
        inward = xp.searchsorted(self.ends, xp.reshape(left, (-1,)))
        outward = xp.searchsorted(self.starts, xp.reshape(right, (-1,)), side="right") - 1
        top = self.starts.shape[0] - 1
        left = xp.maximum(
            left, xp.reshape(xp.take(self.starts, xp.clip(inward, 0, top)), left.shape)
        )
        right = xp.minimum(
            right, xp.reshape(xp.take(self.ends, xp.clip(outward, 0, top)), left.shape)
        )
        # With centres that matter within ±r, the log of the sum is analytic for |Im q|·r < π/2.
        growth = math.exp((self.depth + 2) / BLOCK)
        smooth = (half / self.scale) * ((right - left) / self.scale) < 1.8 * math.pi / (
            growth - 1 / growth
        )
        # Its rounding error follows its largest value, so it must not vary much either.
        distance = xp.maximum(left - middle, middle - right)
        level = (half < self.scale + distance / 8) & (
            distance < xp.largest(low) ** 0.4 * self.scale
        )
        usable = smooth & level & (first < last)
        choice = xp.argmax(xp.where(usable, lengths, 0), axis=0, keepdims=True)
        usable, first, middle, half = (
            xp.take_along_axis(x, choice, axis=0)[0, :] for x in (usable, first, middle, half)
        )
        return xp.where(usable, first, own), middle, xp.where(usable, half, 0.0)


def _merge_ties(points: Array, weights: Array, order: Array) -> tuple[Array, Array, Array]:
    """The order of the distinct points, their number, and weights that carry their ties."""
    xp, ordered = library(points), library(points).take(points, order)
    opens = xp.concat([xp.ones_like(ordered[:1], dtype=xp.bool), ordered[1:] != ordered[:-1]])
    rank = xp.cumulative_sum(xp.as_index(opens)) - 1
    distinct = xp.scatter_max(xp.zeros_like(order), rank, order)
    merged = xp.scatter_add_many(
        xp.zeros_like(weights), xp.take(distinct, rank), xp.take(weights, order)
    )
    return distinct, rank[-1] + 1, merged


def _barycentric(points: Array, nodes: Array, half: Array, table: Array) -> Array:
    """(blocks, terms, points), from the values at the nodes as they were rounded."""
    xp, unit = library(points), 2 / half[:, None, None]
    between = (nodes[:, :, None] - nodes[:, None, :]) * unit
    weights = 1 / xp.prod(xp.where(between == 0, 1.0, between), axis=1)
    apart = (points[:, None, :] - nodes[:, :, None]) * unit
    shares = weights[:, :, None] / xp.where(apart == 0, xp.epsilon(points) ** 2, apart)
    base = table[:, :, :1]
    return base + ((table - base) @ shares) / xp.sum(shares, axis=1, keepdims=True)
